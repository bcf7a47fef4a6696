package control

import (
	"context"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
)

// Progress is a run's status as people see it.
type Progress struct {
	Status run.Status
	// Frozen is true when the run waits, and for nothing but a freeze.
	Frozen bool
	// Behind says what holds up each queued stack, and FrozenStacks
	// has those whose approved plan a freeze holds. Both go by the stack's index.
	Behind       map[int]string
	FrozenStacks map[int]bool
	// AwaitsLift also has the stacks that are queued behind those.
	AwaitsLift map[int]bool
}

// Label words the run's status.
func (p Progress) Label() string { return lo.Ternary(p.Frozen, run.Frozen, string(p.Status)) }

// LabelOf words the status of one of the run's stacks.
func (p Progress) LabelOf(s run.Stack) string {
	return lo.Ternary(p.FrozenStacks[s.Index], run.Frozen, string(s.Status))
}

// Progress says whether a run can move without a person. It may end overdue
// stacks in its copy of them, since embedded nothing may be running to do so.
func (c *Control) Progress(ctx context.Context, r run.Run, stacks []run.Stack) (Progress, error) {
	progress := Progress{Status: r.Status, Behind: map[int]string{}, FrozenStacks: map[int]bool{}, AwaitsLift: map[int]bool{}}
	if r.Status.Ended() {
		return progress, nil
	}
	overdue := false
	for i, s := range stacks {
		if s.Overdue(c.DB.Now()) {
			stacks[i].End(run.Expired, "nobody decided in time")
			overdue = true
		}
	}
	freezes, err := c.DB.FreezesOf(ctx, r.Request.Repository)
	if err != nil {
		return progress, err
	}
	w := walk{freezes: freezes, db: c.DB, run: r, own: stacks, waits: map[run.Ref]wait{}, progress: progress}
	has := map[wait]bool{}
	for _, s := range stacks {
		if s.Status.Ended() {
			continue
		}
		what, err := w.waitOf(ctx, s)
		if err != nil {
			return progress, err
		}
		has[what], progress.AwaitsLift[s.Index] = true, what == forLift
	}
	switch {
	case len(has) > 0 && !has[forNobody] && r.CanceledBy == "":
		progress.Status, progress.Frozen = run.Waiting, !has[forDecision]
	case overdue && len(has) == 0:
		progress.Status = r.Outcome(stacks)
	}
	return progress, nil
}

// wait is what a person must do before a stack can move.
type wait int

const (
	forNobody wait = iota
	forDecision
	forLift
)

type walk struct {
	db       *records.DB
	run      run.Run
	own      []run.Stack
	waits    map[run.Ref]wait
	progress Progress
	freezes  []run.Freeze
}

func (w *walk) read(ctx context.Context, ref run.Ref) (run.Stack, error) {
	if ref.Run == w.run.ID {
		return w.own[ref.Index], nil
	}
	return w.db.Stack(ctx, ref)
}

// waitOf says what a stack waits for, itself or through others.
func (w *walk) waitOf(ctx context.Context, s run.Stack) (wait, error) {
	what, known := w.waits[s.Ref]
	if known {
		return what, nil
	}
	var err error
	switch freeze := s.Frozen(w.freezes); {
	case freeze != nil && run.AwaitsApply(s):
		if what = forLift; s.Run == w.run.ID {
			w.progress.Behind[s.Index], w.progress.FrozenStacks[s.Index] = "approved, and "+freeze.String(), true
		}
	case s.Status == run.AwaitingApproval && !s.Overdue(w.db.Now()):
		what = forDecision
	case s.Status == run.Queued && s.Gate == nil:
		what, err = w.waitAhead(ctx, s)
	}
	if s.CanceledBy != "" {
		what = forNobody
	}
	w.waits[s.Ref] = what
	return what, err
}

func (w *walk) waitAhead(ctx context.Context, s run.Stack) (wait, error) {
	// An earlier apply never waits for a person, so the ledger need not be read.
	blocker, err := run.Blocker(s.Waits, func(ref run.Ref) (run.Stack, error) { return w.read(ctx, ref) })
	if err != nil || blocker == nil || blocker.Status.Ended() {
		return forNobody, err
	}
	if s.Run == w.run.ID {
		w.progress.Behind[s.Index] = "waits for " + blocker.Title(s.Run)
	}
	return w.waitOf(ctx, *blocker)
}
