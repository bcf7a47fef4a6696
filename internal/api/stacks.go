package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// PendingStack is a stack's part in a deploy that is under way, or that left something unapplied.
type PendingStack struct {
	Run    string          `json:"run"`
	Status run.StackStatus `json:"status"`
	// Frozen is true when its plan is approved, and a freeze holds the apply.
	Frozen bool `json:"frozen,omitempty"`
	// Counts is absent until it has a plan.
	Counts *plan.Counts `json:"counts,omitempty"`
	// Reason says in one line what it waits for, or why it ended.
	Reason string `json:"reason,omitempty"`
}

func listStacks(c *call, ctx context.Context, _ none) (KnownStacks, error) {
	out, only := KnownStacks{Stacks: []KnownStack{}}, c.query.Get("only")
	repository, err := c.Control.ResolveRepository(ctx, c.actor, c.query.Get("repository"))
	if err = cmp.Or(err, control.CheckLabel(only)); err != nil {
		return out, err
	}
	ledgers, err := c.DB.Ledgers(ctx, repository)
	if err != nil {
		return out, err
	}
	dirs, err := state.Store{DB: c.DB}.Stateful(ctx, repository, ledgers)
	if err != nil {
		return out, err
	}
	hidden := func(dir string) bool { return !c.Access.Sees(c.actor, repository, dir) }
	out.Kept, out.Known = slices.DeleteFunc(dirs.Kept, hidden), slices.DeleteFunc(dirs.Known, hidden)
	all, err := overview(c).Stacks(ctx, repository, ledgers)
	for _, k := range all {
		if k.Has(only) {
			out.Stacks = append(out.Stacks, knownStack(k, textBudget/len(all)))
		}
	}
	return out, err
}

func knownStack(k control.KnownStack, budget int) KnownStack {
	l := k.Ledger
	known := KnownStack{Path: l.Name, Status: k.Standing, Labels: k.Labels(), Run: l.Owner.Run, After: lo.CoalesceSliceOrEmpty(l.After), Held: l.Held}
	if l.Last != nil && !l.Dirty {
		known.Commit = l.Last.Commit
	}
	if p := k.Pending; p != nil {
		known.Pending = &PendingStack{Run: p.Stack.Run, Status: p.Stack.Status, Frozen: p.Frozen, Reason: text.Cut(view.Why(p.Stack, p.Behind), max(budget, 100))}
		if p.Stack.Plan != nil {
			known.Pending.Counts = &p.Stack.Plan.Facts.Counts
		}
	}
	return known
}
