package control_test

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/asl"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestOnlyJobsThatDidNothingLastingAreStartedAgain(t *testing.T) {
	thrice := []pt.Script{pt.Vanish, pt.Exit, pt.Vanish}
	for name, c := range map[string]struct {
		kind    job.Kind
		stack   string
		scripts []pt.Script
		status  run.Status
		jobs    string
	}{
		"a checkout":            {job.Checkout, "", thrice[:2], run.Succeeded, "checkout, checkout, checkout, plan a, apply a"},
		"a checkout, too often": {job.Checkout, "", thrice, run.RunFailed, "checkout, checkout, checkout"},
		"a plan":                {job.Plan, "a", thrice[:2], run.Succeeded, "checkout, plan a, plan a, plan a, apply a"},
		"a plan, too often":     {job.Plan, "a", thrice, run.RunFailed, "checkout, plan a, plan a, plan a"},
		"an unclaimed apply":    {job.Apply, "a", []pt.Script{pt.Exit}, run.Succeeded, "checkout, plan a, apply a, apply a"},
		"a claimed apply":       {job.Apply, "a", []pt.Script{pt.Vanish}, run.RunFailed, "checkout, plan a, apply a"},
	} {
		t.Run(name, func(t *testing.T) {
			rig := deployed(t, unguarded, pt.Stack("a", "v1"))
			rig.On(c.kind, c.stack, c.scripts...)
			id := pushed(rig, pt.Stack("a", "v2"))
			rig.Await(id, c.status)
			equal(t, "jobs", strings.Join(rig.Jobs(id), ", "), c.jobs)
			rig.CheckIdle()
		})
	}
}

func TestABuildsExitIsNotItsResult(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	rig.On(job.Apply, "a", func(j *pt.Job) error { return errors.Join(pt.Succeed(j), errors.New("exit status 137")) })
	ends(t, rig, pushed(rig, pt.Stack("a", "v2")), run.Succeeded, "a:applied", "plan a, apply a")
}

func TestABuildsFailureIsWordedWithoutItsEnvironment(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	rig.Otherwise(func(j *pt.Job) error {
		return &asl.Error{Name: "States.TaskFailed", Cause: `{"Build": {"BuildStatus": "FAULT",
			"Environment": {"EnvironmentVariables": [{"Name": "STEPFORM_JOB", "Value": "` + j.ID + `"}]},
			"Phases": [{"Contexts": [{"Message": "no image for ` + j.ID + `"}]}]}}`}
	})
	equal(t, "error", rig.Await(rig.Submit(push), run.RunFailed).Error, "the checkout did not finish: FAULT no image for (job)")
}

func TestASilentRunnerLosesItsSlotAndLeavesItsLockToAnAdmin(t *testing.T) {
	rig := deployed(t, oneSlot, pt.Kept("a", "v1"))
	held := rig.Hold(job.Apply, "a")
	id := pushed(rig, pt.Kept("a", "v2"))
	rig.Approve(id, "a")
	apply := held.Claimed()
	ok(apply.Lock())(t)
	next := rig.Submit(preview("a"))
	admin, state := rig.Client(pt.Admin), api.StateRef{Stack: "a"}

	for range 3 {
		rig.Advance(job.Lease - time.Minute)
		rig.Sweep()
		equal(t, "a runner that beats is told to stop", ok(apply.Beat(""))(t), false)
	}
	_, err := admin.UnlockState(t.Context(), api.StateUnlock{StateRef: state})
	refused(t, err, http.StatusConflict, "still applying")

	rig.Advance(job.Lease)
	rig.Sweep()
	contains(t, rig.AwaitStack(id, "a", run.Failed).Detail, "lock id lock-"+id)
	rig.Await(next, run.Succeeded)
	equal(t, "a runner given up for lost is told to stop", ok(apply.Beat(""))(t), true)
	equal(t, "its last write of the state", apply.WriteState("lineage-a", 2), nil)
	apply.Release(pt.Exit)
	ends(t, rig, id, run.RunFailed, "a:failed", "plan a, apply a")

	_, err = admin.PushState(t.Context(), state, pt.State("lineage-a", 3), true)
	refused(t, err, http.StatusConflict, "still locked")
	_, err = admin.UnlockState(t.Context(), api.StateUnlock{StateRef: state, ID: "another"})
	refused(t, err, http.StatusConflict, "has the id lock-"+id)
	equal(t, "the lock's run", ok(admin.UnlockState(t.Context(), api.StateUnlock{StateRef: state}))(t).Lock.Run, id)
	event := ok(admin.Audit(t.Context(), "", 1))(t).Events[0]
	equal(t, "the last event", event.Actor+" "+event.Action, pt.Admin+" state-unlock")
	rig.Deploy(run.Request{})
	rig.CheckIdle()
}

func TestTheSweepLeavesJobsThatMayStillLive(t *testing.T) {
	for name, supervised := range map[string]bool{"queued on its platform": false, "on a laptop that slept": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rig := pt.New(t, pt.Deployment)
			rig.Access.Embedded = supervised
			rig.Commit(pt.Stack("a", "v1"))
			held := rig.Hold(job.Preview, "a")
			id := rig.Submit(preview("a"))
			j := held.Started()
			if supervised {
				held.Claimed()
			}
			rig.Advance(2 * time.Hour)
			rig.Sweep()
			j.Release(pt.Succeed)
			ends(t, rig, id, run.Succeeded, "a:planned", "preview a")
		})
	}
}

func TestAnAbortedExecutionIsSettled(t *testing.T) {
	for name, settle := range map[string]func(*testing.T, *pt.Rig, string){
		"by its event": func(t *testing.T, rig *pt.Rig, id string) {
			equal(t, "error", rig.Steps.Ended(t.Context(), id), nil)
		},
		"by the sweep": func(_ *testing.T, rig *pt.Rig, _ string) { rig.Sweep() },
		"by resume":    func(t *testing.T, rig *pt.Rig, id string) { ok(rig.Client(pt.Cy).Resume(t.Context(), id))(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rig := pt.New(t, pt.Deployment)
			rig.Commit(pt.Stack("applying", "v1"), pt.Stack("behind", "v1", "waiting"), pt.Stack("starting", "v1"), pt.Stack("waiting", "v1"))
			applying, starting := rig.Hold(job.Apply, "applying"), rig.Hold(job.Plan, "starting")
			id := rig.Submit(run.Request{})
			rig.Approve(id, "applying")
			apply, late := applying.Claimed(), starting.Started()
			rig.Quiet()
			rig.Abort(id)
			settle(t, rig, id)
			equal(t, "stacks", rig.Statuses(id), "applying:applying behind:failed starting:failed waiting:failed")
			equal(t, "a late claim", pt.Status(late.Claim()), http.StatusGone)

			next := rig.Submit(run.Request{Stacks: []string{"applying"}})
			rig.Quiet()
			equal(t, "jobs beside the live apply", jobsOf(rig, next), "")
			apply.Release(pt.Succeed)
			settle(t, rig, id)
			contains(t, rig.Await(id, run.RunFailed).Stacks[0].Error, "some changes may have been made")
			rig.Approve(next, "applying")
			rig.CheckIdle()
		})
	}
}

func TestAnAbortDuringSelectLosesNoLaterChange(t *testing.T) {
	for name, before := range map[string]string{"its selection is stored": "repositories ", "its stacks are written": "run/", "its ledgers are": "ledger/"} {
		t.Run(name, func(t *testing.T) {
			rig := deployed(t, unguarded, pt.Stack("a", "v1"), pt.Stack("b", "v1"))
			selecting, cleaned := make(chan struct{}), make(chan struct{})
			var caught atomic.Bool
			rig.Intercept(func(op pt.Op, do func() error) error {
				if op.Changes(before) && !caught.Swap(true) {
					close(selecting)
					<-cleaned
				}
				return do()
			})
			aborted := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v1"))
			<-selecting
			rig.Abort(aborted)
			equal(t, "error", rig.Steps.Ended(t.Context(), aborted), nil)
			close(cleaned)
			rig.Await(aborted, run.RunFailed)

			ends(t, rig, pushed(rig, pt.Stack("a", "v3"), pt.Stack("b", "v1")), run.Succeeded, "a:applied", "plan a, apply a")
			rig.CheckIdle()
		})
	}
}

func TestTheSweepStartsARunWhoseExecutionDidNot(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	outage(rig, func(op pt.Op) bool { return op.Verb == pt.Start })
	id := pushed(rig, pt.Stack("a", "v2"))
	rig.Sweep()
	ends(t, rig, id, run.Succeeded, "a:applied", "plan a, apply a")
}

func TestARunThatCouldNotBeWrittenLeavesNothing(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	outage(rig, func(op pt.Op) bool { return op.Changes("runs ") })
	_, err := rig.Client(pt.Ann).Start(t.Context(), api.RunRequest(push))
	refused(t, err, http.StatusInternalServerError, "its log says why")
	equal(t, "events", len(ok(audit.List(t.Context(), rig.DB.Records, access.Itself, "", 0))(t)), 0)
	rig.CheckIdle()
}

func TestTheSweepMakesUpForALostWakeUp(t *testing.T) {
	rig, id := waiting(t, pt.Deployment)
	failed := outage(rig, func(op pt.Op) bool { return op.Verb == pt.Wake })
	_, _ = rig.Client(pt.Ann).Approve(t.Context(), id, api.Decide{})
	equal(t, "wake-ups lost", failed.Load(), 1)
	rig.Intercept(nil)
	rig.Sweep()
	ends(t, rig, id, run.Succeeded, "a:applied", "plan a, apply a")
	rig.CheckIdle()
}

func TestASweepOfAWaitingRunWritesNothing(t *testing.T) {
	rig := deployed(t, pt.Deployment, pt.Stack("a", "v1"), pt.Stack("b", "v1"))
	id := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v2"))
	rig.Await(id, run.Waiting)
	ok(rig.Client(pt.Ann).Reject(t.Context(), id, planOf("a", "")))(t)
	rig.Quiet()
	writes := outage(rig, pt.Op.Writes)
	equal(t, "error", rig.Steps.Sweep(t.Context()), nil)
	equal(t, "writes and wake-ups", writes.Load(), 0)
}

func TestAStepThatFailsPastItsRetriesLeavesNothingHanging(t *testing.T) {
	for _, name := range []step.Name{step.Begin, step.Select, step.Turn, step.Review, step.Approval, step.Settle, step.Finish} {
		t.Run(string(name), func(t *testing.T) {
			rig := deployed(t, unguarded+"max_jobs: 1\n", pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"))
			failed := outage(rig, isStep(string(name)))
			id := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v2", "a"))
			rig.Until("the retries are used up", func() bool { return failed.Load() > 2*pt.Retries+2 || rig.IsQuiet() })
			rig.Intercept(nil)
			for range 3 {
				rig.Quiet()
				rig.Advance(time.Hour)
				rig.Sweep()
			}
			rig.CheckIdle()
			if status := rig.Show(id).Status; status != run.RunFailed && rig.World("b") != "v2" {
				t.Errorf("the run ended as %s with its work undone", status)
			}
			rig.Deploy(run.Request{})
			equal(t, "the world", rig.World("a")+rig.World("b"), "v2v2")
		})
	}
}

func TestEveryStepBearsBeingCalledTwice(t *testing.T) {
	rig := deployed(t, oneSlot, pt.Kept("a", "v1"), pt.Kept("b", "v1", "a"))
	rig.Intercept(func(op pt.Op, do func() error) error {
		if op.Verb == pt.Step {
			_ = do()
		}
		return do()
	})
	rig.Commit(pt.Kept("a", "v2"), pt.Kept("b", "v2", "a"))
	ends(t, rig, rig.Deploy(push), run.Succeeded, "a:applied b:applied", "plan a, apply a, plan b, apply b")
	rig.CheckIdle()
}

func TestHandleRefusesWhatItCannotUnderstand(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	for want, request := range map[string]step.Request{
		"newer Stepform": {Step: step.Begin, State: step.State{Format: step.Format + 1}},
		"unknown step":   {Step: "dance"},
		"no task token":  {Step: step.Turn},
		"no run":         {Step: step.Begin, State: step.State{Run: "by-hand"}},
	} {
		if _, err := rig.Steps.Handle(t.Context(), request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	equal(t, "the end of an execution that is no run", rig.Steps.Ended(t.Context(), "by-hand"), nil)
	_, known := access.ActorFor(rig.Access.Config, "stranger@example.com")
	equal(t, "a stranger is known", known, false)
}

func TestAStackTooLargeForItsRecordBlocksNoLaterDeploy(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	huge := pt.Stack("huge", "v1")
	huge.BackendConfig = map[string]string{"key": strings.Repeat("x", store.MaxRecord)}
	id := pushed(rig, pt.Stack("a", "v1"), huge)
	rig.Until("the run ends", func() bool {
		if strings.Count(rig.Log(), `"state":"Finish"`) > 2*pt.Retries {
			t.Fatalf("Finish can never succeed\n%.1000s", rig.Describe())
		}
		return rig.Show(id).Status == run.RunFailed
	})
	rig.Await(pushed(rig, pt.Stack("a", "v2")), run.Succeeded)
}
