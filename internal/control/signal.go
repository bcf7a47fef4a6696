package control

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"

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
	if !raise {
		return nil, clearSignal(ctx, c, actor, repository, name)
	}
	if woken, err = c.waitingFor(ctx, repository, name); err != nil {
		return nil, err
	}
	err = c.DB.Transact(ctx, func(tx records.Tx) error {
		key := records.SignalKey(repository, name)
		s, err := store.GetOrZero[records.Signal](ctx, tx, key)
		s.Signal = run.Signal{Repository: repository, Name: name, Actor: actor.Name, Time: c.DB.Now()}
		tx.Put(key, withWord(s, records.Raiser{Name: actor.Name, Teams: actor.Teams, Admin: actor.Admin, Time: s.Time}))
		tx.Audit(actor, audit.Event{Action: "signal", Repository: repository, Detail: name})
		return err
	})
	if err != nil {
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

// withWord makes that the person's last word on a signal.
func withWord(s records.Signal, word records.Raiser) records.Signal {
	s.Raisers = slices.DeleteFunc(s.Raisers, func(r records.Raiser) bool { return r.Name == word.Name })
	s.Raisers = append(s.Raisers[max(0, len(s.Raisers)-maxRaisers):], word)
	return s
}

func raisedBy(s records.Signal, actor access.Actor) bool {
	return slices.ContainsFunc(s.Raisers, func(r records.Raiser) bool { return r.Name == actor.Name && !r.Cleared })
}

// clearSignal lowers a signal as it is raised: for the stacks that the actor may plan.
func clearSignal(ctx context.Context, c *Control, actor access.Actor, repository, name string) error {
	whole, plans := c.Access.HasEverywhere(actor, deployment.Planner, repository), false
	if !whole {
		users, err := signalUsers(ctx, c.DB, repository)
		if err != nil {
			return err
		}
		plans = slices.ContainsFunc(users[name], func(user string) bool { return c.Access.Require(actor, deployment.Planner, repository, user) == nil })
	}
	return c.DB.Transact(ctx, func(tx records.Tx) error {
		key := records.SignalKey(repository, name)
		s, err := store.GetOrZero[records.Signal](ctx, tx, key)
		switch {
		case err != nil:
			return err
		case whole || !slices.ContainsFunc(s.Raisers, func(r records.Raiser) bool { return r.Name != actor.Name && !r.Cleared }):
			tx.Delete(key)
		case plans || raisedBy(s, actor):
			tx.Put(key, withWord(s, records.Raiser{Name: actor.Name, Teams: actor.Teams, Time: c.DB.Now(), Cleared: true}))
		default:
			return access.Refuse(access.Forbidden, "no stack that %s may plan waits for the signal %s, so it is not theirs to clear", actor.Name, name)
		}
		tx.Audit(actor, audit.Event{Action: "signal-clear", Repository: repository, Detail: name})
		return nil
	})
}

// signalUsers lists the stacks that wait for each signal: at the branch's head, or as they were last applied.
func signalUsers(ctx context.Context, db *records.DB, repository string) (map[string][]string, error) {
	catalog, catalogErr := db.Catalog(ctx, repository)
	ledgers, err := db.Ledgers(ctx, repository)
	users := map[string][]string{}
	add := func(name string, signals []string) {
		for _, signal := range signals {
			users[signal] = append(users[signal], name)
		}
	}
	for name, listing := range catalog {
		add(name, listing.Signals)
	}
	for _, l := range ledgers {
		add(l.Name, flow.Signals(lo.FromPtr(l.Last).Spec.WaitFor))
	}
	return users, cmp.Or(catalogErr, err)
}

// Signals lists a repository's raised signals, by name. A role on some paths shows those of their stacks, and the actor's own.
func (c *Control) Signals(ctx context.Context, actor access.Actor, repository string) ([]run.Signal, error) {
	repository, err := c.ResolveRepository(ctx, actor, repository)
	if err != nil {
		return nil, err
	}
	all, err := store.List[records.Signal](ctx, c.DB.Records, records.All(records.SignalKey(repository, "")))
	scope, users := c.Access.Scope(actor, repository), map[string][]string{}
	partly := func(s records.Signal) bool {
		return !scope.Whole || slices.ContainsFunc(s.Raisers, func(r records.Raiser) bool { return r.Cleared })
	}
	if err == nil && slices.ContainsFunc(all, partly) {
		users, err = signalUsers(ctx, c.DB, repository)
	}
	return lo.FilterMap(all, func(s records.Signal, _ int) (run.Signal, bool) {
		seen := lo.Filter(users[s.Name], func(user string, _ int) bool { return scope.Sees(user) })
		if !partly(s) || len(seen) == 0 {
			return s.Signal, scope.Whole || raisedBy(s, actor)
		}
		return s.Signal, slices.ContainsFunc(seen, func(user string) bool { return !s.RaisedFor(c.Access, repository, user).IsZero() })
	}), err
}
