package pipeline_test

import (
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/pipeline"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestAStepThatRunsLateLeavesTheExecutionItsToken(t *testing.T) {
	for _, late := range []step.Request{{Step: step.Approval, Token: "a dead one"}, {Step: step.Settle}} {
		t.Run(string(late.Step), func(t *testing.T) {
			rig, id := waiting(t, oneSlot)
			late.State.Run = id
			ok(rig.Pipeline.Handle(t.Context(), late))(t)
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
	equal(t, "error", rig.Pipeline.Machine.Wake(t.Context(), granted.Token, toSettle), nil)
	ends(t, rig, id, run.Succeeded, "a:applied", "plan a, apply a")
}

func TestTheLastRunLeavesNoTicketInTheQueue(t *testing.T) {
	rig := deployed(t, oneSlot, pt.Stack("a", "v1"))
	outage(rig, func(op pt.Op) bool { return op.Verb == pt.Put && op.Key == "slots deployment" })
	id := pushed(rig, pt.Stack("a", "v2"))
	rig.AwaitStack(id, "a", run.Failed)
	rig.Intercept(nil)
	rig.CheckIdle()
}

func TestTheSweepFreesALeaseThatOutlivedEveryRun(t *testing.T) {
	rig := deployed(t, oneSlot, pt.Stack("a", "v1"))
	late := run.Ticket{Ref: run.Ref{Run: rig.Deploy(run.Request{Select: run.All})}, Attempt: 1}
	rig.CheckIdle()
	ok(store.Update(t.Context(), rig.Pipeline.Records, store.Key{Partition: "slots", Sort: "deployment"}, func(slots *run.Slots) error {
		slots.Take(late, 1)
		return nil
	}))(t)
	rig.Sweep()
	rig.CheckIdle()
}

// A late repeat of a step that gave the line up would take it from the run's next checkout.
func TestAnOutdatedCheckoutNeverHoldsTheLine(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	held := rig.Hold(job.Checkout, "")
	slow := pushed(rig, pt.Stack("a", "v2"))
	checkout := held.Claimed()
	rig.Await(pushed(rig, pt.Stack("a", "v3")), run.Succeeded)

	var taken atomic.Int32
	rig.Intercept(func(op pt.Op, do func() error) error {
		if op.Verb == pt.Put && strings.HasPrefix(op.Key, "lines ") && strings.Contains(string(op.Value), slow) {
			taken.Add(1)
		}
		return do()
	})
	checkout.Release(pt.Succeed)
	rig.Await(slow, run.Succeeded)
	equal(t, "jobs", strings.Join(rig.Jobs(slow), ","), "checkout,checkout")
	equal(t, "times that it took the line", taken.Load(), 1)
}

func TestASelectThatIsOvertakenByItsRepeatLeavesTheLineFree(t *testing.T) {
	rig := deployed(t, pt.Deployment, pt.Stack("a", "v1"))
	held := rig.Hold(job.Checkout, "")
	id := pushed(rig, pt.Stack("a", "v2"))
	checkout := held.Claimed()

	var overtaken atomic.Bool
	rig.Intercept(func(op pt.Op, do func() error) error {
		if !strings.HasPrefix(op.Key, "lines ") {
			return do()
		}
		if op.Verb == pt.Get && overtaken.CompareAndSwap(false, true) {
			_, err := rig.Pipeline.Handle(t.Context(), step.Request{Step: step.Select, State: step.State{Run: id, Job: checkout.ID}})
			equal(t, "the repeat's error", err, nil)
			rig.Intercept(func(op pt.Op, do func() error) error {
				if op.Verb == pt.Put && strings.HasPrefix(op.Key, "lines ") {
					t.Errorf("the line is taken again: %s", op.Value)
				}
				return do()
			})
		}
		return do()
	})
	checkout.Release(pt.Succeed)
	rig.AwaitStack(id, "a", run.AwaitingApproval)
	equal(t, "overtaken", overtaken.Load(), true)
}

func TestALeaseThatIsGivenBackLateIsNotThatOfARunningJob(t *testing.T) {
	rig, id := waiting(t, oneSlot)
	apply := rig.Hold(job.Apply, "a")
	ok(store.Update(t.Context(), rig.Pipeline.Records, store.Key{Partition: "slots", Sort: "deployment"}, func(slots *run.Slots) error {
		slots.Take(run.Ticket{Ref: run.Ref{Run: id}, Attempt: 2, Apply: true}, 1)
		return nil
	}))(t)
	// The stack becomes ready just after its lease was found to be of no use.
	rig.Intercept(func(op pt.Op, do func() error) error {
		if op.Verb == pt.Put && op.Key == "slots deployment" {
			rig.Intercept(nil)
			rig.Approve(id, "a")
			rig.Quiet()
		}
		return do()
	})
	equal(t, "error", rig.Pipeline.Sweep(t.Context()), nil)
	j := apply.Claimed()
	leases, _ := rig.Slots()
	equal(t, "leases", len(leases), 1)
	j.Release(pt.Succeed)
	ends(t, rig, id, run.Succeeded, "a:applied", "plan a, apply a")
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
	outage(rig, func(op pt.Op) bool { return strings.HasPrefix(op.Key, "audit ") })
	_, _ = rig.Client(pt.Bob).Approve(t.Context(), id, api.Decide{})
	rig.Intercept(nil)
	rig.Sweep()
	rig.Quiet()
	equal(t, "jobs", jobsOf(rig, id), "plan b, plan b")
	events := ok(rig.Pipeline.Audit(t.Context(), pipeline.Actor{Admin: true}, "", 0))(t)
	equal(t, "recorded", slices.ContainsFunc(events, func(e run.Event) bool { return e.Actor == pt.Bob && e.Action == "approve" }), true)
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
	_, missing, _ := rig.Pipeline.Inputs(t.Context(), s)
	contains(t, missing, "no such output")
	s.Destroy = true
	inputs, _, err := rig.Pipeline.Inputs(t.Context(), s)
	equal(t, "error", err, nil)
	equal(t, "the input", string(inputs["url"].Value), `"former"`)
}
