package control

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// Cancel stops the named stacks, or the whole run. It only writes a record: a
// runner learns of it from its next heartbeat, and has time to save its state.
func (c *Control) Cancel(ctx context.Context, actor access.Actor, id string, names []string) error {
	r, stacks, err := load(ctx, c, actor, id, names)
	if err != nil {
		return err
	}
	if r.Status.Ended() {
		return access.Refuse(access.Conflict, "run %s has already ended as %s", id, r.Status)
	}
	err = c.Access.Require(actor, deployment.Planner, r.Request.Repository, "")
	for _, s := range stacks {
		switch {
		case err != nil || s.Status.Ended():
		case !c.Access.Sees(actor, s.Repository, s.Name()):
			err = othersStacks(id, actor)
		default:
			err = c.Access.Require(actor, deployment.Planner, s.Repository, s.Name())
		}
	}
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(stacks, func(s run.Stack) bool { return s.Status.Ended() }); i >= 0 && len(names) > 0 {
		return access.Refuse(access.Conflict, "%s has already ended as %s", stacks[i].Name(), stacks[i].Status)
	} else if len(names) > 0 {
		return c.cancelStacks(ctx, actor, stacks, true)
	}
	if err := c.DB.Transact(ctx, func(tx records.Tx) error { return c.CancelIn(ctx, tx, actor, id) }); err != nil {
		return err
	}
	return c.StopStacks(ctx, id)
}

func othersStacks(id string, actor access.Actor) error {
	return access.Refuse(access.Forbidden, "run %s has stacks on which %s has no role", id, actor.Name)
}

// CancelIn records the cancel of a whole run, unless it has ended or has one. StopStacks follows it.
func (c *Control) CancelIn(ctx context.Context, tx records.Tx, actor access.Actor, id string) error {
	r, err := tx.FindRun(ctx, id)
	if err != nil || r.ID == "" || r.Phase == run.Closed || r.CanceledBy != "" {
		return err
	}
	r.CanceledBy = actor.Name
	tx.PutRun(r)
	tx.Audit(actor, audit.Event{Action: "cancel", Repository: r.Request.Repository, Run: id})
	if r.Origin.Pushed == "" || r.Selection != "" {
		return nil
	}
	repository, err := tx.Repository(ctx, r.Request.Repository)
	if !repository.Covers(r.Origin.Pushed) {
		repository.Canceled = id
		tx.Put(records.RepositoryKey(r.Request.Repository), repository)
	}
	return err
}

// StopStacks passes a run's cancel on to its stacks, whose commits do not check
// the run. Once it has returned, no apply of the run begins.
func (c *Control) StopStacks(ctx context.Context, id string) error {
	r, err := c.DB.FindRun(ctx, id)
	if err == nil && r.Phase == run.Selecting {
		r, err = c.Steps.FinishSelection(ctx, id)
	}
	if err != nil || r.CanceledBy == "" {
		return err
	}
	stacks, err := c.DB.Stacks(ctx, r)
	return cmp.Or(err, c.cancelStacks(ctx, access.Actor{Name: r.CanceledBy}, stacks, false))
}

func (c *Control) cancelStacks(ctx context.Context, actor access.Actor, stacks []run.Stack, named bool) error {
	return store.Each(stacks, func(s run.Stack) error {
		_, err := c.Steps.ChangeStack(ctx, s.Ref, func(tx records.Tx, s *run.Stack) error {
			if s.Status.Ended() || s.CanceledBy != "" {
				return nil
			}
			if s.CanceledBy = actor.Name; named {
				tx.Audit(actor, audit.About(*s, "cancel", ""))
			}
			return nil
		})
		return errors.Join(err, c.Steps.Reconcile(ctx, s.Ref))
	})
}
