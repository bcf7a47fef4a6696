package run

import (
	"fmt"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/approval"
)

// PlanRef names a stack's plan. An empty digest means its current one.
type PlanRef struct {
	Stack  string `json:"stack"`
	Digest string `json:"digest,omitempty"`
	// Gate, counted from 1, keeps a decision from counting at a later one.
	Gate int `json:"gate,omitempty"`
}

// Approved reports whether the current plan has passed its whole gate.
func (s Stack) Approved() bool {
	other := func(d approval.Decision) bool { return d.Digest != s.Plan.Digest }
	return s.Status != Rejected && s.Gate.Approved() && !slices.ContainsFunc(s.Gate.Decisions, other)
}

// Answered reports whether the plan already has that person's answer, with all that the answer says.
func Answered(s Stack, plan PlanRef, answer approval.Decision) bool {
	return s.Gate != nil && slices.ContainsFunc(s.Gate.Decisions, func(d approval.Decision) bool {
		return d.Digest == plan.Digest && d.Stage+1 == plan.Gate && d.Actor == answer.Actor &&
			d.Verb() == answer.Verb() && (answer.Comment == "" || answer.Comment == d.Comment)
	})
}

// Rejection returns the decision that ended the stack, or nil.
func Rejection(s Stack) *approval.Decision {
	if s.Status != Rejected || s.Gate == nil || len(s.Gate.Decisions) == 0 {
		return nil
	}
	return &s.Gate.Decisions[len(s.Gate.Decisions)-1]
}

// Overdue reports whether the time to decide has run out.
func (s Stack) Overdue(now time.Time) bool {
	return s.Status == AwaitingApproval && !now.Before(s.Gate.Expires)
}

// CanDecide says why d cannot be recorded now. It does not judge who is asking.
func (s Stack) CanDecide(d approval.Decision) error {
	switch {
	case s.Checking() && !s.Status.Ended():
		return fmt.Errorf("%s has passed gate %d, and its flow's scripts must succeed before the next opens", s.Name(), s.Gate.Passed)
	case s.Status == Queued && s.Gate != nil, s.Status == Applying:
		return fmt.Errorf("%s is already approved", s.Name())
	case !s.Status.Ended() && s.Gate == nil:
		return fmt.Errorf("%s has no plan to decide on yet: it is %s", s.Name(), s.Status)
	case s.Status == Expired && s.Gate != nil || s.Overdue(d.Time):
		return fmt.Errorf("the plan of %s has expired: plan it again with `stepform retry %s`", s.Name(), s.Run)
	case s.Status != AwaitingApproval:
		return fmt.Errorf("%s is not awaiting approval: it ended as %s", s.Name(), s.Status)
	case d.Digest != s.Plan.Digest:
		return fmt.Errorf("%s has another plan now (%s): read that one before you decide", s.Name(), s.Plan.Digest)
	case d.Stage != s.Gate.Passed:
		return fmt.Errorf("%s waits at gate %d, not %d", s.Name(), s.Gate.Passed+1, d.Stage+1)
	case d.Waiver && !s.Gate.Waiver:
		return fmt.Errorf("no policy holds up %s, so there is nothing to waive", s.Name())
	case d.Approve && !d.Waiver && s.Gate.Waiver:
		return fmt.Errorf("a policy denies the plan of %s, so it cannot be approved until someone%s waives that with `stepform waive`", s.Name(), s.Gate.OfTeams())
	case d.Approve && s.Gate.HasApproved(d.Actor):
		return fmt.Errorf("%s has already approved %s, which needs different people", d.Actor, s.Name())
	}
	return nil
}

// Decide records a decision. One rejection ends the stack.
func (s *Stack) Decide(d approval.Decision) error {
	if err := s.CanDecide(d); err != nil {
		return err
	}
	if gate := s.Gate.With(d); d.Approve {
		s.standAt(gate)
	} else {
		s.Gate = gate
		s.End(Rejected, "rejected by "+d.Actor)
	}
	return nil
}

// Enforce acts on what the policies said of a new plan. A denial that a team
// can waive leaves a deploy's plan for its gate, and one of a plan that changes
// nothing has nothing to block.
func (s *Stack) Enforce(policy *Policy) {
	s.Policy = policy
	waivable := policy.Blocks() && len(policy.Waivers) > 0 && s.Status == Planning
	if policy.Blocks() && (policy.Error != "" || s.Plan.Facts.Changes && !waivable) {
		s.End(Blocked, policy.Reason())
	}
}
