package control_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func waitingFor(s stack.Stack, c flow.Condition) stack.Stack {
	s.WaitFor = []flow.Condition{c}
	return s
}

func awaitWait(rig *pt.Rig, id string, tries int) (wait api.RunWait) {
	rig.Until("app waits", func() bool {
		stacks := rig.Show(id).Stacks
		if len(stacks) == 0 || stacks[0].Wait == nil {
			return false
		}
		wait = *stacks[0].Wait
		return wait.Tries == tries
	})
	rig.Quiet()
	return wait
}

func raise(t *testing.T, rig *pt.Rig, name string) api.Signals {
	t.Helper()
	signals, err := rig.Client(pt.Cy).Signal(t.Context(), api.Signal{Name: name})
	if err != nil {
		t.Fatal(err)
	}
	return signals
}

func TestASignalCountsEarlyOrLateUntilTheStackIsDestroyed(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment+"    approval: {allow_self: true}\n")
	signal := flow.Condition{Signal: "up", Timeout: time.Hour}
	rig.Commit(waitingFor(pt.Stack("app", "v1"), signal))

	preview := rig.Await(rig.Submit(run.Request{Kind: run.Preview}), run.Succeeded).Stacks[0]
	if preview.Status != run.Skipped || preview.Note != "it waits for the signal up" {
		t.Fatalf("the preview is %+v", preview)
	}
	id := rig.Submit(run.Request{})
	awaitWait(rig, id, 0)
	if leases, queue := rig.Slots(); len(leases)+len(queue) > 0 || len(rig.Jobs(id)) != 1 {
		t.Fatalf("the wait holds %v %v, after %v", leases, queue, rig.Jobs(id))
	}
	if woken := fmt.Sprint(raise(t, rig, "other").Woken, raise(t, rig, "up").Woken); woken != "[] [{"+id+" app}]" {
		t.Fatalf("the signals woke %s", woken)
	}
	rig.Approve(id, "app")
	rig.Await(id, run.Succeeded)

	rig.Commit(waitingFor(pt.Stack("app", "v2"), signal))
	rig.Deploy(run.Request{})
	rig.Deploy(run.Request{Destroy: true, Select: run.All})
	id = rig.Submit(run.Request{})
	awaitWait(rig, id, 0)
	rig.Advance(2 * time.Hour)
	rig.Sweep()
	if note := rig.Await(id, run.RunExpired).Stacks[0].Note; note != "the signal up did not come within 1h0m0s" {
		t.Fatal(note)
	}
	rig.CheckIdle()
}

func TestTheStateMachinesOwnTimerEndsAWaitForASignal(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Commit(waitingFor(pt.Stack("app", "v1"), flow.Condition{Signal: "up", Timeout: time.Second}))
	rig.Await(rig.Submit(run.Request{}), run.RunExpired)
	rig.CheckIdle()
}

func TestAProbeIsOneJobATryWithBackoff(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	probe := flow.Condition{Probe: &flow.Script{Name: "ready", Run: "false"}, Interval: time.Minute, Timeout: 10 * time.Minute}
	rig.Commit(waitingFor(pt.Stack("app", "v1"), probe))
	unready := pt.Work(func(j *pt.Job) (job.Result, error) {
		return job.Result{Outcome: job.Unready, Error: j.Description.Work.WaitFor[0].Probe.Run}, nil
	})
	rig.On(job.Plan, "app", unready, unready, unready, unready, unready, unready)

	id := rig.Submit(run.Request{})
	for i, want := range []time.Duration{1, 2, 4, 3} {
		pause := awaitWait(rig, id, i+1).Until.Sub(rig.Now())
		if rig.Sweep(); pause > want*time.Minute || pause < (want-1)*time.Minute || len(rig.Jobs(id)) != i+2 {
			t.Fatalf("try %d is followed by %s, after %v", i+1, pause, rig.Jobs(id))
		}
		rig.Advance(pause)
		rig.TimeOut(id, "app")
	}
	if note := rig.Await(id, run.RunExpired).Stacks[0].Note; note != "the probe ready was not ready within 10m0s (false)" {
		t.Fatal(note)
	}

	probe.Interval = time.Second
	rig.Commit(waitingFor(pt.Stack("app", "v2"), probe))
	if id = rig.Deploy(run.Request{}); strings.Join(rig.Jobs(id), ", ") != "checkout, plan app, plan app, apply app" {
		t.Fatal(rig.Jobs(id))
	}
}

func TestAnUpstreamsExportsFeedItsDependant(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	net, app := pt.Stack("net", "v1"), pt.Stack("app", "v1", "net")
	net.Exports, app.Inputs = []string{"id"}, []flow.Input{{Variable: "vpc", Stack: "net", Output: "id"}}
	rig.Commit(net, app)

	preview := rig.Await(rig.Submit(run.Request{Kind: run.Preview}), run.Succeeded).Stacks[0]
	if preview.Status != run.Skipped || preview.Note != "it waits for the output id of net" {
		t.Fatalf("the preview is %+v", preview)
	}
	if alone := rig.Await(rig.Submit(run.Request{Stacks: []string{"app"}}), run.RunFailed).Stacks[0]; !strings.Contains(alone.Error, "stepform run --stack net") {
		t.Fatal(alone.Error)
	}
	rig.On(job.Apply, "net", pt.Work(func(j *pt.Job) (job.Result, error) {
		result, err := j.Do()
		if result.Exported = true; err != nil {
			return result, err
		}
		return result, j.Upload(job.ObjectExports, []byte(`{"id": {"value": "vpc-1", "sensitive": true}}`))
	}))
	planned := rig.Hold(job.Plan, "app")
	rig.Approve(rig.Submit(run.Request{}), "net")
	if input := planned.Claimed().Description.Work.Inputs["vpc"]; string(input.Value) != `"vpc-1"` || !input.Sensitive {
		t.Fatalf("the dependant got %+v", input)
	}
	preview = rig.Await(rig.Submit(run.Request{Kind: run.Preview, Stacks: []string{"app"}}), run.Succeeded).Stacks[0]
	contains(t, preview.Note, "waits for the sensitive output id of net")
}

func TestASignalCountsOnlyForTheStacksThatItsSenderMayPlan(t *testing.T) {
	t.Parallel()
	people := strings.Replace(pt.Deployment, "cy@example.com}", "cy@example.com, teams: [dev]}", 1)
	rig := pt.New(t, people+"access:\n  - {match: 'dev/**', teams: {dev: planner}}\n  - {match: '**', teams: {sre: approver}}\n")
	rig.Commit(waitingFor(pt.Stack("app", "v1"), flow.Condition{Signal: "up", Timeout: time.Hour}))
	id := rig.Submit(run.Request{})
	awaitWait(rig, id, 0)
	raise(t, rig, "up")
	rig.Quiet()
	equal(t, "after an outsider's signal", rig.Statuses(id), "app:queued")
	ok(rig.Client(pt.Bob).Signal(t.Context(), api.Signal{Name: "up"}))(t)
	rig.AwaitStack(id, "app", run.AwaitingApproval)
}
