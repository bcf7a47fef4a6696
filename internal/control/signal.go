package control

import (
	"cmp"
	"context"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// maxRaisers keeps a signal's record small.
const maxRaisers = 50

// Signal raises a signal, or lowers it, and returns the stacks that were waiting for it.
func (c *Control) Signal(ctx context.Context, actor access.Actor, repository, name string, raise bool) (woken []run.Stack, err error) {
	if repository, err = c.ResolveRepository(ctx, actor, repository); err != nil {
		return nil, err
	}
	if err := c.Access.Require(actor, deployment.Planner, repository, ""); err != nil {
		return nil, err
	}
	if err := flow.CheckSignal(name); err != nil {
		return nil, access.Refuse(access.Invalid, "%s", err)
	}
	if raise {
		if woken, err = c.waitingFor(ctx, repository, name); err != nil {
			return nil, err
		}
	}
	err = c.DB.Transact(ctx, func(tx records.Tx) error {
		key := records.SignalKey(repository, name)
		if !raise {
			tx.Delete(key)
			tx.Audit(actor, audit.Event{Action: "signal-clear", Repository: repository, Detail: name})
			return nil
		}
		s, err := store.GetOrZero[records.Signal](ctx, tx, key)
		s.Signal = run.Signal{Repository: repository, Name: name, Actor: actor.Name, Time: c.DB.Now()}
		s.Raisers = slices.DeleteFunc(s.Raisers, func(r records.Raiser) bool { return r.Name == actor.Name })
		raiser := records.Raiser{Name: actor.Name, Teams: actor.Teams, Admin: actor.Admin, Time: s.Time}
		s.Raisers = append(s.Raisers[max(0, len(s.Raisers)-maxRaisers):], raiser)
		tx.Put(key, s)
		tx.Audit(actor, audit.Event{Action: "signal", Repository: repository, Detail: name})
		return err
	})
	if err != nil || !raise {
		return nil, err
	}
	// A waiter says that it waits and then looks again, so one of the two sees the other.
	still, err := c.waitingFor(ctx, repository, name)
	woken = slices.DeleteFunc(woken, func(s run.Stack) bool {
		return c.Access.Require(actor, deployment.Planner, repository, s.Name()) != nil
	})
	return woken, cmp.Or(err, c.reconcile(ctx, still))
}

func (c *Control) waitingFor(ctx context.Context, repository, name string) ([]run.Stack, error) {
	open, err := c.DB.OpenStacks(ctx, repository)
	return slices.DeleteFunc(open, func(s run.Stack) bool { return s.Status != run.Queued || s.Wait == nil || s.Wait.Signal != name }), err
}

// Signals lists a repository's raised signals, by name.
func (c *Control) Signals(ctx context.Context, actor access.Actor, repository string) ([]run.Signal, error) {
	repository, err := c.ResolveRepository(ctx, actor, repository)
	if err == nil {
		err = c.Access.Require(actor, deployment.Viewer, repository, "")
	}
	if err != nil {
		return nil, err
	}
	return store.List[run.Signal](ctx, c.DB.Records, records.All(records.SignalKey(repository, "")))
}
