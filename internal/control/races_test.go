package control_test

import (
	"encoding/json"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/step"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestAStepThatRunsLateLeavesTheExecutionItsToken(t *testing.T) {
	for _, late := range []step.Request{{Step: step.Approval, Token: "a dead one"}, {Step: step.Settle}} {
		t.Run(string(late.Step), func(t *testing.T) {
			rig, id := waiting(t, oneSlot)
			late.State.Run = id
			ok(rig.Steps.Handle(t.Context(), late))(t)
			rig.Quiet()
			rig.Approve(id, "a")
			rig.CheckIdle()
			ends(t, rig, id, run.Succeeded, "a:applied", "plan a, apply a")
		})
	}
}

func TestAnExecutionThatMissedItsJobIsSentBackForIt(t *testing.T) {
	rig, id := waiting(t, oneSlot)
	outage(rig, func(op pt.Op) bool { return op.Verb == pt.Wake })
	_, _ = rig.Client(pt.Ann).Approve(t.Context(), id, api.Decide{})
	granted := rig.AwaitStack(id, "a", run.Applying)
	rig.Intercept(nil)
	toSettle := ok(json.Marshal(step.State{Run: id, Next: step.ToSettle}))(t)
	equal(t, "error", rig.Steps.Machine.Wake(t.Context(), granted.Token, toSettle), nil)
	ends(t, rig, id, run.Succeeded, "a:applied", "plan a, apply a")
}

func TestTheLastRunLeavesNobodyInTheQueue(t *testing.T) {
	rig := deployed(t, oneSlot, pt.Stack("a", "v1"))
	outage(rig, func(op pt.Op) bool { return op.Changes("slots deployment") })
	id := pushed(rig, pt.Stack("a", "v2"))
	rig.AwaitStack(id, "a", run.Failed)
	rig.Intercept(nil)
	rig.CheckIdle()
}

func TestABaselineWhoseUpstreamHasMovedIsShownAsUnapplied(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Await(pushed(rig, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a")), run.Succeeded)
	id := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v1", "a"))
	rig.Approve(id, "a")
	rig.AwaitStack(id, "b", run.AwaitingApproval)
	ok(rig.Client(pt.Ann).Reject(t.Context(), id, api.Decide{}))(t)
	rig.Await(id, run.RunRejected)
	equal(t, "standings", standings(t, rig), "a:applied b:unapplied")
}

func TestDependantsArePlannedAgainWhenAFailedApplyIsReverted(t *testing.T) {
	rig := deployed(t, pt.Deployment, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"))
	rig.On(job.Apply, "a", pt.Fail("after its outputs had changed"))
	failed := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v1", "a"))
	rig.Approve(failed, "a")
	rig.Await(failed, run.RunFailed)
	rig.Commit(pt.Stack("a", "v2"), pt.Stack("b", "v2", "a"))
	rig.Deploy(push)

	rig.Commit(pt.Stack("a", "v1"), pt.Stack("b", "v2", "a"))
	ends(t, rig, rig.Deploy(push), run.Succeeded, "a:applied b:unchanged", "plan a, apply a, plan b")
	equal(t, "standings", standings(t, rig), "a:applied b:applied")
}

func TestAnApprovalOfAStalePlanStaysInTheAuditTrail(t *testing.T) {
	rig := deployed(t, pt.Deployment, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"))
	id := pushed(rig, pt.Stack("a", "v1"), pt.Stack("b", "v2", "a"))
	rig.Await(id, run.Waiting)
	rig.Commit(pt.Stack("a", "v2"), pt.Stack("b", "v2", "a"))
	rig.Deploy(run.Request{Stacks: []string{"a"}})
	ok(rig.Client(pt.Bob).Approve(t.Context(), id, api.Decide{}))(t)
	rig.Quiet()
	equal(t, "jobs", jobsOf(rig, id), "plan b, plan b")
	events := ok(audit.List(t.Context(), rig.DB.Records, access.Actor{Admin: true}, "", 0))(t)
	equal(t, "recorded", slices.ContainsFunc(events, func(e audit.Event) bool { return e.Actor == pt.Bob && e.Action == "approve" }), true)
}

func TestADestroyTakesAnOutputThatAKeptStateHasSinceDropped(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	a, b := pt.Kept("a", "v1"), pt.Stack("b", "v1", "a")
	a.Exports, b.Inputs = []string{"url"}, []flow.Input{{Variable: "url", Stack: "a", Output: "url"}}
	rig.On(job.Apply, "a", pt.Work(func(j *pt.Job) (job.Result, error) {
		result, err := j.Do()
		if result.Exported = true; err == nil {
			err = j.Upload(job.ObjectExports, []byte(`{"url": {"value": "former"}}`))
		}
		return result, err
	}))
	rig.Commit(a, b)
	s := rig.AwaitStack(rig.Deploy(run.Request{Stacks: []string{"a"}}), "a", run.Applied)

	// The state that the rig writes has no such output.
	s.Source.Spec = b
	_, missing, _ := (state.Store{DB: rig.DB}).Inputs(t.Context(), s, false)
	contains(t, missing, "no such output")
	s.Destroy = true
	inputs, _, err := (state.Store{DB: rig.DB}).Inputs(t.Context(), s, false)
	equal(t, "error", err, nil)
	equal(t, "the input", string(inputs["url"].Value), `"former"`)
}

func TestASelectThatIsOvertakenByItsRepeatSelectsOnce(t *testing.T) {
	rig := deployed(t, pt.Deployment, pt.Stack("a", "v1"))
	held := rig.Hold(job.Checkout, "")
	id := pushed(rig, pt.Stack("a", "v2"))
	checkout := held.Claimed()

	var overtaken atomic.Bool
	rig.Intercept(func(op pt.Op, do func() error) error {
		if op.Changes("repositories ") && overtaken.CompareAndSwap(false, true) {
			_, err := rig.Steps.Handle(t.Context(), step.Request{Step: step.Select, State: step.State{Run: id, Job: checkout.ID}})
			equal(t, "the repeat's error", err, nil)
		}
		return do()
	})
	checkout.Release(pt.Succeed)
	rig.AwaitStack(id, "a", run.AwaitingApproval)
	equal(t, "overtaken", overtaken.Load(), true)
	equal(t, "order", ok(rig.DB.Repository(t.Context(), "infra"))(t).Order, 2)
}
