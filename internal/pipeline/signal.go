package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// maxRaisers keeps a signal's record small.
const maxRaisers = 50

// signal remembers who raised it, because it counts only for the stacks that one of them may plan.
type signal struct {
	run.Signal
	Raisers []raiser `json:"raisers"`
}

type raiser struct {
	Name  string    `json:"name"`
	Teams []string  `json:"teams,omitempty"`
	Admin bool      `json:"admin,omitempty"`
	Time  time.Time `json:"time"`
}

func signalKey(repository, name string) store.Key {
	return store.Key{Partition: "signals/" + repository, Sort: name}
}

// Signal raises a signal, or lowers it, and returns the stacks that were waiting for it.
func (p *Pipeline) Signal(ctx context.Context, actor Actor, repository, name string, raise bool) (woken []run.Stack, err error) {
	if repository, err = p.ResolveRepository(ctx, actor, repository); err != nil {
		return nil, err
	}
	if err := p.require(actor, deployment.Planner, repository, ""); err != nil {
		return nil, err
	}
	if err := flow.CheckSignal(name); err != nil {
		return nil, Refuse(Invalid, "%s", err)
	}
	event, key := run.Event{Action: "signal", Repository: repository, Detail: name}, signalKey(repository, name)
	if !raise {
		event.Action = "signal-clear"
	}
	if err := p.Record(ctx, actor, event); err != nil {
		return nil, err
	} else if !raise {
		return nil, p.Records.Delete(ctx, key)
	}
	// A waiter says that it waits and then looks again, so one of the two sees the other.
	if woken, err = p.waitingFor(ctx, repository, name); err != nil {
		return nil, err
	}
	_, err = store.Upsert(ctx, p.Records, key, func(s *signal) error {
		s.Signal = run.Signal{Repository: repository, Name: name, Actor: actor.Name, Time: p.Now()}
		s.Raisers = slices.DeleteFunc(s.Raisers, func(r raiser) bool { return r.Name == actor.Name })
		s.Raisers = append(s.Raisers[max(0, len(s.Raisers)-maxRaisers):], raiser{actor.Name, actor.Teams, actor.Admin, s.Time})
		return nil
	})
	if err != nil {
		return nil, err
	}
	still, err := p.waitingFor(ctx, repository, name)
	if err == nil {
		err = each(still, func(s run.Stack) error { return p.poke(ctx, s.Ref) })
	}
	return slices.DeleteFunc(woken, func(s run.Stack) bool { return p.require(actor, deployment.Planner, repository, s.Name()) != nil }), err
}

func (p *Pipeline) waitingFor(ctx context.Context, repository, name string) (waiting []run.Stack, err error) {
	runs, err := p.Runs(ctx, Filter{Repository: repository, Open: true, Kind: run.Deploy})
	if err != nil {
		return nil, err
	}
	for _, r := range runs {
		stacks, err := p.Stacks(ctx, r)
		if err != nil {
			return nil, err
		}
		for _, s := range stacks {
			if s.Status == run.Queued && s.Wait != nil && s.Wait.Signal == name {
				waiting = append(waiting, s)
			}
		}
	}
	return waiting, nil
}

// Signals lists a repository's raised signals, by name.
func (p *Pipeline) Signals(ctx context.Context, actor Actor, repository string) ([]run.Signal, error) {
	repository, err := p.ResolveRepository(ctx, actor, repository)
	if err == nil {
		err = p.require(actor, deployment.Viewer, repository, "")
	}
	if err != nil {
		return nil, err
	}
	return store.List[run.Signal](ctx, p.Records, store.Query{Partition: signalKey(repository, "").Partition})
}

// raised says when each of the signals that a stack needs was last raised.
func (p *Pipeline) raised(ctx context.Context, s run.Stack) (map[string]time.Time, error) {
	times := map[string]time.Time{}
	for _, name := range s.Signals() {
		raised, err := store.GetOrZero[signal](ctx, p.Records, signalKey(s.Repository, name))
		if err != nil {
			return nil, err
		}
		for _, r := range raised.Raisers {
			if r.Admin || p.Role(Actor{Name: r.Name, Teams: r.Teams}, s.Repository, s.Name()).Includes(deployment.Planner) {
				times[name] = r.Time
			}
		}
	}
	return times, nil
}
