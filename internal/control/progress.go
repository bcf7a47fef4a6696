package control

import (
	"context"

	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
)

// Progress is a run's status as people see it.
type Progress struct {
	Status run.Status
	// Behind says what holds up each queued stack, by the stack's index.
	Behind map[int]string
}

// Progress says whether a run can move without a person. It may end overdue
// stacks in its copy of them, since embedded nothing may be running to do so.
func (c *Control) Progress(ctx context.Context, r run.Run, stacks []run.Stack) (Progress, error) {
	progress := Progress{Status: r.Status, Behind: map[int]string{}}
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
	w := walk{freezes: freezes, db: c.DB, run: r, own: stacks, parked: map[run.Ref]bool{}, behind: progress.Behind}
	waiting, moving := false, false
	for _, s := range stacks {
		if s.Status.Ended() {
			continue
		}
		parked, err := w.isParked(ctx, s)
		if err != nil {
			return progress, err
		}
		waiting, moving = waiting || parked, moving || !parked
	}
	switch {
	case waiting && !moving && r.CanceledBy == "":
		progress.Status = run.Waiting
	case overdue && !waiting && !moving:
		progress.Status = r.Outcome(stacks)
	}
	return progress, nil
}

type walk struct {
	db      *records.DB
	run     run.Run
	own     []run.Stack
	parked  map[run.Ref]bool
	behind  map[int]string
	freezes []run.Freeze
}

func (w *walk) read(ctx context.Context, ref run.Ref) (run.Stack, error) {
	if ref.Run == w.run.ID {
		return w.own[ref.Index], nil
	}
	return w.db.Stack(ctx, ref)
}

// isParked reports whether a stack waits for a person, itself or through others.
func (w *walk) isParked(ctx context.Context, s run.Stack) (bool, error) {
	if freeze := s.Frozen(w.freezes); freeze != nil && s.Status == run.Queued && s.Approved() {
		if s.Run == w.run.ID {
			w.behind[s.Index] = "approved, and " + freeze.String()
		}
		return s.CanceledBy == "", nil
	}
	if parked, known := w.parked[s.Ref]; known || s.Status != run.Queued || s.Gate != nil {
		return parked || s.Status == run.AwaitingApproval && s.CanceledBy == "" && !s.Overdue(w.db.Now()), nil
	}
	// An earlier apply never waits for a person, so the ledger need not be read.
	blocker, err := run.Blocker(s.Waits, func(ref run.Ref) (run.Stack, error) { return w.read(ctx, ref) })
	if err != nil || blocker == nil || blocker.Status.Ended() {
		return false, err
	}
	if s.Run == w.run.ID {
		w.behind[s.Index] = "waits for " + blocker.Title(s.Run)
	}
	parked, err := w.isParked(ctx, *blocker)
	w.parked[s.Ref] = parked && s.CanceledBy == ""
	return w.parked[s.Ref], err
}
