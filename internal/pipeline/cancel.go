package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// Cancel stops the named stacks, or the whole run. It only writes a record: a
// runner learns of it from its next heartbeat, and has time to save its state.
func (p *Pipeline) Cancel(ctx context.Context, actor Actor, id string, names []string) error {
	r, stacks, err := p.Open(ctx, actor, id, names)
	if err != nil {
		return err
	}
	if r.Status.Ended() {
		return Refuse(Conflict, "run %s has already ended as %s", id, r.Status)
	}
	err = p.require(actor, deployment.Planner, r.Request.Repository, "")
	for _, s := range stacks {
		switch {
		case err != nil || s.Status.Ended():
		case !p.Sees(actor, s.Repository, s.Name()):
			err = Refuse(Forbidden, "run %s has stacks on which %s has no role", id, actor.Name)
		default:
			err = p.require(actor, deployment.Planner, s.Repository, s.Name())
		}
	}
	if err != nil {
		return err
	}
	event := run.Event{Action: "cancel", Repository: r.Request.Repository, Run: id}
	if len(names) == 0 {
		if err := p.Record(ctx, actor, event); err != nil {
			return err
		}
		r, err = p.updateRun(ctx, id, func(r *run.Run) error {
			r.CanceledBy = cmp.Or(r.CanceledBy, actor.Name)
			return nil
		})
		if err != nil {
			return err
		}
		return p.pokeAll(ctx, r)
	}
	if i := slices.IndexFunc(stacks, func(s run.Stack) bool { return s.Status.Ended() }); i >= 0 {
		return Refuse(Conflict, "%s has already ended as %s", stacks[i].Name(), stacks[i].Status)
	}
	return each(stacks, func(s run.Stack) error {
		event := event
		event.Stack = s.Name()
		if err := p.Record(ctx, actor, event); err != nil {
			return err
		}
		_, err := p.updateStack(ctx, s.Ref, func(s *run.Stack) error {
			if s.CanceledBy != "" {
				return store.ErrKeep
			}
			s.CanceledBy = actor.Name
			return nil
		})
		return errors.Join(err, p.poke(ctx, s.Ref))
	})
}
