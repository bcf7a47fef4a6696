package run

import (
	"fmt"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/shellword"
)

// Gate is what stands between a plan and its apply.
type Gate struct {
	Team string `json:"team,omitempty"`
	// Needed is the number of people who must approve.
	Needed    int        `json:"needed"`
	Expires   time.Time  `json:"expires"`
	Cautions  []string   `json:"cautions,omitempty"`
	Decisions []Decision `json:"decisions,omitempty"`
}

// Decision is one person's answer to one plan.
type Decision struct {
	Actor   string    `json:"actor"`
	Approve bool      `json:"approve"`
	Digest  string    `json:"digest"`
	Comment string    `json:"comment,omitempty"`
	Time    time.Time `json:"time"`
}

// PlanRef names a stack's plan. An empty digest means its current one.
type PlanRef struct {
	Stack  string `json:"stack"`
	Digest string `json:"digest,omitempty"`
}

// Approvers lists who has approved the current plan.
func (s Stack) Approvers() []string {
	if s.Gate == nil || s.Plan == nil {
		return nil
	}
	var names []string
	for _, d := range s.Gate.Decisions {
		if d.Approve && d.Digest == s.Plan.Digest {
			names = append(names, d.Actor)
		}
	}
	return names
}

// Approved reports whether the current plan has passed its gate.
func (s Stack) Approved() bool {
	return s.Gate != nil && s.Plan != nil && s.Status != Rejected && len(s.Approvers()) >= s.Gate.Needed
}

// Overdue reports whether the time to decide has run out.
func (s Stack) Overdue(now time.Time) bool {
	return s.Status == AwaitingApproval && !now.Before(s.Gate.Expires)
}

// OpenGate puts a plan with changes before its approvers. lock is the holder
// of the kept state's lock, if any.
func (s *Stack) OpenGate(r Run, rule deployment.Approval, ledger Ledger, lock *job.LockHolder, now time.Time) {
	gate := &Gate{Team: rule.Team, Needed: max(rule.Count, 1), Expires: now.Add(rule.Timeout)}
	facts := s.Plan.Facts

	// Nobody can have meant these by saying yes before the plan existed.
	if s.Removed {
		gate.Cautions = append(gate.Cautions, "the stack was removed from the repository, and this plan destroys it")
	}
	for _, unusual := range facts.Unusual {
		gate.Cautions = append(gate.Cautions, "the plan holds something unusual: "+unusual)
	}
	if facts.EmptyState && ledger.Last != nil && ledger.Last.Spec.State.Key != s.Source.Spec.State.Key {
		gate.Cautions = append(gate.Cautions, "the stack's backend has changed and the new state is empty: move the old state there first, or its resources are created twice")
	}
	unforeseen := len(gate.Cautions) > 0

	if ledger.Dirty {
		gate.Cautions = append(gate.Cautions, "the last apply of this stack did not finish")
	}
	if facts.EmptyState && (ledger.Last == nil || ledger.Unverified || facts.Counts.Add > 0) && !s.Destroy {
		gate.Cautions = append(gate.Cautions, "this is a first apply, onto empty state")
	}
	if s.MovedFrom != "" && facts.Counts.Destroy > 0 {
		gate.Cautions = append(gate.Cautions, "the stack has taken over the state of "+s.MovedFrom)
	}
	if lock != nil {
		gate.Cautions = append(gate.Cautions, LockAdvice(s.Name(), *lock))
	}

	switch {
	case r.Local() && r.Request.Yes && !unforeseen:
		gate.Decisions = []Decision{{Actor: r.Actor, Approve: true, Digest: s.Plan.Digest, Comment: "--yes", Time: now}}
	case rule.None && len(gate.Cautions) == 0 && !s.Destroy:
		gate.Needed = 0
	}
	s.Gate, s.Status = gate, AwaitingApproval
	if s.Approved() {
		s.Status = Queued
	}
}

// LockAdvice tells people about a lock that an apply left behind.
func LockAdvice(name string, lock job.LockHolder) string {
	return fmt.Sprintf("the state is still locked by run %s (lock id %s): check what that apply did, then run `stepform state unlock %s`", lock.Run, lock.ID, shellword.Quote(name))
}

// CanDecide says why d cannot be recorded now. It does not judge who is asking.
func (s Stack) CanDecide(d Decision) error {
	switch {
	case s.Status == Queued && s.Gate != nil, s.Status == Applying:
		return fmt.Errorf("%s is already approved", s.Name())
	case !s.Status.Ended() && s.Gate == nil:
		return fmt.Errorf("%s has no plan to decide on yet: it is %s", s.Name(), s.Status)
	case s.Status != AwaitingApproval:
		return fmt.Errorf("%s is not awaiting approval: it ended as %s", s.Name(), s.Status)
	case s.Overdue(d.Time):
		return fmt.Errorf("the plan of %s has expired: plan it again with `stepform retry %s`", s.Name(), s.Run)
	case d.Digest != s.Plan.Digest:
		return fmt.Errorf("%s has another plan now (%s): read that one before you decide", s.Name(), s.Plan.Digest)
	case d.Approve && slices.Contains(s.Approvers(), d.Actor):
		return fmt.Errorf("%s has already approved %s, which needs %d different people", d.Actor, s.Name(), s.Gate.Needed)
	}
	return nil
}

// Decide records a decision. One rejection ends the stack.
func (s *Stack) Decide(d Decision) error {
	if err := s.CanDecide(d); err != nil {
		return err
	}
	s.Gate.Decisions = append(s.Gate.Decisions, d)
	if !d.Approve {
		s.End(Rejected, "rejected by "+d.Actor)
	} else if s.Approved() {
		s.Status, s.Detail = Queued, ""
	}
	return nil
}
