package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// DriftNews begins the key of a ChoreNotify that is about a repository's drift.
// A kind of its own would cost an idle deployment one more query a minute.
const DriftNews = "drift "

// overlapped is the detail of a check that says nothing about its stack.
const overlapped = "this is no drift: an apply overlapped the check"

func driftKey(repository, name string) store.Key {
	return store.Key{Partition: "drift/" + repository, Sort: name}
}

// checkedKey exists once a repository has had a check.
func checkedKey(repository string) store.Key {
	return store.Key{Partition: "drift-checked", Sort: repository}
}

// doubtDrift takes back a verdict that the pipeline's own work explains. A check
// holds no lock, so it can see an apply half done, or outputs that have moved
// ahead of the stack that reads them.
func (p *Pipeline) doubtDrift(ctx context.Context, s *run.Stack, own run.Ledger) error {
	if s.Kind == run.Drift && s.Status == run.Skipped && own.Applied != s.Source.Spec.Fingerprint {
		// A condition or an input is missing, which is to be expected until its deploy has run.
		s.End(run.Planned, "this is no drift: the stack's code has not been applied, and cannot be planned yet")
		return nil
	}
	if s.Kind != run.Drift || s.Status != run.Drifted && s.Status != run.Planned {
		return nil
	}
	ledgers := map[string]run.Ledger{s.Name(): own}
	for _, name := range s.Source.Spec.After {
		var err error
		if ledgers[name], err = p.ledger(ctx, s.Repository, name); err != nil {
			return err
		}
	}
	for _, ledger := range ledgers {
		if overlaps, err := p.appliedSince(ctx, ledger, s.Job().Queued); err != nil {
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

func (p *Pipeline) appliedSince(ctx context.Context, l run.Ledger, since time.Time) (bool, error) {
	if l.Apply == nil {
		return false, nil
	}
	s, err := store.GetOrZero[run.Stack](ctx, p.Records, stackKey(l.Apply.Ref))
	if err != nil || l.Apply.Attempt < 1 || l.Apply.Attempt > len(s.Jobs) {
		return false, err
	}
	ended := s.Jobs[l.Apply.Attempt-1].Ended
	return ended.IsZero() && !s.Status.Ended() || ended.After(since), nil
}

// noteStack is told, at least once, of every stack that has ended.
func (p *Pipeline) noteStack(ctx context.Context, r run.Run, s run.Stack) error {
	switch {
	case s.Kind == run.Drift && s.Detail != overlapped:
		return p.noteCheck(ctx, r, s)
	// A stack that ended unchanged with no plan was never looked at.
	case s.Kind != run.Deploy || !s.Status.Clean() || s.Plan == nil || len(s.Targets) > 0:
		return nil
	}
	at := s.Job().Ended
	if s.Status == run.Unchanged {
		at = s.Job().Queued
	}
	record, err := p.updateDrift(ctx, s.Repository, s.Name(), func(d *drift.Record) {
		if s.Destroy {
			d.Went(at)
		} else {
			d.Settled(s.Run, at)
		}
	})
	if err != nil || record.Cleared.Run != s.Run || !p.followsDrift(r) || !p.Config.Notifies() {
		return err
	}
	// The run's end tells of all its stacks at once, but another stack may keep it open for days.
	return p.Chores.AddAt(ctx, ChoreNotify, DriftNews+s.Repository, p.Now().Truncate(time.Minute).Add(2*time.Minute))
}

func (p *Pipeline) noteCheck(ctx context.Context, r run.Run, s run.Stack) error {
	known, err := store.GetOrZero[drift.Record](ctx, p.Records, driftKey(s.Repository, s.Name()))
	if err != nil || known.Check.Run == r.ID {
		return err
	}
	check := drift.Check{Run: r.ID, AsOf: cmp.Or(s.Job().Queued, r.Created), Ended: cmp.Or(s.Job().Ended, r.Created)}
	var found *drift.Drift
	switch s.Status {
	case run.Unchanged:
		check.Status = drift.Clean
	case run.Planned:
		// This is about the commit, which a deploy may have overtaken since the run began.
		check.Status, check.Detail, check.AsOf = drift.Unapplied, s.Detail, r.Created
	case run.Drifted:
		summary, err := p.Summary(ctx, s)
		if errors.Is(err, store.ErrNotFound) {
			summary = plan.Summary{Facts: s.Plan.Facts}
		} else if err != nil {
			return fmt.Errorf("reading the drift of %s: %w", s.Name(), err)
		}
		check.Status, found = drift.Drifted, drift.Of(summary)
	default:
		check.Status, check.Detail = drift.Failed, whyUnchecked(cmp.Or(s.Detail, string(s.Status)))
	}
	_, err = p.updateDrift(ctx, s.Repository, s.Name(), func(d *drift.Record) { d.Checked(check, found) })
	return err
}

// whyUnchecked keeps the headline alone, since the rest of an error can quote values.
func whyUnchecked(detail string) string { return text.Cut(text.Headline(detail), 300) }

// noteRun is told, at least once, of every run that has ended.
func (p *Pipeline) noteRun(ctx context.Context, r run.Run) error {
	repository := r.Request.Repository
	if r.Request.Kind == run.Drift {
		if err := errors.Join(p.noteChecks(ctx, r), store.Ensure(ctx, p.Records, checkedKey(repository), true)); err != nil {
			return err
		}
	}
	switch {
	case !p.followsDrift(r):
	case r.Request.Kind == run.Drift && p.Config.Remediates():
		return p.Chores.Add(ctx, ChoreRemediate, repository, nil)
	case r.Request.Kind == run.Drift:
		return p.announceDrift(ctx, repository)
	case r.Request.Kind == run.Deploy && p.Config.Notifies():
		if checked, err := store.GetOrZero[bool](ctx, p.Records, checkedKey(repository)); err != nil || !checked {
			return err
		}
		return p.announceDrift(ctx, repository)
	}
	return nil
}

// noteChecks completes the record of a check: its own stacks, and the known ones that it should have had.
func (p *Pipeline) noteChecks(ctx context.Context, r run.Run) error {
	if !r.Selected && !r.Local() && r.Request.Commit != "" {
		// It was asked for a commit that it could not have, which says nothing of the branch.
		return nil
	}
	stacks, err := p.Stacks(ctx, r)
	if err != nil {
		return err
	}
	if err := each(stacks, func(s run.Stack) error { return p.noteStack(ctx, r, s) }); err != nil {
		return err
	}
	known, err := p.DriftRecords(ctx, r.Request.Repository)
	if err != nil {
		return err
	}
	had := map[string]bool{}
	for _, s := range stacks {
		had[s.Name()] = true
	}
	failure := drift.Check{Run: r.ID, Status: drift.Failed, Detail: whyUnchecked(cmp.Or(r.Error, "canceled by "+r.CanceledBy)), AsOf: r.Created, Ended: r.Ended}
	missed := slices.DeleteFunc(known, func(d drift.Record) bool { return had[d.Stack] || !p.meantToCheck(r, d.Stack) })
	return each(missed, func(d drift.Record) error {
		_, err := p.updateDrift(ctx, r.Request.Repository, d.Stack, func(d *drift.Record) {
			if r.Selected {
				d.Went(r.Created)
			} else {
				d.Checked(failure, nil)
			}
		})
		return err
	})
}

func (p *Pipeline) meantToCheck(r run.Run, name string) bool {
	rule, _ := p.RuleFor(r, name)
	switch request := r.Request; {
	case request.Rule != "" && request.Rule != rule.Match:
		return false
	case r.Teams != nil && !p.Role(Actor{Name: r.Actor, Teams: r.Teams}, request.Repository, name).Includes(deployment.Planner):
		return false
	default:
		return request.Select == run.All || slices.Contains(request.Stacks, name)
	}
}

func (p *Pipeline) followsDrift(r run.Run) bool {
	return p.Chores != nil && p.Config != nil && !r.Local()
}

func (p *Pipeline) announceDrift(ctx context.Context, repository string) error {
	if !p.Config.Notifies() {
		return nil
	}
	return p.Chores.Add(ctx, ChoreNotify, DriftNews+repository, nil)
}

func (p *Pipeline) updateDrift(ctx context.Context, repository, name string, change func(*drift.Record)) (drift.Record, error) {
	return store.Upsert(ctx, p.Records, driftKey(repository, name), func(d *drift.Record) error {
		d.Stack = name
		before := *d
		if change(d); reflect.DeepEqual(before, *d) {
			return store.ErrKeep
		}
		return nil
	})
}
