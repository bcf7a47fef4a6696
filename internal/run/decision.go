package run

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
)

// Decision is one person's answer to one plan.
type Decision struct {
	Actor   string `json:"actor"`
	Approve bool   `json:"approve"`
	// Waiver is true when what is approved is a policy's denial, and Comment says why.
	Waiver bool   `json:"waiver,omitempty"`
	Digest string `json:"digest"`
	// Stage counts the stages that the gate had passed.
	Stage   int       `json:"stage,omitempty"`
	Channel string    `json:"channel,omitempty"`
	Comment string    `json:"comment,omitempty"`
	Time    time.Time `json:"time"`
}

// PlanRef names a stack's plan. An empty digest means its current one.
type PlanRef struct {
	Stack  string `json:"stack"`
	Digest string `json:"digest,omitempty"`
	// Gate, counted from 1, keeps a decision from counting at a later one.
	Gate int `json:"gate,omitempty"`
}

// Approvers lists who has approved the current plan, at any stage.
func (s Stack) Approvers() []string {
	var names []string
	for _, d := range s.approvals() {
		if !d.Waiver && !slices.Contains(names, d.Actor) {
			names = append(names, d.Actor)
		}
	}
	return names
}

// HasApproved reports whether a further approval by that person would not count now.
func (s Stack) HasApproved(name string) bool { return s.Gate != nil && s.counted(name, s.Gate.Stage) }

func (s Stack) counted(name string, stage Stage) bool {
	if stage.Added || stage.Waiver {
		return slices.ContainsFunc(s.approvals(), func(d Decision) bool { return d.Actor == name && d.Stage == s.Gate.Passed })
	}
	return slices.Contains(s.Approvers(), name)
}

func (s Stack) approvals() []Decision {
	if s.Gate == nil || s.Plan == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.Gate.Decisions), func(d Decision) bool { return !d.Approve || d.Digest != s.Plan.Digest })
}

func (s Stack) stageMet() bool {
	here := slices.DeleteFunc(s.approvals(), func(d Decision) bool { return d.Stage != s.Gate.Passed })
	return len(here) >= s.Gate.Needed && !s.Checking()
}

// Approved reports whether the current plan has passed its whole gate.
func (s Stack) Approved() bool {
	return s.Gate != nil && s.Plan != nil && s.Status != Rejected && len(s.Gate.Later) == 0 && s.stageMet()
}

// Overdue reports whether the time to decide has run out.
func (s Stack) Overdue(now time.Time) bool {
	return s.Status == AwaitingApproval && !now.Before(s.Gate.Expires)
}

// pass moves on from each stage that has its approvals.
func (s *Stack) pass(now time.Time) {
	for gate := s.Gate; s.stageMet() && !s.Approved(); {
		gate.Stage, gate.Later, gate.Passed = gate.Later[0], gate.Later[1:], gate.Passed+1
		gate.Opened, gate.Expires, s.Detail = now, now.Add(gate.Timeout), ""
	}
	if s.Approved() || s.Checking() {
		s.Status, s.Detail = Queued, ""
	}
}

// checked opens the stage whose scripts have succeeded.
func (s *Stack) checked(now time.Time) {
	gate := *s.Gate
	gate.Check, gate.Opened, gate.Expires = nil, now, now.Add(gate.Timeout)
	s.Gate, s.Status = &gate, AwaitingApproval
	s.pass(now)
}

// Admits says why someone may not decide at the stage.
func (s Stage) Admits(name string, teams []string, approve bool) error {
	switch {
	case len(s.Teams) > 0 && !deployment.InAny(teams, s.Teams):
		return fmt.Errorf("%s is not in the team %s", name, strings.Join(s.Teams, " or "))
	case approve && slices.ContainsFunc(s.Authors, func(author string) bool { return strings.EqualFold(author, name) }):
		if s.Waiver {
			return fmt.Errorf("%s wrote this change, so someone else must waive its denial", name)
		}
		return fmt.Errorf("%s wrote this change, so someone else must approve it", name)
	case approve && (s.Needed > 1 || s.Several) && strings.HasPrefix(name, "arn:"):
		// Whoever assumes a role names the session, and so could count twice.
		return fmt.Errorf("at least %d different people must approve, and %s is not among the people of deployment.yaml", max(s.Needed, 2), name)
	}
	return nil
}

// CanDecide says why d cannot be recorded now. It does not judge who is asking.
func (s Stack) CanDecide(d Decision) error {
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
		return fmt.Errorf("a policy denies the plan of %s, so it cannot be approved until someone%s waives that with `stepform waive`", s.Name(), ofTeams(s.Gate.Teams))
	case d.Approve && s.HasApproved(d.Actor):
		return fmt.Errorf("%s has already approved %s, which needs different people", d.Actor, s.Name())
	}
	return nil
}

// Decide records a decision. One rejection ends the stack.
func (s *Stack) Decide(d Decision) error {
	if err := s.CanDecide(d); err != nil {
		return err
	}
	if s.Gate.Decisions = append(s.Gate.Decisions, d); d.Approve {
		s.pass(d.Time)
	} else {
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
