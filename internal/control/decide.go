package control

import (
	"cmp"
	"context"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/steps"
	"github.com/stepform/stepform/internal/store"
)

const maxComment = 2000

// Decide approves or rejects the given plans, or all of a run's that wait for
// the actor. If any given plan cannot be decided, none is.
func (c *Control) Decide(ctx context.Context, actor access.Actor, id string, approve bool, plans []run.PlanRef, comment string) error {
	r, stacks, err := c.openPlans(ctx, actor, id, plans, comment)
	if err != nil {
		return err
	}
	return c.decideAll(ctx, actor, r, stacks, plans, approval.Decision{Approve: approve, Comment: comment})
}

func (c *Control) decideAll(ctx context.Context, actor access.Actor, r run.Run, stacks []run.Stack, plans []run.PlanRef, answer approval.Decision) error {
	type choice struct {
		stack    run.Stack
		decision approval.Decision
		err      error
	}
	if err := c.DB.Held(ctx, r.Request.Repository); err != nil {
		return err
	}
	var asked, choices []*choice
	refusal := nothingWaits(r, stacks)
	for i, s := range stacks {
		if len(plans) == 0 && s.Status != run.AwaitingApproval {
			continue
		}
		decision := c.decision(actor, s, answer.Approve)
		decision.Waiver, decision.Comment = answer.Waiver, answer.Comment
		if len(plans) > 0 {
			decision.Digest = cmp.Or(plans[i].Digest, decision.Digest)
			decision.Stage = cmp.Or(plans[i].Gate, decision.Stage+1) - 1
		}
		asked = append(asked, &choice{stack: s, decision: decision})
	}
	// One at a time, the reads for a thousand plans would take much of a request's 30 seconds on AWS.
	_ = store.Each(asked, func(one *choice) error { one.err = c.mayDecide(ctx, actor, one.stack, one.decision); return nil })
	for _, one := range asked {
		if access.IsRefusal(one.err) && len(plans) == 0 {
			refusal = one.err
		} else if one.err != nil {
			return one.err
		} else if !slices.ContainsFunc(choices, func(other *choice) bool { return other.stack.Ref == one.stack.Ref }) {
			choices = append(choices, one)
		}
	}
	if len(choices) == 0 {
		return refusal
	}
	return store.Each(choices, func(one *choice) error { return c.decide(ctx, one.stack.Ref, one.decision) })
}

func nothingWaits(r run.Run, stacks []run.Stack) error {
	if r.Status.Ended() {
		return access.Refuse(access.Conflict, "nothing awaits approval in run %s: it ended as %s", r.ID, r.Status)
	}
	if i := slices.IndexFunc(stacks, func(s run.Stack) bool { return !s.Status.Clean() }); i >= 0 {
		return access.Refuse(access.Conflict, "nothing awaits approval in run %s: %s is %s", r.ID, stacks[i].Name(), stacks[i].Status)
	}
	return access.Refuse(access.Conflict, "nothing awaits approval in run %s: it has no plan yet", r.ID)
}

func (c *Control) mayDecide(ctx context.Context, actor access.Actor, s run.Stack, d approval.Decision) error {
	if s.Status == run.AwaitingApproval {
		facts, err := steps.Standing(ctx, c.DB, c.DB.Reader, s)
		if err != nil {
			return err
		}
		if verdict := run.Judge(s, facts); verdict.End != "" {
			// The record has not caught up with the facts yet.
			if err := c.Steps.Reconcile(ctx, s.Ref); err != nil {
				return err
			}
			s.End(verdict.End, verdict.Detail)
		}
	}
	if err := s.CanDecide(d); err != nil {
		return access.Refuse(access.Conflict, "%s", err)
	}
	return c.Access.Entitled(actor, s, s.Gate.Stage, d.Approve)
}

// MayDecide says why the actor could not decide on the stack's plan now.
func (c *Control) MayDecide(ctx context.Context, actor access.Actor, s run.Stack, approve bool) error {
	return c.mayDecide(ctx, actor, s, c.decision(actor, s, approve))
}

// MayWaive says why the actor could not waive the denial of the stack's plan now.
func (c *Control) MayWaive(ctx context.Context, actor access.Actor, s run.Stack) error {
	d := c.decision(actor, s, true)
	d.Waiver = true
	return c.mayDecide(ctx, actor, s, d)
}

func (c *Control) decision(actor access.Actor, s run.Stack, approve bool) approval.Decision {
	d := approval.Decision{Actor: actor.Name, Approve: approve, Channel: actor.Channel, Time: c.DB.Now()}
	if s.Gate != nil {
		d.Digest, d.Stage = s.Plan.Digest, s.Gate.Passed
	}
	return d
}

// decide commits the decision. The token only wakes the execution, which reads the decision again.
func (c *Control) decide(ctx context.Context, ref run.Ref, d approval.Decision) error {
	_, err := c.Steps.ChangeStack(ctx, ref, func(_ records.Tx, s *run.Stack) error {
		if err := s.Decide(d); err != nil {
			return access.Refuse(access.Conflict, "%s", err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.Steps.Reconcile(ctx, ref)
}

// openPlans is Open for the stacks of some plans.
func (c *Control) openPlans(ctx context.Context, actor access.Actor, id string, plans []run.PlanRef, comment string) (run.Run, []run.Stack, error) {
	if len(comment) > maxComment {
		return run.Run{}, nil, access.Refuse(access.Invalid, "the comment has %d bytes, over the limit of %d", len(comment), maxComment)
	}
	// Every channel has refused them already, except a command on the data directory.
	if err := records.RefuseSuspended(ctx, c.DB.Records, actor.Name); err != nil {
		return run.Run{}, nil, err
	}
	var names []string
	for _, plan := range plans {
		names = append(names, plan.Stack)
	}
	return c.Open(ctx, actor, id, names)
}
