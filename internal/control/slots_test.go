package control_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func many(n int, version string) []stack.Stack {
	stacks := make([]stack.Stack, n)
	for i := range stacks {
		stacks[i] = pt.Stack(fmt.Sprintf("s%04d", i), version)
	}
	return stacks
}

func preview(name string) run.Request { return run.Request{Kind: run.Preview, Stacks: []string{name}} }

func TestOneSlotGoesToAppliesFirstAndThenToOlderRuns(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, oneSlot)
	rig.Commit(pt.Stack("a", "v1"), pt.Stack("b", "v1"), pt.Stack("c", "v1"), pt.Stack("d", "v1"))
	deploy := rig.Submit(run.Request{Stacks: []string{"a"}})
	rig.Await(deploy, run.Waiting)
	held := rig.Hold(job.Preview, "b")
	rig.Submit(preview("b"))
	busy := held.Claimed()
	for _, name := range []string{"d", "c"} {
		rig.Submit(preview(name))
		rig.Quiet()
	}
	rig.Approve(deploy, "a")
	rig.Quiet()
	equal(t, "jobs while the slot is taken", jobsOf(rig, ""), "plan a, preview b")

	busy.Release(pt.Succeed)
	rig.CheckIdle()
	equal(t, "jobs", jobsOf(rig, ""), "plan a, preview b, apply a, preview d, preview c")
}

func TestJobsNeverOutnumberTheSlots(t *testing.T) {
	for name, request := range map[string]run.Request{"max_jobs": {}, "--jobs": {Dir: "/home/infra", Jobs: 2}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rig := pt.New(t, pt.Deployment+"max_jobs: 2\n")
			var running atomic.Int64
			rig.Otherwise(func(j *pt.Job) error {
				defer running.Add(-1)
				if n := running.Add(1); n > 2 {
					t.Errorf("%d jobs run at once", n)
				}
				return pt.Succeed(j)
			})
			rig.Commit(many(12, "v1")...)
			equal(t, "jobs", len(rig.Jobs(rig.Deploy(request))), 25)
			rig.CheckIdle()
		})
	}
}

func TestWaitingHoldsNoSlotAndPreviewsWaitForNoDeploy(t *testing.T) {
	rig := deployed(t, oneSlot, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"))
	deploy := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v2", "a"))
	rig.Await(deploy, run.Waiting)
	rig.Quiet()
	leases, queue := rig.Slots()
	equal(t, "leases and tickets", len(leases)+len(queue), 0)

	rig.Branch("feature", pt.Stack("a", "v3"), pt.Stack("b", "v3", "a"))
	id := rig.Submit(run.Request{Kind: run.Preview, Commit: "feature", Base: "main"})
	rig.Await(id, run.Succeeded)
	equal(t, "the preview", rig.Statuses(id), "a:planned b:planned")
	equal(t, "the deploy", rig.Statuses(deploy), "a:awaiting_approval b:queued")
}

func TestAPreviewRunsDuringAnApplyOfItsStack(t *testing.T) {
	rig, deploy := waiting(t, pt.Deployment)
	held := rig.Hold(job.Apply, "a")
	rig.Approve(deploy, "a")
	held.Claimed()
	ends(t, rig, rig.Submit(preview("a")), run.Succeeded, "a:planned", "preview a")
}

func TestAStackThatLeavesTheQueueTakesNoSlot(t *testing.T) {
	for name, c := range map[string]struct {
		leave  func(*testing.T, *pt.Rig, string)
		status run.Status
		jobs   string
	}{
		"canceled": {func(t *testing.T, rig *pt.Rig, id string) {
			ok(rig.Client(pt.Ann).Cancel(t.Context(), id, api.Cancel{}))(t)
		}, run.RunCanceled, "plan a"},
		"superseded": {func(_ *testing.T, rig *pt.Rig, _ string) { pushed(rig, pt.Stack("a", "v1")) }, run.RunSuperseded, "plan a"},
		"aborted": {func(_ *testing.T, rig *pt.Rig, id string) {
			rig.Abort(id)
			rig.Sweep()
		}, run.RunFailed, "plan a"},
		"and comes back after a day": {func(_ *testing.T, rig *pt.Rig, id string) { rig.TimeOut(id, "a") }, run.Succeeded, "plan a, apply a"},
	} {
		t.Run(name, func(t *testing.T) {
			rig, id := waiting(t, oneSlot)
			held := rig.Hold(job.Preview, "a")
			rig.Submit(preview("a"))
			busy := held.Claimed()
			rig.Approve(id, "a")
			rig.Quiet()
			c.leave(t, rig, id)
			rig.Quiet()
			busy.Release(pt.Succeed)
			rig.Await(id, c.status)
			equal(t, "jobs", jobsOf(rig, id), c.jobs)
			rig.CheckIdle()
		})
	}
}

// BenchmarkDeploy takes stacks through plan and apply. The control plane is
// linear if the figures for each stack do not grow with their number.
func BenchmarkDeploy(b *testing.B) {
	for _, shape := range []string{"flat", "fan", "chain"} {
		for _, n := range []int{100, 1000} {
			b.Run(fmt.Sprintf("%s/%d", shape, n), func(b *testing.B) {
				stacks := many(n, "v1")
				for i := 1; i < n && shape != "flat"; i++ {
					stacks[i].After = []string{stacks[map[string]int{"fan": 0, "chain": i - 1}[shape]].Name}
				}
				var reads, writes atomic.Int64
				for b.Loop() {
					rig := pt.New(b, "")
					ended := make(chan struct{})
					var rows atomic.Int64
					rig.Intercept(func(op pt.Op, do func() error) error {
						if !op.Writes() {
							reads.Add(1)
						} else if op.Verb != pt.Step {
							writes.Add(1)
						}
						if op.Changes("open ") {
							rows.Store(rig.Rows())
							defer close(ended)
						}
						return do()
					})
					rig.Commit(stacks...)
					id := rig.Submit(run.Request{Dir: "/home/infra", Yes: true, Jobs: 10})
					<-ended
					reads.Add(rows.Load())
					rig.Await(id, run.Succeeded)
				}
				each := float64(b.N * n)
				b.ReportMetric(float64(b.Elapsed().Milliseconds())/each, "ms/stack")
				b.ReportMetric(float64(reads.Load())/each, "reads/stack")
				b.ReportMetric(float64(writes.Load())/each, "writes/stack")
			})
		}
	}
}
