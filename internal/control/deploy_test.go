package control_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestConnectingStartsNothingAndAPushTakesWhatChanged(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	ends(t, rig, pushed(rig, pt.Stack("a", "v1"), pt.Stack("b", "v1")), run.Succeeded, "", "")
	equal(t, "standings", standings(t, rig), "a:unverified b:unverified")

	id := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v1"))
	rig.Approve(id, "a")
	ends(t, rig, id, run.Succeeded, "a:applied", "plan a, apply a")
	equal(t, "standings", standings(t, rig), "a:applied b:unverified")
	ends(t, rig, rig.Submit(push), run.Succeeded, "", "")
	rig.CheckIdle()
}

func TestADependantPlansOnlyWhenItsUpstreamsOutputsMove(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"), pt.Stack("c", "v1", "b"))
	id := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v1", "a"), pt.Stack("c", "v1", "b"))
	ends(t, rig, id, run.Succeeded, "a:applied b:unchanged c:unchanged", "plan a, apply a, plan b")

	// An upstream whose plan has no changes lets its dependant go ahead.
	rig.SetWorld("a", "v3")
	id = pushed(rig, pt.Stack("a", "v3"), pt.Stack("b", "v1", "a"), pt.Stack("c", "v2", "b"))
	ends(t, rig, id, run.Succeeded, "a:unchanged b:unchanged c:applied", "plan a, plan b, plan c, apply c")
	rig.CheckIdle()
}

func TestOneFailedStackStopsOnlyItsDependants(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Base+"rules:\n  - match: '?'\n")
	broken := pt.Stack("d", "v1")
	broken.Error = "main.tf:3: unclosed block"
	rig.Commit(pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"), pt.Stack("c", "v1"), broken, pt.Stack("unruled", "v1"))
	rig.On(job.Plan, "a", pt.Fail("no such provider"))
	id := rig.Submit(run.Request{})
	rig.Approve(id, "c")
	shown := rig.Await(id, run.RunFailed)
	equal(t, "stacks", rig.Statuses(id), "a:failed b:skipped c:applied d:failed unruled:blocked")
	equal(t, "a's error", shown.Stacks[0].Error, "no such provider")
	contains(t, shown.Stacks[1].Note, "a comes first")
	contains(t, shown.Stacks[4].Error, "no rule")
	equal(t, "standings", standings(t, rig), "a:unapplied b:unapplied c:applied d:unapplied unruled:unapplied")
	ends(t, rig, rig.Submit(push), run.Succeeded, "", "")
	rig.CheckIdle()
}

func TestARejectedDependantStaysVisibleAsUnapplied(t *testing.T) {
	rig := deployed(t, pt.Deployment, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"))
	rig.SetWorld("b", "made from the outputs of v1")
	id := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v1", "a"))
	rig.Approve(id, "a")
	rig.AwaitStack(id, "b", run.AwaitingApproval)
	ok(rig.Client(pt.Ann).Reject(t.Context(), id, api.Decide{}))(t)
	rig.Await(id, run.RunRejected)
	equal(t, "standings", standings(t, rig), "a:applied b:unapplied")
}

func TestANewerCommitSupersedesAtEveryStageBeforeTheApply(t *testing.T) {
	// Each stage takes the older run that far, and returns the job that it is in.
	for name, stage := range map[string]struct {
		held  job.Kind
		reach func(*pt.Rig, string, *pt.Held) *pt.Job
		jobs  string
	}{
		"plan starting": {job.Plan, func(_ *pt.Rig, _ string, h *pt.Held) *pt.Job { return h.Started() }, "plan a"},
		"planning":      {job.Plan, func(_ *pt.Rig, _ string, h *pt.Held) *pt.Job { return h.Claimed() }, "plan a"},
		"plan reported": {job.Plan, func(_ *pt.Rig, _ string, h *pt.Held) *pt.Job {
			j := h.Claimed()
			_ = pt.Succeed(j)
			return j
		}, "plan a"},
		"awaiting approval": {job.Drift, func(rig *pt.Rig, id string, _ *pt.Held) *pt.Job {
			rig.Await(id, run.Waiting)
			return nil
		}, "plan a"},
		"apply starting": {job.Apply, func(rig *pt.Rig, id string, h *pt.Held) *pt.Job {
			rig.Approve(id, "a")
			return h.Started()
		}, "plan a, apply a"},
	} {
		t.Run(name, func(t *testing.T) {
			rig := deployed(t, pt.Deployment, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"))
			held := rig.Hold(stage.held, "a")
			older := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v2", "a"))
			j := stage.reach(rig, older, held)
			newer := pushed(rig, pt.Stack("a", "v3"), pt.Stack("b", "v2", "a"))
			rig.Await(newer, run.Waiting)
			if j != nil {
				j.Release(pt.Succeed)
			}
			shown := ends(t, rig, older, run.RunSuperseded, "a:superseded b:superseded", stage.jobs)
			contains(t, shown.Stacks[0].Note, newer)
			equal(t, "the world", rig.World("a"), "v1")

			rig.Approve(newer, "a", "b")
			rig.Await(newer, run.Succeeded)
			equal(t, "the world", rig.World("a")+rig.World("b"), "v3v2")
			rig.CheckIdle()
		})
	}
}

func TestANewerCommitLeavesOtherStacksWaiting(t *testing.T) {
	rig := deployed(t, pt.Deployment, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"))
	older := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v1", "a"))
	rig.Await(older, run.Waiting)
	newer := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v2", "a"))
	equal(t, "b's note", rig.Await(newer, run.Waiting).Stacks[0].Note, "waits for a of run "+older)

	rig.Approve(older, "a")
	rig.Approve(newer, "b")
	ends(t, rig, older, run.RunSuperseded, "a:applied b:superseded", "plan a, apply a")
	ends(t, rig, newer, run.Succeeded, "b:applied", "plan b, apply b")
	rig.CheckIdle()
}

func TestANewerCommitWaitsForAnApplyInFlight(t *testing.T) {
	for name, c := range map[string]struct {
		script pt.Script
		status run.Status
	}{
		"that succeeds": {pt.Succeed, run.Succeeded},
		"that fails":    {pt.Fail("denied"), run.RunFailed},
		"that is stale": {pt.Stale, run.RunSuperseded},
		"that is lost":  {pt.Vanish, run.RunFailed},
	} {
		t.Run(name, func(t *testing.T) {
			rig, older := waiting(t, pt.Deployment)
			held := rig.Hold(job.Apply, "a")
			rig.Approve(older, "a")
			apply := held.Claimed()
			between := pushed(rig, pt.Stack("a", "v3"))
			rig.AwaitStack(between, "a", run.Queued)
			newest := pushed(rig, pt.Stack("a", "v4"))
			ends(t, rig, between, run.RunSuperseded, "a:superseded", "")
			rig.Quiet()
			equal(t, "jobs during the apply", jobsOf(rig, newest), "")
			equal(t, "the apply is told to stop", ok(apply.Beat(""))(t), false)

			apply.Release(c.script)
			rig.Await(older, c.status)
			rig.Approve(newest, "a")
			ends(t, rig, newest, run.Succeeded, "a:applied", "plan a, apply a")
			equal(t, "the world", rig.World("a"), "v4")
			rig.CheckIdle()
		})
	}
}

func TestARevertEndsThePlanThatItReverts(t *testing.T) {
	rig, older := waiting(t, pt.Deployment)
	ends(t, rig, pushed(rig, pt.Stack("a", "v1")), run.Succeeded, "a:unchanged", "")
	_, err := rig.Client(pt.Ann).Approve(t.Context(), older, api.Decide{Plans: []api.RunPlanRef{{Stack: "a"}}})
	refused(t, err, http.StatusConflict, "superseded")
	ends(t, rig, older, run.RunSuperseded, "a:superseded", "plan a")
	equal(t, "standings", standings(t, rig), "a:applied")
}

func TestARevertOfAHalfFailedApplyIsPlannedAndGoesToAPerson(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	rig.On(job.Apply, "a", pt.Fail("no quota"))
	ends(t, rig, pushed(rig, pt.Stack("a", "v2")), run.RunFailed, "a:failed", "plan a, apply a")

	revert := pushed(rig, pt.Stack("a", "v1"))
	contains(t, cautions(rig.AwaitStack(revert, "a", run.AwaitingApproval)), "did not finish")
	rig.Approve(revert, "a")
	rig.Await(revert, run.Succeeded)
	equal(t, "the world", rig.World("a"), "v1")
	ends(t, rig, pushed(rig, pt.Stack("a", "v3")), run.Succeeded, "a:applied", "plan a, apply a")
}

func TestALateCheckoutNeverRollsBack(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	held := rig.Hold(job.Checkout, "")
	slow := pushed(rig, pt.Stack("a", "v2"))
	checkout := held.Claimed()
	head := rig.Await(pushed(rig, pt.Stack("a", "v3")), run.Succeeded).Commit

	checkout.Release(pt.Succeed)
	equal(t, "the slow run's commit", ends(t, rig, slow, run.Succeeded, "", "").Commit, head)
	equal(t, "the world", rig.World("a"), "v3")
	rig.CheckIdle()
}

func TestALateCheckoutIsNoRevertOfWhatWasStoppedMeanwhile(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	planning := rig.Hold(job.Plan, "a")
	stopped := pushed(rig, pt.Stack("a", "v2"))
	plan := planning.Claimed()
	held := rig.Hold(job.Checkout, "")
	slow := pushed(rig, pt.Stack("a", "v1"))
	checkout := held.Claimed()
	head := rig.Commit(pt.Stack("a", "v2"))
	rig.Advance(time.Second)
	if _, err := rig.Client(pt.Admin).Cancel(t.Context(), stopped, api.Cancel{}); err != nil {
		t.Fatal(err)
	}
	plan.Release(pt.Succeed)

	checkout.Release(pt.Succeed)
	rig.Until("the slow run's selection", func() bool { return rig.Show(slow).Commit != "" && rig.IsQuiet() })
	equal(t, "the slow run's commit", rig.Show(slow).Commit, head)
	equal(t, "the world", rig.World("a"), "v1")
}

func TestOnlyTheHeadIsApplied(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	unmerged := rig.Branch("feature", pt.Stack("a", "unreviewed"))
	contains(t, ends(t, rig, rig.Submit(run.Request{Commit: unmerged}), run.RunFailed, "", "").Error, "only the head")
	ends(t, rig, rig.Submit(run.Request{Kind: run.Preview, Commit: unmerged}), run.Succeeded, "a:planned", "preview a")
	equal(t, "standings", standings(t, rig), "a:applied")
	ends(t, rig, pushed(rig, pt.Stack("a", "v2")), run.Succeeded, "a:applied", "plan a, apply a")
}

func TestDriftIsReportedAndNeverApplied(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"), pt.Stack("b", "v1"))
	rig.SetWorld("a", "edited by hand")
	id := rig.Submit(run.Request{Kind: run.Drift})
	rig.Await(id, run.Succeeded)
	equal(t, "stacks", rig.Statuses(id), "a:drifted b:unchanged")
	equal(t, "the world", rig.World("a"), "edited by hand")
}

func TestARemovedStackIsDestroyedFromItsLastCommitByAPerson(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"))
	last := rig.Await(pushed(rig, pt.Stack("a", "v1"), pt.Stack("b", "v2", "a")), run.Succeeded).Commit
	id := pushed(rig)
	b := rig.AwaitStack(id, "b", run.AwaitingApproval)
	equal(t, "the commit to destroy from", b.Source.Commit, last)
	contains(t, cautions(b), "removed")
	equal(t, "standings", standings(t, rig), "a:removed b:removed")

	rig.Approve(id, "b", "a")
	ends(t, rig, id, run.Succeeded, "a:applied b:applied", "plan b, apply b, plan a, apply a")
	equal(t, "what is left", rig.World("a")+rig.World("b")+standings(t, rig), "")
}

func TestAMovedStackKeepsItsKeptState(t *testing.T) {
	at := func(name string) stack.Stack {
		s := pt.Kept(name, "v1 at "+name)
		s.Shape = "the same files"
		return s
	}
	rig := deployed(t, pt.Deployment, at("old"))
	rig.Commit(at("new"))
	equal(t, "stacks", rig.Statuses(rig.Deploy(push)), "new:applied")
	pull := func(name string) ([]byte, error) {
		return rig.Client(pt.Admin).PullState(t.Context(), api.StateRef{Stack: name}, 0)
	}
	equal(t, "the state", string(ok(pull("new"))(t)), string(pt.State("lineage-old", 2)))
	_, err := pull("old")
	refused(t, err, http.StatusNotFound, "keeps no state")
	equal(t, "standings", standings(t, rig), "new:applied")
}

func TestAStrayStateBlocksItsStackUntilItIsPushed(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.CommitFindings("", job.Findings{
		Catalog: stack.Catalog{Stacks: []stack.Stack{pt.Kept("a", "v1")}},
		Strays:  []job.Stray{{Stack: "a", Path: "a/terraform.tfstate", Lineage: "mine", Serial: 7}},
	})
	shown := ends(t, rig, rig.Submit(run.Request{}), run.RunFailed, "a:blocked", "")
	contains(t, shown.Stacks[0].Error, "stepform state push a a/terraform.tfstate")
	ok(rig.Client(pt.Admin).PushState(t.Context(), api.StateRef{Stack: "a"}, pt.State("mine", 7), false))(t)
	rig.Deploy(run.Request{})
	// The file is now an earlier version, and still known.
	equal(t, "stacks", rig.Statuses(rig.Deploy(run.Request{Select: run.All})), "a:unchanged")
}

func TestYesCountsOnlyInALocalRun(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Commit(pt.Stack("a", "v1"))
	remote := rig.Submit(run.Request{Yes: true})
	rig.Await(remote, run.Waiting)
	ends(t, rig, rig.Submit(run.Request{Dir: "/home/infra", Yes: true}), run.Succeeded, "a:applied", "plan a, apply a")
	equal(t, "the deployment's run", rig.Statuses(remote), "a:awaiting_approval")
}
