package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
)

const maxComment = 2000

// Decide approves or rejects the given plans, or all of a run's that wait for
// the actor. If any given plan cannot be decided, none is.
func (p *Pipeline) Decide(ctx context.Context, actor Actor, id string, approve bool, plans []run.PlanRef, comment string) error {
	return p.decideAll(ctx, actor, id, plans, run.Decision{Approve: approve, Comment: comment})
}

// Waive lets the given plans, or all of a run's that are denied, go on to their
// approval in spite of the policies. It holds for those digests alone.
func (p *Pipeline) Waive(ctx context.Context, actor Actor, id string, plans []run.PlanRef, reason string) error {
	if reason = strings.TrimSpace(reason); reason == "" {
		return Refuse(Invalid, "a waiver needs a reason")
	}
	if done, err := p.waivePreview(ctx, actor, id, plans, reason); done || err != nil {
		return err
	}
	return p.decideAll(ctx, actor, id, plans, run.Decision{Approve: true, Waiver: true, Comment: reason})
}

func (p *Pipeline) decideAll(ctx context.Context, actor Actor, id string, plans []run.PlanRef, answer run.Decision) error {
	if len(answer.Comment) > maxComment {
		return Refuse(Invalid, "the comment has %d bytes, over the limit of %d", len(answer.Comment), maxComment)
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
		err      error
	}
	var asked, choices []*choice
	stacks = slices.DeleteFunc(stacks, func(s run.Stack) bool { return !p.Sees(actor, s.Repository, s.Name()) })
	refusal := nothingWaits(r, stacks)
	for i, s := range stacks {
		if len(plans) == 0 && s.Status != run.AwaitingApproval {
			continue
		}
		decision := p.decision(actor, s, answer.Approve)
		decision.Waiver, decision.Comment = answer.Waiver, answer.Comment
		if len(plans) > 0 {
			decision.Digest = cmp.Or(plans[i].Digest, decision.Digest)
			decision.Stage = cmp.Or(plans[i].Gate, decision.Stage+1) - 1
		}
		asked = append(asked, &choice{stack: s, decision: decision})
	}
	// One at a time, the reads for a thousand plans would take much of a request's 30 seconds on AWS.
	_ = each(asked, func(c *choice) error { c.err = p.mayDecide(ctx, actor, r, c.stack, c.decision); return nil })
	for _, c := range asked {
		if _, refused := errors.AsType[*Refusal](c.err); refused && len(plans) == 0 {
			refusal = c.err
		} else if c.err != nil {
			return c.err
		} else if !slices.ContainsFunc(choices, func(other *choice) bool { return other.stack.Ref == c.stack.Ref }) {
			choices = append(choices, c)
		}
	}
	if len(choices) == 0 {
		return refusal
	}
	err = each(choices, func(c *choice) error { return p.decide(ctx, c.stack, c.decision) })
	return errors.Join(err, p.announce(ctx, r))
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
	return p.Entitled(actor, r, s, d.Approve)
}

// Entitled says why the actor may not decide at the stack's current gate.
func (p *Pipeline) Entitled(actor Actor, r run.Run, s run.Stack, approve bool) error {
	if actor.Name == Operator && !actor.Local {
		return Refuse(Forbidden, "the operator's link names nobody, so it cannot decide: sign in as yourself, with `stepform console EMAIL`")
	}
	if _, known := ActorFor(p.Config, actor.Name); actor.Local && !r.Local() && !known {
		return Refuse(Forbidden, "%s is not among the people of deployment.yaml, so cannot decide on %s", actor.Name, s.Name())
	}
	if err := s.Gate.Admits(actor.Name, actor.Teams, approve); err != nil {
		return Refuse(Forbidden, "%s: %s", s.Name(), err)
	}
	return p.require(actor, deployment.Approver, s.Repository, s.Name())
}

// MayDecide says why the actor could not decide on the stack's plan now.
func (p *Pipeline) MayDecide(ctx context.Context, actor Actor, r run.Run, s run.Stack, approve bool) error {
	return p.mayDecide(ctx, actor, r, s, p.decision(actor, s, approve))
}

// MayWaive says why the actor could not waive the denial of the stack's plan now.
func (p *Pipeline) MayWaive(ctx context.Context, actor Actor, r run.Run, s run.Stack) error {
	d := p.decision(actor, s, true)
	d.Waiver = true
	return p.mayDecide(ctx, actor, r, s, d)
}

func (p *Pipeline) decision(actor Actor, s run.Stack, approve bool) run.Decision {
	d := run.Decision{Actor: actor.Name, Approve: approve, Channel: actor.Channel, Time: p.Now()}
	if s.Gate != nil {
		d.Digest, d.Stage = s.Plan.Digest, s.Gate.Passed
	}
	return d
}

// decide writes the decision first. The token only wakes the execution, which
// reads the decision again.
func (p *Pipeline) decide(ctx context.Context, s run.Stack, d run.Decision) error {
	s, err := p.updateStack(ctx, s.Ref, func(s *run.Stack) error {
		if err := s.Decide(d); err != nil {
			return Refuse(Conflict, "%s", err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return errors.Join(p.recordDecisions(ctx, s), p.poke(ctx, s.Ref))
}
