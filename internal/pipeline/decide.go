package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

const maxComment = 2000

// Decide approves or rejects the given plans, or all of a run's that wait for
// the actor. If any given plan cannot be decided, none is.
func (p *Pipeline) Decide(ctx context.Context, actor Actor, id string, approve bool, plans []run.PlanRef, comment string) error {
	if len(comment) > maxComment {
		return Refuse(Invalid, "the comment has %d bytes, over the limit of %d", len(comment), maxComment)
	}
	var names []string
	for _, plan := range plans {
		names = append(names, plan.Stack)
	}
	r, stacks, err := p.Open(ctx, actor, id, names)
	if err != nil {
		return err
	}
	type choice struct {
		stack    run.Stack
		decision run.Decision
	}
	var choices []choice
	refusal := nothingWaits(r, stacks)
	for i, s := range stacks {
		if len(plans) == 0 && s.Status != run.AwaitingApproval {
			continue
		}
		decision := run.Decision{Actor: actor.Name, Approve: approve, Comment: comment, Time: p.Now()}
		if s.Plan != nil {
			decision.Digest = s.Plan.Digest
		}
		if len(plans) > 0 {
			decision.Digest = cmp.Or(plans[i].Digest, decision.Digest)
		}
		err := p.mayDecide(ctx, actor, r, s, decision)
		if _, refused := errors.AsType[*Refusal](err); refused && len(plans) == 0 {
			refusal = err
		} else if err != nil {
			return err
		} else if !slices.ContainsFunc(choices, func(c choice) bool { return c.stack.Ref == s.Ref }) {
			choices = append(choices, choice{s, decision})
		}
	}
	if len(choices) == 0 {
		return refusal
	}
	return each(choices, func(c choice) error { return p.decide(ctx, c.stack, c.decision) })
}

func nothingWaits(r run.Run, stacks []run.Stack) error {
	if r.Status.Ended() {
		return Refuse(Conflict, "nothing awaits approval in run %s: it ended as %s", r.ID, r.Status)
	}
	if i := slices.IndexFunc(stacks, func(s run.Stack) bool { return !s.Status.Clean() }); i >= 0 {
		return Refuse(Conflict, "nothing awaits approval in run %s: %s is %s", r.ID, stacks[i].Name(), stacks[i].Status)
	}
	return Refuse(Conflict, "nothing awaits approval in run %s: it has no plan yet", r.ID)
}

func (p *Pipeline) mayDecide(ctx context.Context, actor Actor, r run.Run, s run.Stack, d run.Decision) error {
	if s.Status == run.AwaitingApproval {
		facts, err := p.standing(ctx, s)
		if err != nil {
			return err
		}
		if verdict := run.Judge(s, facts); verdict.End != "" {
			// The record has not caught up with the facts yet.
			if err := p.poke(ctx, s.Ref); err != nil {
				return err
			}
			s.End(verdict.End, verdict.Detail)
		}
	}
	if err := s.CanDecide(d); err != nil {
		return Refuse(Conflict, "%s", err)
	}
	if _, known := ActorFor(p.Config, actor.Name); actor.Local && !r.Local() && !known {
		return Refuse(Forbidden, "%s is not among the people of deployment.yaml, so cannot decide on %s", actor.Name, s.Name())
	}
	if d.Approve && s.Gate.Needed > 1 && strings.HasPrefix(actor.Name, "arn:") {
		// Whoever assumes a role names the session, and so could count twice.
		return Refuse(Forbidden, "%s needs %d different people, and %s is not among the people of deployment.yaml", s.Name(), s.Gate.Needed, actor.Name)
	}
	if team := s.Gate.Team; team != "" && !slices.Contains(actor.Teams, team) {
		return Refuse(Forbidden, "%s is not in the team %s, which decides on %s", actor.Name, team, s.Name())
	}
	return nil
}

// decide writes the decision first. The token only wakes the execution, which
// reads the decision again.
func (p *Pipeline) decide(ctx context.Context, s run.Stack, d run.Decision) error {
	_, err := p.updateStack(ctx, s.Ref, func(s *run.Stack) error {
		if err := s.Decide(d); err != nil {
			return Refuse(Conflict, "%s", err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	action := "reject"
	if d.Approve {
		action = "approve"
	}
	event := run.Event{Actor: d.Actor, Action: action, Repository: s.Repository, Run: s.Run, Stack: s.Name(), Digest: d.Digest, Detail: d.Comment}
	return errors.Join(p.audit(ctx, event), p.poke(ctx, s.Ref))
}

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
	event := run.Event{Actor: actor.Name, Action: "cancel", Repository: r.Request.Repository, Run: id}
	if len(names) == 0 {
		if err := p.audit(ctx, event); err != nil {
			return err
		}
		r, err = p.updateRun(ctx, id, func(r *run.Run) error {
			r.CanceledBy = cmp.Or(r.CanceledBy, actor.Name)
			return nil
		})
		if err == nil {
			stacks, err = p.Stacks(ctx, r)
		}
		if err != nil {
			return err
		}
		return each(stacks, func(s run.Stack) error { return p.poke(ctx, s.Ref) })
	}
	if i := slices.IndexFunc(stacks, func(s run.Stack) bool { return s.Status.Ended() }); i >= 0 {
		return Refuse(Conflict, "%s has already ended as %s", stacks[i].Name(), stacks[i].Status)
	}
	return each(stacks, func(s run.Stack) error {
		event := event
		event.Stack = s.Name()
		if err := p.audit(ctx, event); err != nil {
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
