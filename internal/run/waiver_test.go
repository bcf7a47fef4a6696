package run

import (
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/plan"
)

func TestADenialHoldsAPlanUntilItIsWaived(t *testing.T) {
	now := time.Now()
	planned := func(changes bool, policy Policy) Stack {
		s := Stack{Kind: Deploy, Status: Planning, Plan: &Plan{Digest: "d", Facts: plan.Facts{Changes: changes}}}
		if !changes {
			s.Status = Unchanged
		}
		s.Enforce(&policy)
		return s
	}
	waivable := Policy{Denials: 1, Waivers: []string{"security"}}
	for name, c := range map[string]struct {
		stack Stack
		want  StackStatus
	}{
		"no team may waive": {planned(true, Policy{Denials: 1}), Blocked},
		"no verdict":        {planned(true, Policy{Error: "timeout", Waivers: waivable.Waivers}), Blocked},
		"nothing to apply":  {planned(false, Policy{Denials: 1}), Unchanged},
	} {
		if c.stack.Status != c.want {
			t.Errorf("%s: the stack is %s, not %s", name, c.stack.Status, c.want)
		}
	}

	// Neither --yes nor a rule that asks nobody passes the waiver.
	s := planned(true, waivable)
	s.OpenGate(GateFacts{
		Facts: Facts{Now: now, Run: Run{Request: Request{Dir: "/work", Yes: true}}},
		Rule:  approval.Rule{None: true, Stages: []approval.Stage{{Needed: 1, Timeout: time.Hour}}},
	})
	if err := s.Decide(approval.Decision{Actor: "ann", Approve: true, Digest: "d", Time: now}); s.Approved() || err == nil || !strings.Contains(err.Error(), "stepform waive") {
		t.Fatalf("a denied plan took an approval: %v", err)
	}

	s = planned(true, waivable)
	s.OpenGate(GateFacts{Facts: Facts{Now: now}, Rule: approval.Rule{None: true, Stages: []approval.Stage{{Needed: 1, Timeout: time.Hour}}}})
	if s.Gate.Admits("bob", []string{"sre"}, true) == nil || s.Decide(approval.Decision{Actor: "ann", Approve: true, Waiver: true, Digest: "other", Time: now}) == nil {
		t.Fatal("a waiver counts from outside the team, or for another digest")
	}
	if err := s.Decide(approval.Decision{Actor: "ann", Approve: true, Waiver: true, Digest: "d", Time: now}); err != nil || s.Approved() || len(s.Gate.Approvers()) > 0 {
		t.Fatalf("the waiver failed, or stood in for an approval: %v", err)
	}
	if err := s.Decide(approval.Decision{Actor: "ann", Approve: true, Stage: 1, Digest: "d", Time: now}); err != nil || !s.Approved() {
		t.Fatalf("the waived plan cannot be approved: %v", err)
	}
}
