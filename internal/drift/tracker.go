package drift

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// NewsKey begins the key of an outbox.Notify task that is about a repository's drift.
// A kind of its own would cost an idle deployment one more query a minute.
const NewsKey = outbox.NewsKey

// Tracker keeps the drift records in step with checks and deploys.
type Tracker struct {
	DB     *records.DB
	Access *access.Authorizer
}

// overlapped is the detail of a check that says nothing about its stack.
const overlapped = "this is no drift: an apply overlapped the check"

// Doubt takes back a verdict that the pipeline's own work explains. A check
// holds no lock, so it can see an apply half done, or outputs that have moved
// ahead of the stack that reads them.
func (t Tracker) Doubt(ctx context.Context, s *run.Stack, own run.Ledger) error {
	if s.Kind == run.Drift && s.Status == run.Skipped && own.Applied != s.Source.Spec.Fingerprint {
		// A condition or an input is missing, which is to be expected until its deploy has run.
		s.End(run.Planned, "this is no drift: the stack's code has not been applied, and cannot be planned yet")
		return nil
	}
	if s.Kind != run.Drift || s.Status != run.Drifted && s.Status != run.Planned {
		return nil
	}
	ledgers, err := t.DB.NamedLedgers(ctx, s.Repository, s.Source.Spec.After)
	if err != nil {
		return err
	}
	ledgers[s.Name()] = own
	for _, name := range slices.Sorted(maps.Keys(ledgers)) {
		if overlaps, err := t.appliedSince(ctx, ledgers[name], s.Job().Queued); err != nil {
			return err
		} else if overlaps {
			s.End(run.Planned, overlapped)
			return nil
		}
	}
	// For a baseline that is only a guess, which must not hide real drift.
	if s.Status == run.Drifted && !own.OnlyBaseline() && own.Trails(s.Source.Spec.After, func(name string) run.Ledger { return ledgers[name] }) {
		s.End(run.Planned, "this is no drift: the stack has not been applied since the outputs that it reads changed")
	}
	return nil
}

func (t Tracker) appliedSince(ctx context.Context, l run.Ledger, since time.Time) (bool, error) {
	if l.Apply == nil {
		return false, nil
	}
	s, err := store.GetOrZero[run.Stack](ctx, t.DB.Records, records.StackKey(l.Apply.Ref))
	if err != nil || l.Apply.Attempt < 1 || l.Apply.Attempt > len(s.Jobs) {
		return false, err
	}
	ended := s.Jobs[l.Apply.Attempt-1].Ended
	return ended.IsZero() && !s.Status.Ended() || ended.After(since), nil
}

func (t Tracker) noteCheck(ctx context.Context, tx records.Tx, r run.Run, s run.Stack) error {
	known, err := store.GetOrZero[Record](ctx, tx, records.DriftKey(s.Repository, s.Name()))
	if err != nil || known.Check.Run == r.ID {
		return err
	}
	check := Check{Run: r.ID, AsOf: cmp.Or(s.Job().Queued, r.Created), Ended: cmp.Or(s.Job().Ended, r.Created)}
	if s.Plan != nil {
		check.warned(s.Plan.Warnings)
	}
	var found *Drift
	switch s.Status {
	case run.Unchanged:
		check.Status = Clean
	case run.Planned:
		// This is about the commit, which a deploy may have overtaken since the run began.
		check.Status, check.Detail, check.AsOf = Unapplied, s.Detail, r.Created
	case run.Drifted:
		summary, err := t.DB.Summary(ctx, s)
		if errors.Is(err, store.ErrNotFound) {
			summary = plan.Summary{Facts: s.Plan.Facts}
		} else if err != nil {
			return fmt.Errorf("reading the drift of %s: %w", s.Name(), err)
		}
		check.Status, found = Drifted, Of(summary)
	default:
		check.Status, check.Detail, check.Errors.More = Failed, whyUnchecked(cmp.Or(s.Detail, string(s.Status))), s.Errors.More
		for _, d := range s.Errors.List {
			check.Errors.List = append(check.Errors.List, plan.Diagnostic{Severity: d.Severity, Address: d.Address, File: d.File, Line: d.Line})
		}
	}
	_, err = update(ctx, tx, s.Repository, s.Name(), func(d *Record) { d.Checked(check, found) })
	return err
}

// whyUnchecked keeps a record small.
func whyUnchecked(detail string) string { return text.Cut(strings.TrimSpace(detail), 300) }

// CompleteCheck comes before a drift check's end. It covers the stacks that had no job, and the known ones that it should have had.
func (t Tracker) CompleteCheck(ctx context.Context, r run.Run, stacks []run.Stack) error {
	if r.Request.Kind != run.Drift || !r.Selected() && !r.Local() && r.Request.Commit != "" {
		// It was asked for a commit that it could not have, which says nothing of the branch.
		return nil
	}
	if !r.Selected() && r.CanceledBy != "" {
		return nil
	}
	err := store.Each(stacks, func(s run.Stack) error {
		return t.DB.Transact(ctx, func(tx records.Tx) error { return t.StackEnded(ctx, tx, r, s) })
	})
	if err != nil {
		return err
	}
	known, err := t.Records(ctx, r.Request.Repository)
	if err != nil {
		return err
	}
	had := map[string]bool{}
	for _, s := range stacks {
		had[s.Name()] = true
	}
	failure := Check{Run: r.ID, Status: Failed, Detail: whyUnchecked(r.Error), OfCheckout: true, AsOf: r.Created, Ended: t.DB.Now()}
	var missed []string
	for _, d := range known {
		if !had[d.Stack] && t.meantToCheck(r, d.Stack) {
			missed = append(missed, d.Stack)
		}
	}
	return t.updateEach(ctx, r.Request.Repository, missed, func(d *Record) {
		if r.Selected() {
			d.Went(r.Created)
		} else {
			d.Checked(failure, nil)
		}
	})
}

func (t Tracker) meantToCheck(r run.Run, name string) bool {
	rule, _ := t.Access.RuleFor(r.Request.Repository, name)
	inRule := r.Request.Rule == "" || r.Request.Rule == rule.Match
	return inRule && t.Access.MayPlan(r, name) && (r.Request.Select == run.All || slices.Contains(r.Request.Stacks, name))
}

// StackEnded takes in a stack that has ended. Repeating it changes nothing.
func (t Tracker) StackEnded(ctx context.Context, tx records.Tx, r run.Run, s run.Stack) error {
	switch {
	// A check that was called off says nothing of the stack, so the last finding stands.
	case s.Kind == run.Drift && s.Detail != overlapped && s.Status != run.Canceled && s.Status != run.Superseded:
		return t.noteCheck(ctx, tx, r, s)
	// A stack that ended unchanged with no plan was never looked at.
	case s.Kind != run.Deploy || !s.Status.Clean() || s.Plan == nil || len(s.Targets) > 0:
		return nil
	}
	at := s.Job().Ended
	if s.Status == run.Unchanged {
		at = s.Job().Queued
	}
	record, err := update(ctx, tx, s.Repository, s.Name(), func(d *Record) {
		if s.Destroy {
			d.Went(at)
		} else {
			d.Settled(s.Run, at)
		}
	})
	if err != nil || record.Cleared.Run != s.Run || !t.notifies(s.Repository) {
		return err
	}
	// The run's end tells of all its stacks at once, but another stack may keep it open for days.
	return t.DB.Outbox.PutAt(ctx, tx.Tx, outbox.Notify, NewsKey+s.Repository, t.DB.Now().Truncate(time.Minute).Add(2*time.Minute))
}

// RunEnded queues what follows from the end of a check or a deploy.
func (t Tracker) RunEnded(ctx context.Context, tx records.Tx, r run.Run) error {
	repository := r.Request.Repository
	checked, err := store.GetOrZero[bool](ctx, t.DB.Records, records.DriftCheckedKey(repository))
	if err == nil && !checked && r.Request.Kind == run.Drift {
		err = store.Create(ctx, tx.Tx, records.DriftCheckedKey(repository), true)
	}
	switch kind := r.Request.Kind; {
	case kind == run.Drift && t.Access.Deploys(repository) && t.Access.Config.Remediates():
		tx.Enqueue(outbox.Remediate, repository, nil)
	case t.notifies(repository) && (kind == run.Drift || kind == run.Deploy && checked):
		tx.Enqueue(outbox.Notify, NewsKey+repository, nil)
	}
	return err
}

func (t Tracker) notifies(repository string) bool {
	return t.Access.Deploys(repository) && t.Access.Config.Notifies()
}

func update(ctx context.Context, tx records.Tx, repository, name string, change func(*Record)) (Record, error) {
	d, err := store.GetOrZero[Record](ctx, tx, records.DriftKey(repository, name))
	d.Stack = name
	change(&d)
	tx.Put(records.DriftKey(repository, name), d)
	return d, err
}

// updateEach changes some of a repository's records, each in a commit of its own.
func (t Tracker) updateEach(ctx context.Context, repository string, names []string, change func(*Record)) error {
	return store.Each(names, func(name string) error {
		return t.DB.Transact(ctx, func(tx records.Tx) error {
			_, err := update(ctx, tx, repository, name, change)
			return err
		})
	})
}

// Records has one record for each stack that a repository has now, by name.
func (t Tracker) Records(ctx context.Context, repository string) ([]Record, error) {
	ledgers, err := t.DB.Ledgers(ctx, repository)
	if err != nil {
		return nil, err
	}
	return t.RecordsOf(ctx, repository, ledgers)
}

// RecordsOf is Records for a caller that has read the ledgers.
func (t Tracker) RecordsOf(ctx context.Context, repository string, ledgers []run.Ledger) ([]Record, error) {
	stored, err := store.List[Record](ctx, t.DB.Records, records.All(records.DriftKey(repository, "")))
	if err != nil {
		return nil, err
	}
	byName := map[string]Record{}
	for _, d := range stored {
		byName[d.Stack] = d
	}
	var all []Record
	for _, l := range ledgers {
		d := byName[l.Name]
		// A check can miss a stack before a deploy does. Run ids sort by time.
		gone := d.Check.Run == "" && d.Gone.After(d.Deployed) && l.Owner.Run < run.NewID(d.Gone)
		if d.Stack = l.Name; l.Attempted != "" && l.Attempted != run.Gone && !gone {
			all = append(all, d)
		}
		delete(byName, l.Name)
	}
	// A check can meet a stack before any deploy has.
	for _, d := range byName {
		if d.Check.Run != "" {
			all = append(all, d)
		}
	}
	slices.SortFunc(all, func(a, b Record) int { return strings.Compare(a.Stack, b.Stack) })
	return all, nil
}

// Within keeps the records of the stacks that a reader sees, as they may read them.
func Within(scope access.Scope, all []Record) (seen []Record) {
	for _, d := range all {
		if d.Check.OfCheckout && !scope.Whole {
			d.Check.Detail = access.Withheld
		} else if d.Check.Errors.Count() == 0 {
			d.Check.Detail = scope.Text(d.Check.Detail)
		}
		if scope.Sees(d.Stack) {
			seen = append(seen, d)
		}
	}
	return seen
}

// Deploying maps each stack that an open deploy has yet to finish to that run.
func (t Tracker) Deploying(ctx context.Context, repository string) (map[string]string, error) {
	open, err := t.DB.Unended(ctx, repository, run.Deploy)
	runs := map[string]string{}
	for _, r := range open {
		stacks, err := t.DB.Stacks(ctx, r)
		if err != nil {
			return nil, err
		}
		for _, s := range stacks {
			if !s.Status.Ended() {
				runs[s.Name()] = r.ID
			}
		}
		if !r.Selected() {
			for _, name := range r.Request.Stacks {
				runs[name] = r.ID
			}
		}
	}
	return runs, err
}
