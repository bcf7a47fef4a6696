package steps

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
)

// maxCheckouts bounds a run whose branch moves during every checkout.
const maxCheckouts = 10

// checkout sends the execution to the run's nth checkout job, or to a later one.
func (p *Steps) checkout(ctx context.Context, in step.State, n int) (step.State, error) {
	out := to(in, step.ToCheckout)
	err := p.DB.Transact(ctx, func(tx records.Tx) error {
		r, err := tx.Run(ctx, in.Run)
		if err != nil {
			return err
		}
		if len(r.Checkouts) < n {
			repository, err := p.DB.Repository(ctx, r.Request.Repository)
			if err := cmp.Or(err, r.AddCheckout(rand.Text(), repository.Order, p.DB.Now())); err != nil {
				return err
			}
			tx.PutRun(r)
			tx.Put(records.JobKey(r.CurrentCheckout().ID), r.CurrentCheckout())
		}
		out.Job = r.CurrentCheckout().ID
		return nil
	})
	return out, err
}

// selectStacks reads the checkout, and leads to the run's stacks or to another checkout.
func (p *Steps) selectStacks(ctx context.Context, in step.State) (step.State, error) {
	r, err := p.DB.Run(ctx, in.Run)
	if err == nil && r.Phase == run.CheckingOut {
		if in.Job != r.CurrentCheckout().ID {
			// This step has already asked for another checkout, and its answer was lost.
			return p.checkout(ctx, in, len(r.Checkouts))
		}
		err = p.readCheckout(ctx, r, in.Failure)
	}
	if failed, ok := errors.AsType[*noSelection](err); ok && failed.again {
		return p.checkout(ctx, in, len(r.Checkouts)+1)
	} else if ok {
		err = giveUp(ctx, p.DB, r.ID, failed)
	}
	if err == nil || errors.Is(err, run.ErrPhase) {
		r, err = p.FinishSelection(ctx, in.Run)
	}
	if err != nil || r.Stacks == 0 {
		return to(in, step.ToEnd), err
	}
	out := to(in, step.ToStacks)
	for i := range r.Stacks {
		out.Stacks = append(out.Stacks, i)
	}
	return out, nil
}

// noSelection is why a checkout gives the run no stacks.
type noSelection struct {
	reason string
	// again is true when another checkout may.
	again bool
	// commit is what the checkout found, if that is how people know the run.
	commit string
}

func (n *noSelection) Error() string { return n.reason }

func giveUp(ctx context.Context, db *records.DB, id string, why *noSelection) error {
	_, err := db.UpdateRun(ctx, id, func(r *run.Run) error {
		if r.Phase != run.CheckingOut {
			return run.ErrPhase
		}
		r.Commit = cmp.Or(why.commit, r.Commit)
		return r.Abandon(why.reason)
	})
	return err
}

// lost is the result of a job that gave none. A task's own exit is never trusted, only what its runner reported.
func lost(id string, cause *step.Failure) job.Result {
	return job.Result{Outcome: job.Lost, Error: strings.ReplaceAll(describe(cause), id, "(job)")}
}

// readCheckout stores the run's selection, or returns a *noSelection.
func (p *Steps) readCheckout(ctx context.Context, r run.Run, cause *step.Failure) error {
	id := r.CurrentCheckout().ID
	j, err := p.DB.FinishJob(ctx, id, lost(id, cause))
	switch {
	case err != nil:
		return err
	case j.Contested:
		return &noSelection{reason: run.Contest}
	case r.CanceledBy != "" && r.Request.Kind != run.Deploy:
		return &noSelection{reason: "canceled by " + r.CanceledBy}
	case j.Result.Outcome == job.Failed:
		return &noSelection{reason: cmp.Or(j.Result.Error, "the checkout failed")}
	case j.Result.Outcome != job.Succeeded:
		return &noSelection{
			reason: "the checkout did not finish: " + cmp.Or(j.Result.Error, string(j.Result.Outcome)),
			again:  j.Attempt < run.MaxLosses && r.WantsCheckout(p.DB.Now()),
		}
	case r.Request.Kind == run.Publish:
		// The checkout was all of its work.
		_, err := p.DB.UpdateRun(ctx, r.ID, func(r *run.Run) error { return storeSelection(ctx, p.DB, r, run.Selection{}) })
		return err
	}
	findings, err := store.ReadJSON[job.Findings](ctx, p.DB.Objects, j.Key(job.ObjectFindings))
	if err == nil {
		err = p.DB.Transact(ctx, func(tx records.Tx) error { return p.selectFrom(ctx, tx, j, findings) })
	}
	if failed, ok := errors.AsType[*noSelection](err); ok && r.Origin.Pull == nil {
		failed.commit = findings.Catalog.Commit
	}
	return err
}
