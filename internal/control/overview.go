package control

import (
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/store"
)

// Overview reads how a repository stands, as far as one person may see it.
type Overview struct {
	Control *Control
	Actor   access.Actor
}

// KnownStack is a stack as the pipeline remembers it.
type KnownStack struct {
	Repository string
	Ledger     run.Ledger
	Standing   run.Standing
	Lock       *job.LockHolder
	Freeze     *run.Freeze
	Drift      drift.Record
	Pending    *Pending
}

// Pending is a stack's part in a deploy that is under way, or that left something unapplied.
type Pending struct {
	Stack run.Stack
	// Frozen is true when its plan is approved, and a freeze holds the apply.
	Frozen bool
	// Behind says what holds it up, if it is queued.
	Behind string
}

// Label words its status.
func (p Pending) Label() string { return lo.Ternary(p.Frozen, run.Frozen, string(p.Stack.Status)) }

// A known stack has these labels, besides its status and run.Frozen.
const (
	Held    = "held"
	Drifted = "drifted"
	Locked  = "locked"
)

// Labels are all that a known stack can have.
var Labels = []string{
	string(run.StandsUnapplied), string(run.StandsApplied), string(run.StandsUnverified), string(run.StandsRemoved),
	Held, Drifted, run.Frozen, Locked,
}

// CheckLabel refuses a misspelled filter, whose empty list would say that all is well.
func CheckLabel(label string) error {
	if label == "" || slices.Contains(Labels, label) {
		return nil
	}
	return access.Refuse(access.Invalid, "unknown status %q: use one of %s", label, Labels)
}

// Status is the stack's standing, unless its pending deploy knows better.
func (k KnownStack) Status() run.Standing {
	if p := k.Pending; p != nil && k.Standing.Clean() && (p.Stack.Status.Refused() || hasChanges(p.Stack)) {
		return run.StandsUnapplied
	}
	return k.Standing
}

func hasChanges(s run.Stack) bool { return s.Plan != nil && s.Plan.Facts.Changes }

// Labels has the stack's status, and then what else holds of it. Lists show them, and filter by them.
func (k KnownStack) Labels() []string {
	blocked := k.Pending != nil && k.Pending.Stack.Status == run.Blocked
	return lo.Compact([]string{
		string(k.Status()),
		lo.Ternary(k.Ledger.Held != "" || blocked, Held, ""),
		lo.Ternary(k.Drift.Is(drift.Drifted), Drifted, ""),
		lo.Ternary(k.Freeze != nil, run.Frozen, ""),
		lo.Ternary(k.Lock != nil, Locked, ""),
	})
}

// Has reports whether the stack passes a filter. Every stack passes the empty one.
func (k KnownStack) Has(label string) bool { return label == "" || slices.Contains(k.Labels(), label) }

// Stacks describes those of a repository's ledgers that the actor sees.
func (o Overview) Stacks(ctx context.Context, repository string, ledgers []run.Ledger) ([]KnownStack, error) {
	c := o.Control
	heads, headsErr := state.Store{DB: c.DB}.Heads(ctx, repository)
	freezes, freezesErr := c.DB.FreezesOf(ctx, repository)
	standings, standingsErr := c.Standings(ctx, repository, ledgers)
	records, driftErr := c.Drift().RecordsOf(ctx, repository, ledgers)
	scope, scopeErr := o.Scope(ctx, repository)
	if err := errors.Join(headsErr, freezesErr, standingsErr, driftErr, scopeErr); err != nil {
		return nil, err
	}
	freezes, records = scope.Freezes(freezes), drift.Within(scope, records)
	locks := lo.Associate(heads, func(head state.Head) (string, *job.LockHolder) { return head.State, head.Holder() })
	drifts := lo.KeyBy(records, func(d drift.Record) string { return d.Stack })
	var all []KnownStack
	for _, l := range ledgers {
		if standings[l.Name] == "" || !scope.Sees(l.Name) {
			continue
		}
		k := KnownStack{Repository: repository, Ledger: scope.Ledger(l), Standing: standings[l.Name], Lock: locks[l.StateID(l.Name)], Drift: drifts[l.Name]}
		if i := slices.IndexFunc(freezes, func(f run.Freeze) bool { return f.Holds(l.Name) }); i >= 0 {
			k.Freeze = &freezes[i]
		}
		all = append(all, k)
	}
	err := o.addPending(ctx, all)
	for _, k := range all {
		if p := k.Pending; p != nil {
			p.Stack, p.Behind = scope.Stack(p.Stack), scope.Text(p.Behind)
		}
	}
	return all, err
}

// fewStacks is how many of an ended run's stacks are cheaper to read one by one than with all the others.
const fewStacks = 8

// addPending reads nothing for a stack that is at rest, and takes a run's stacks together.
func (o Overview) addPending(ctx context.Context, all []KnownStack) error {
	open, err := o.Control.DB.OpenRuns(ctx)
	if err != nil {
		return err
	}
	byRun := map[string][]*KnownStack{}
	for i, k := range all {
		id := k.Ledger.Owner.Run
		if id != "" && (!k.Standing.Clean() || k.Ledger.Stopped != nil || k.Ledger.Refused || slices.Contains(open, id)) {
			byRun[id] = append(byRun[id], &all[i])
		}
	}
	return store.Each(lo.Keys(byRun), func(id string) error {
		if len(byRun[id]) > fewStacks || slices.Contains(open, id) {
			return o.readRun(ctx, id, byRun[id])
		}
		for _, k := range byRun[id] {
			if s, err := o.Control.DB.Stack(ctx, k.Ledger.Owner); err == nil {
				k.take(Pending{Stack: s})
			} else if !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
		return nil
	})
}

func (o Overview) readRun(ctx context.Context, id string, owned []*KnownStack) error {
	r, err := o.Control.DB.FindRun(ctx, id)
	if err != nil || r.ID == "" {
		return err
	}
	stacks, err := o.Control.DB.Stacks(ctx, r)
	if err != nil {
		return err
	}
	progress, err := o.Control.Progress(ctx, r, stacks)
	for _, k := range owned {
		if i := k.Ledger.Owner.Index; i < len(stacks) {
			k.take(Pending{Stack: stacks[i], Frozen: progress.FrozenStacks[i], Behind: progress.Behind[i]})
		}
	}
	return err
}

// take keeps the stack's last deploy, unless that left nothing to apply.
func (k *KnownStack) take(p Pending) {
	switch s, check := p.Stack, k.Drift.Check; {
	case s.Status.Clean():
	case !s.Status.Ended() || !k.Standing.Clean():
		k.Pending = &p
	case check.Status == drift.Clean && check.Run > s.Run:
		// A later plan has found no changes. Run ids sort by time.
	case s.Status.Refused() || hasChanges(s) && !run.Requested(s):
		k.Pending = &p
	}
}
