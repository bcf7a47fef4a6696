package run

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

var (
	noon    = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
	thisRef = Ref{Run: "this"}
)

func queued() Stack {
	return Stack{Ref: thisRef, Kind: Deploy, Source: Source{Spec: spec("a v2")}, Status: Queued}
}

func planning() Stack {
	s := queued()
	s.Start("plan-job", Facts{})
	return s
}

func awaiting(needed int) Stack {
	s := planning()
	s.Plan = &Plan{Attempt: 1, Digest: "digest", Facts: plan.Facts{Changes: true}}
	s.Status, s.Gate = AwaitingApproval, &approval.Gate{Stage: approval.Stage{Needed: needed}, Expires: noon.Add(time.Hour)}
	return s
}

func approved() Stack {
	s := awaiting(1)
	_ = s.Decide(yes("ann"))
	return s
}

func applying() Stack {
	s := approved()
	s.Start("apply-job", Facts{})
	return s
}

func yes(actor string) approval.Decision {
	return approval.Decision{Actor: actor, Approve: true, Digest: "digest", Time: noon}
}

// owned is the ledger of a stack applied at v1, which this run has taken over.
func owned() Ledger {
	l := appliedAt(spec("a v1"))["a"]
	l.Attempted, l.Owner = "v2", thisRef
	return l
}

func TestWhichPlansGoToAPerson(t *testing.T) {
	for name, c := range map[string]struct {
		change       func(*Stack, *Ledger)
		lock         *job.LockHolder
		caution      string
		askOnDestroy bool
		// byRule and byYes say whether approval: none, and --yes, let the plan through.
		byRule, byYes bool
	}{
		"an ordinary plan": {change: func(*Stack, *Ledger) {}, byRule: true, byYes: true},
		"a destroy":        {change: func(s *Stack, _ *Ledger) { s.Destroy = true }, byYes: true},
		"a removed stack":  {change: func(s *Stack, _ *Ledger) { s.Destroy, s.Removed = true, true }, caution: "removed"},
		"an unknown action": {
			change: func(s *Stack, _ *Ledger) { s.Plan.Facts.Unusual = []string{"teleport"} }, caution: "teleport",
		},
		"after a failed apply": {change: func(_ *Stack, l *Ledger) { l.Dirty = true }, caution: "did not finish", byYes: true},
		"another engine": {
			change: func(s *Stack, l *Ledger) { l.Engine, s.Plan.Engine.Name = "opentofu", "terraform" }, caution: "last applied with opentofu", byYes: true,
		},
		"a first apply": {
			change: func(s *Stack, l *Ledger) { s.Plan.Facts.EmptyState, l.Last = true, nil }, caution: "first apply", byYes: true,
		},
		"a baseline with empty state": {
			change: func(s *Stack, l *Ledger) { s.Plan.Facts.EmptyState, l.Unverified = true, true }, caution: "first apply", byYes: true,
		},
		"a state that has gone": {
			change:  func(s *Stack, _ *Ledger) { s.Plan.Facts.EmptyState, s.Plan.Facts.Counts.Add = true, 9 },
			caution: "empty state", byYes: true,
		},
		"a stack of outputs only": {change: func(s *Stack, _ *Ledger) { s.Plan.Facts.EmptyState = true }, byRule: true, byYes: true},
		"a move that destroys": {
			change: func(s *Stack, l *Ledger) { l.MovedFrom, s.Plan.Facts.Counts.Destroy = "old", 1 }, caution: "state of old",
		},
		"a target":             {change: func(s *Stack, _ *Ledger) { s.Targets = []string{"x.a"} }, caution: "covers only x.a"},
		"a forced replacement": {change: func(s *Stack, _ *Ledger) { s.Replace = []string{"x.a"} }, caution: "replace x.a"},
		"a resource destroyed": {change: func(s *Stack, _ *Ledger) { s.Plan.Facts.Counts.Destroy = 1 }, byRule: true, byYes: true},
		"a resource destroyed, where the rule asks": {
			change: func(s *Stack, _ *Ledger) { s.Plan.Facts.Counts.Destroy = 1 }, askOnDestroy: true, caution: "destroys resources", byYes: true,
		},
		"a change that was stopped": {
			change: func(_ *Stack, l *Ledger) { l.Stopped = &Stop{Run: "earlier", Status: Canceled, Fingerprint: "v2"} }, caution: "as canceled in run earlier",
		},
		"one that is asked for again": {
			change: func(s *Stack, l *Ledger) { s.Asked, l.Stopped = true, &Stop{Fingerprint: "v2"} }, byRule: true, byYes: true,
		},
		"one that failed and has been edited": {
			change: func(_ *Stack, l *Ledger) { l.Stopped = &Stop{Status: Failed, Fingerprint: "v3"} }, byRule: true, byYes: true,
		},
		"a lock left behind": {change: func(*Stack, *Ledger) {}, lock: &job.LockHolder{ID: "L7"}, caution: "lock id L7", byYes: true},
	} {
		t.Run(name, func(t *testing.T) {
			passes := func(request Request, rule approval.Rule, review string) bool {
				s, ledger := awaiting(1), owned()
				s.Status, s.Gate = Planning, nil
				c.change(&s, &ledger)
				rule.AskOnDestroy, rule.Stages = c.askOnDestroy, []approval.Stage{{Needed: 1, Timeout: time.Hour}}
				s.OpenGate(GateFacts{Facts: Facts{Now: noon, Run: Run{Actor: "ann", Request: request}, Ledger: ledger}, Rule: rule, Lock: c.lock, Review: approval.Review{Number: review}})
				mentions(t, strings.Join(s.Gate.Cautions, "\n"), c.caution)
				equal(t, "expiry", s.Gate.Expires, noon.Add(time.Hour))
				equal(t, "it awaits approval", s.Status == AwaitingApproval, !s.Approved())
				return s.Approved()
			}
			equal(t, "passes by itself", passes(Request{}, approval.Rule{}, "7"), false)
			equal(t, "passes by --yes against a deployment", passes(Request{Yes: true}, approval.Rule{}, ""), false)
			equal(t, "passes by approval: none", passes(Request{}, approval.Rule{None: true}, ""), c.byRule)
			equal(t, "passes by a review", passes(Request{}, approval.Rule{UnlessReviewed: true}, "7"), c.byRule)
			equal(t, "passes for want of one", passes(Request{}, approval.Rule{UnlessReviewed: true}, ""), false)
			equal(t, "passes by --yes", passes(Request{Yes: true, Dir: "/infra"}, approval.Rule{}, ""), c.byYes)
		})
	}
}

func TestDecide(t *testing.T) {
	no, late, other := yes("bob"), yes("bob"), yes("bob")
	no.Approve, late.Time, other.Digest = false, noon.Add(time.Hour), "earlier"
	for name, c := range map[string]struct {
		stack     Stack
		decisions []approval.Decision
		want      StackStatus
		refusal   string
	}{
		"one of one":          {awaiting(1), []approval.Decision{yes("ann")}, Queued, ""},
		"one of two":          {awaiting(2), []approval.Decision{yes("ann")}, AwaitingApproval, ""},
		"two of two":          {awaiting(2), []approval.Decision{yes("ann"), yes("bob")}, Queued, ""},
		"one person twice":    {awaiting(2), []approval.Decision{yes("ann"), yes("ann")}, AwaitingApproval, "different people"},
		"a change of mind":    {awaiting(2), []approval.Decision{yes("bob"), no}, Rejected, ""},
		"after a rejection":   {awaiting(1), []approval.Decision{no, yes("ann")}, Rejected, "ended as rejected"},
		"after the approval":  {approved(), []approval.Decision{no}, Queued, "already approved"},
		"during the apply":    {applying(), []approval.Decision{no}, Applying, "already approved"},
		"before the plan":     {planning(), []approval.Decision{yes("ann")}, Planning, "no plan"},
		"at the deadline":     {awaiting(1), []approval.Decision{late}, AwaitingApproval, "expired"},
		"for an earlier plan": {awaiting(1), []approval.Decision{other}, AwaitingApproval, "another plan"},
	} {
		t.Run(name, func(t *testing.T) {
			refusal := ""
			for _, d := range c.decisions {
				if err := c.stack.Decide(d); err != nil {
					refusal = err.Error()
				}
			}
			mentions(t, refusal, c.refusal)
			equal(t, "status", c.stack.Status, c.want)
			equal(t, "approved", c.stack.Approved(), c.want == Queued || c.want == Applying)
		})
	}
}

func TestAnApprovalIsOfOneDigest(t *testing.T) {
	s := approved()
	s.Plan.Digest = "another"
	equal(t, "approved", s.Approved(), false)
}

func TestJudge(t *testing.T) {
	blocker := func(status StackStatus) func(*Stack, *Facts) {
		return func(_ *Stack, f *Facts) {
			f.Blocker = &Stack{Ref: Ref{Run: "earlier"}, Source: Source{Spec: spec("up v1")}, Status: status}
		}
	}
	nothing := func(*Stack, *Facts) {}
	newer := func(_ *Stack, f *Facts) { f.Ledger.Owner = Ref{Run: "newer"} }
	current := func(_ *Stack, f *Facts) { f.Ledger.Applied = "v2" }
	moved := func(_ *Stack, f *Facts) { f.Basis.Outputs = map[string]string{"up": "new"} }
	overdue := func(_ *Stack, f *Facts) { f.Now = noon.Add(time.Hour) }
	type changes = []func(*Stack, *Facts)
	for name, c := range map[string]struct {
		stack   Stack
		changes changes
		want    string
	}{
		"a change":                   {queued(), changes{nothing}, "start"},
		"nothing moved":              {queued(), changes{current}, "unchanged: "},
		"nothing moved, but forced":  {queued(), changes{current, func(s *Stack, _ *Facts) { s.Forced = true }}, "start"},
		"an upstream's outputs":      {queued(), changes{current, moved}, "start"},
		"behind an upstream":         {queued(), changes{current, blocker(Applying)}, "behind earlier/00000"},
		"behind a failure":           {queued(), changes{blocker(Failed)}, "skipped: up of run earlier comes first, and it ended as failed"},
		"superseded while behind":    {queued(), changes{blocker(Applying), newer}, "superseded: superseded by run newer"},
		"dropped":                    {queued(), changes{func(_ *Stack, f *Facts) { f.Ledger.Owner = Ref{} }}, "superseded: a newer commit no longer has this stack"},
		"a preview":                  {queued(), changes{current, newer, func(s *Stack, _ *Facts) { s.Kind = Preview }}, "start"},
		"canceled":                   {approved(), changes{newer, func(s *Stack, _ *Facts) { s.CanceledBy = "cy" }}, "canceled: canceled by cy"},
		"its run canceled":           {awaiting(1), changes{func(_ *Stack, f *Facts) { f.Run.CanceledBy = "cy" }}, "canceled: canceled by cy"},
		"its run abandoned":          {queued(), changes{func(_ *Stack, f *Facts) { f.Run.Abandoned = "aborted" }}, "failed: aborted"},
		"undecided":                  {awaiting(1), changes{nothing}, "wait"},
		"undecided for too long":     {awaiting(1), changes{overdue}, "expired: nobody decided in time"},
		"approved in time":           {approved(), changes{overdue}, "start"},
		"approved, and superseded":   {approved(), changes{newer}, "superseded: superseded by run newer"},
		"approved, and frozen":       {approved(), changes{func(_ *Stack, f *Facts) { f.Freeze = &Freeze{} }}, "wait"},
		"approved, outputs moved":    {approved(), changes{moved}, "replan"},
		"approved, kept state moved": {approved(), changes{func(_ *Stack, f *Facts) { f.Basis.State++ }}, "replan"},
	} {
		t.Run(name, func(t *testing.T) {
			facts := Facts{Now: noon, Ledger: owned()}
			for _, change := range c.changes {
				change(&c.stack, &facts)
			}
			got := "wait"
			switch v := Judge(c.stack, facts); {
			case v.End != "":
				got = fmt.Sprintf("%s: %s", v.End, v.Detail)
			case v.Replan != "":
				got = "replan"
			case v.Behind != nil:
				got = "behind " + v.Behind.String()
			case v.Start:
				got = "start"
			}
			equal(t, "verdict", got, c.want)
		})
	}
}

func TestAnEarlierApplyNeedOnlyEndAndAnUpstreamMustEndClean(t *testing.T) {
	s, ledger := queued(), owned()
	s.Waits, ledger.Apply = []Upstream{{Ref: Ref{Run: "this", Index: 1}, Needed: true}}, &Begun{Ref: Ref{Run: "earlier"}}
	ahead := s.Ahead(ledger)
	for status, want := range map[StackStatus][2]bool{
		Applying: {false, false}, AwaitingApproval: {false, false}, Failed: {true, false}, Superseded: {true, false}, Applied: {true, true}, Unchanged: {true, true},
	} {
		equal(t, string(status), [2]bool{ahead[0].Clears(status), ahead[1].Clears(status)}, want)
	}
	s.Kind = Preview
	equal(t, "stacks ahead of a preview", len(s.Ahead(ledger)), 0)
}
