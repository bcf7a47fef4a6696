package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
)

const endedEarly = "the run's execution ended early"

var silence = &step.Failure{Error: "States.TaskFailed", Cause: "its heartbeats stopped"}

func (p *Steps) finish(ctx context.Context, in step.State) (step.State, error) {
	why := ""
	if in.Failure != nil && in.Failure.Error != "" {
		why = endedEarly + ": " + describe(in.Failure)
	}
	return to(in, step.ToEnd), p.close(ctx, in.Run, why)
}

// Ended settles whatever an execution left when it failed, timed out or was aborted.
func (p *Steps) Ended(ctx context.Context, runID string) error {
	// A Map's child has no run, nor has an execution that someone started by hand.
	if r, err := p.DB.FindRun(ctx, runID); err != nil || r.ID == "" {
		return err
	}
	return p.close(ctx, runID, endedEarly)
}

// close ends a run that no execution will carry further. why is empty if that has
// finished as it should. A runner that is still alive is told to stop, and keeps the run open until it has.
func (p *Steps) close(ctx context.Context, id, why string) error {
	r, err := p.DB.Run(ctx, id)
	if err != nil || r.Phase == run.Closed {
		return err
	}
	stacks, err := p.DB.Stacks(ctx, r)
	unended := func(s run.Stack) bool { return !s.Status.Ended() }
	if err == nil && (r.Phase != run.Working || why != "" || slices.ContainsFunc(stacks, unended)) {
		r, stacks, err = p.abandon(ctx, id, cmp.Or(why, endedEarly))
	}
	if err != nil || slices.ContainsFunc(stacks, unended) {
		return err
	}
	// The sweep looks only at the pools of open runs, and this may be the last.
	if err := errors.Join(p.drift().CompleteCheck(ctx, r, stacks), p.dispatch(ctx, p.poolOf(r))); err != nil {
		return err
	}
	return p.DB.Transact(ctx, func(tx records.Tx) error {
		r, err := tx.Run(ctx, id)
		if err != nil || r.Close(stacks, p.DB.Now()) != nil {
			return err
		}
		tx.PutRun(r)
		if p.Announce(tx, r); r.Local() {
			tx.Delete(records.SlotsKey(p.poolOf(r).name))
		}
		if !r.Selected() || r.Request.Kind == run.Publish {
			p.resumeFollower(tx, r)
		}
		return p.drift().RunEnded(ctx, tx, r)
	})
}

// abandon ends every stack of a run that it can, and returns them all.
func (p *Steps) abandon(ctx context.Context, id, why string) (run.Run, []run.Stack, error) {
	r, err := p.DB.UpdateRun(ctx, id, func(r *run.Run) error { return r.Abandon(why) })
	if errors.Is(err, run.ErrPhase) && r.Phase == run.Selecting {
		if _, err := p.FinishSelection(ctx, id); err != nil {
			return r, nil, err
		}
		return p.abandon(ctx, id, why)
	} else if err != nil && !errors.Is(err, run.ErrPhase) {
		return r, nil, err
	}
	stacks, err := p.DB.Stacks(ctx, r)
	for i := 0; err == nil && i < len(stacks); i++ {
		s := &stacks[i]
		if !s.Status.Ended() {
			if _, err = p.advance(ctx, s.Ref); err == nil {
				*s, err = p.DB.Stack(ctx, s.Ref)
			}
		}
		if err == nil {
			*s, err = p.reap(ctx, *s, true)
		}
		if err == nil {
			err = p.wakeOthers(ctx, *s)
		}
	}
	return r, stacks, err
}

// reap reads back a job whose runner has gone silent or, when there is no
// execution to do it, any job that no runner is at work on. Embedded, a runner's
// death is always seen, so a silent one, as on a laptop that slept, is not lost.
func (p *Steps) reap(ctx context.Context, s run.Stack, abandoned bool) (run.Stack, error) {
	if !s.Status.InJob() {
		return s, nil
	}
	j, err := p.DB.Job(ctx, s.Job().ID)
	if err != nil || j.Alive(p.DB.Now()) || !abandoned && (p.Access.Embedded || !j.Claimed() || j.Result != nil) {
		return s, err
	}
	if s, err = p.endJob(ctx, s.Ref, j.ID, silence, false); err != nil {
		return s, err
	}
	return s, p.wakeOthers(ctx, s)
}

// Sweep does for every open run what a lost event or a dead handler did not.
func (p *Steps) Sweep(ctx context.Context) error {
	ids, err := p.DB.OpenRuns(ctx)
	for _, id := range ids {
		if failure := p.Resume(ctx, id); failure != nil {
			err = errors.Join(err, fmt.Errorf("sweeping run %s: %w", id, failure))
		}
	}
	return err
}

// Resume sweeps one run.
func (p *Steps) Resume(ctx context.Context, id string) error {
	r, err := p.DB.Run(ctx, id)
	if err != nil || r.Phase == run.Closed {
		return err
	}
	running, err := p.Machine.Running(ctx, id)
	switch {
	case errors.Is(err, ErrNoExecution) && len(r.Checkouts) == 0:
		return p.Execute(ctx, id)
	case err != nil && !errors.Is(err, ErrNoExecution):
		return err
	case !running || r.Abandoned != "":
		return p.close(ctx, id, endedEarly)
	}
	stacks, err := p.DB.Stacks(ctx, r)
	if err != nil {
		return err
	}
	err = store.Each(stacks, func(s run.Stack) error {
		if s.Status.Ended() && s.Token == "" {
			return nil
		}
		if s.Status == run.AwaitingApproval && s.InItsWait() {
			// Most sweeps find a plan that just goes on waiting, and one read tells.
			ledger, err := p.DB.Ledger(ctx, s.Repository, s.Name())
			if err != nil || run.Judge(s, run.Facts{Now: p.DB.Now(), Run: r, Ledger: ledger}).End == "" {
				return err
			}
		}
		if _, err := p.reap(ctx, s, false); err != nil {
			return err
		}
		_, err := p.advance(ctx, s.Ref)
		return err
	})
	return errors.Join(err, p.dispatch(ctx, p.poolOf(r)))
}
