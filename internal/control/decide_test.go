package control_test

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func planOf(name, digest string) api.Decide {
	return api.Decide{Plans: []api.RunPlanRef{{Stack: name, Digest: digest}}}
}

func TestFiftyDecisionsAtOnceHaveOneOutcome(t *testing.T) {
	for name, rejects := range map[string]func(int) bool{
		"all approve": func(int) bool { return false },
		"half reject": func(i int) bool { return i%2 == 1 },
	} {
		t.Run(name, func(t *testing.T) {
			rig, id := waiting(t, pt.Deployment)
			var approvals, rejections atomic.Int64
			var deciders sync.WaitGroup
			start := make(chan struct{})
			for i := range 50 {
				client := rig.Client([]string{pt.Ann, pt.Bob, pt.Cy}[i%3])
				decide, count := client.Approve, &approvals
				if rejects(i) {
					decide, count = client.Reject, &rejections
				}
				deciders.Go(func() {
					<-start
					if _, err := decide(t.Context(), id, planOf("a", "")); err == nil {
						count.Add(1)
					} else {
						refused(t, err, http.StatusConflict, "")
					}
				})
			}
			close(start)
			deciders.Wait()
			equal(t, "decisions taken", approvals.Load()+rejections.Load(), 1)
			if approvals.Load() > 0 {
				ends(t, rig, id, run.Succeeded, "a:applied", "plan a, apply a")
			} else {
				ends(t, rig, id, run.RunRejected, "a:rejected", "plan a")
			}
			rig.CheckIdle()
		})
	}
}

func TestAQuorumNeedsDifferentPeopleOfTheTeam(t *testing.T) {
	t.Parallel()
	const role = "arn:aws:sts::111111111111:assumed-role/ops/"
	rig := pt.New(t, strings.Replace(pt.Base, "admins: [", "admins: ['arn:aws:iam::111111111111:role/ops', ", 1)+
		"rules:\n  - {match: a, approval: {team: sre, count: 2}}\n  - {match: b, approval: {count: 2}}\n")
	rig.Commit(pt.Stack("a", "v1"), pt.Stack("b", "v1"))
	id := rig.Submit(run.Request{})
	rig.Await(id, run.Waiting)
	approve := func(who, name string) error {
		_, err := rig.Client(who).Approve(t.Context(), id, planOf(name, ""))
		return err
	}
	refused(t, approve(pt.Cy, "a"), http.StatusForbidden, "not in the team sre")
	refused(t, approve(pt.Admin, "a"), http.StatusForbidden, "not in the team sre")
	refused(t, approve(pt.Local, "b"), http.StatusForbidden, "not among the people")
	refused(t, approve(role+"first", "b"), http.StatusForbidden, "2 different people")
	_, err := rig.Client(pt.Cy).Reject(t.Context(), id, planOf("a", ""))
	refused(t, err, http.StatusForbidden, "not in the team sre")

	equal(t, "the first approval", approve(pt.Bob, "a"), nil)
	refused(t, approve("BOB@example.com", "a"), http.StatusConflict, "already approved")
	rig.Quiet()
	equal(t, "stacks", rig.Statuses(id), "a:awaiting_approval b:awaiting_approval")
	equal(t, "the second approval", approve(pt.Ann, "a"), nil)
	rig.AwaitStack(id, "a", run.Applied)
}

func TestADecisionOnSeveralPlansIsAllOrNothing(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Base+"rules:\n  - {match: a, approval: {team: sre}}\n  - match: '**'\n")
	rig.Commit(pt.Stack("a", "v1"), pt.Stack("b", "v1"), pt.Stack("c", "v1", "a"))
	id := rig.Submit(run.Request{})
	rig.Await(id, run.Waiting)
	for _, c := range []struct {
		other   api.RunPlanRef
		status  int
		message string
	}{
		{api.RunPlanRef{Stack: "a"}, http.StatusForbidden, "not in the team"},
		{api.RunPlanRef{Stack: "c"}, http.StatusConflict, "no plan to decide on yet"},
		{api.RunPlanRef{Stack: "d"}, http.StatusNotFound, `no stack "d"`},
		{api.RunPlanRef{Stack: "b", Digest: "sha256:other"}, http.StatusConflict, "another plan"},
	} {
		_, err := rig.Client(pt.Cy).Approve(t.Context(), id, api.Decide{Plans: []api.RunPlanRef{{Stack: "b"}, c.other}})
		refused(t, err, c.status, c.message)
	}
	equal(t, "stacks", rig.Statuses(id), "a:awaiting_approval b:awaiting_approval c:queued")

	// With no plans named, a person decides those that are theirs.
	ok(rig.Client(pt.Cy).Approve(t.Context(), id, api.Decide{}))(t)
	rig.Quiet()
	equal(t, "stacks", rig.Statuses(id), "a:awaiting_approval b:applied c:queued")
}

func TestAPlanExpires(t *testing.T) {
	for name, notice := range map[string]func(*testing.T, *pt.Rig, string){
		"by the sweep":           func(_ *testing.T, rig *pt.Rig, _ string) { rig.Sweep() },
		"by the state's timeout": func(_ *testing.T, rig *pt.Rig, id string) { rig.TimeOut(id, "a") },
		"by a late approval": func(t *testing.T, rig *pt.Rig, id string) {
			_, err := rig.Client(pt.Ann).Approve(t.Context(), id, planOf("a", ""))
			refused(t, err, http.StatusConflict, "expired")
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig, id := waiting(t, pt.Base+"rules:\n  - {match: '**', approval: {timeout: 2h}}\n")
			rig.Advance(time.Hour)
			rig.Sweep()
			rig.TimeOut(id, "a")
			rig.Quiet()
			equal(t, "before its time", rig.Statuses(id), "a:awaiting_approval")

			rig.Advance(time.Hour)
			notice(t, rig, id)
			rig.CheckIdle()
			ends(t, rig, id, run.RunExpired, "a:expired", "plan a")
			equal(t, "standings", standings(t, rig), "a:unapplied")
		})
	}
}

func TestAStalePlanNeedsANewApproval(t *testing.T) {
	rig, id := waiting(t, pt.Deployment)
	first := rig.Show(id).Stacks[0].Digest
	rig.On(job.Apply, "a", pt.Stale)
	rig.Approve(id, "a")
	second := rig.AwaitStack(id, "a", run.AwaitingApproval)
	equal(t, "decisions carried over", len(second.Gate.Decisions), 0)
	equal(t, "cautions", cautions(second), "")
	_, err := rig.Client(pt.Bob).Approve(t.Context(), id, planOf("a", first))
	refused(t, err, http.StatusConflict, "another plan")

	rig.Approve(id, "a")
	ends(t, rig, id, run.Succeeded, "a:applied", "plan a, apply a, plan a, apply a")
	rig.CheckIdle()
}

func TestAPushedStateMakesAPlanStaleWithoutAnApply(t *testing.T) {
	rig := deployed(t, pt.Deployment, pt.Kept("a", "v1"))
	id := pushed(rig, pt.Kept("a", "v2"))
	rig.Await(id, run.Waiting)
	ok(rig.Client(pt.Admin).PushState(t.Context(), api.StateRef{Stack: "a"}, pt.State("lineage-a", 9), false))(t)
	rig.Approve(id, "a", "a")
	ends(t, rig, id, run.Succeeded, "a:applied", "plan a, plan a, apply a")
}

func TestAStateThatNeverRestsFailsItsStack(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	for range 10 {
		rig.On(job.Apply, "a", pt.Stale)
	}
	contains(t, rig.Await(pushed(rig, pt.Stack("a", "v2")), run.RunFailed).Stacks[0].Error, "went stale")
	rig.CheckIdle()
}

func TestCancelAtEveryStage(t *testing.T) {
	for name, c := range map[string]struct {
		kind          job.Kind
		stack         string
		claimed       bool
		stacks, world string
	}{
		"checkout":       {job.Checkout, "", true, "", "v1"},
		"plan starting":  {job.Plan, "a", false, "a:canceled b:canceled", "v1"},
		"planning":       {job.Plan, "a", true, "a:canceled b:canceled", "v1"},
		"apply starting": {job.Apply, "a", false, "a:canceled b:canceled", "v1"},
		"applying":       {job.Apply, "a", true, "a:canceled b:canceled", pt.Partial},
	} {
		t.Run(name, func(t *testing.T) {
			rig := deployed(t, unguarded, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"))
			held := rig.Hold(c.kind, c.stack)
			id := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v1", "a"))
			j := held.Started()
			if c.claimed {
				held.Claimed()
			}
			ok(rig.Client(pt.Cy).Cancel(t.Context(), id, api.Cancel{}))(t)
			rig.Quiet()
			equal(t, "status while the runner lives", rig.Show(id).Status, run.Running)

			j.Release(pt.Succeed)
			shown := rig.Await(id, run.RunCanceled)
			equal(t, "stacks", rig.Statuses(id), c.stacks)
			equal(t, "the world", rig.World("a"), c.world)
			if c.world == pt.Partial {
				contains(t, shown.Stacks[0].Note, "some changes may have been made")
			}
			rig.CheckIdle()
			_, err := rig.Client(pt.Cy).Cancel(t.Context(), id, api.Cancel{})
			refused(t, err, http.StatusConflict, "already ended")
		})
	}
}

func TestCancelOfOneStackLeavesTheRest(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Commit(pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"), pt.Stack("c", "v1"))
	id := rig.Submit(run.Request{})
	rig.Await(id, run.Waiting)
	ok(rig.Client(pt.Cy).Cancel(t.Context(), id, api.Cancel{Stacks: []string{"./a/"}}))(t)
	rig.Approve(id, "c")
	rig.Await(id, run.RunCanceled)
	equal(t, "stacks", rig.Statuses(id), "a:canceled b:skipped c:applied")
}

func TestAnApplyThatFinishesDespiteACancelCountsAsApplied(t *testing.T) {
	rig, id := waiting(t, pt.Deployment)
	held := rig.Hold(job.Apply, "a")
	rig.Approve(id, "a")
	apply := held.Claimed()
	result := ok(apply.Do())(t)
	ok(rig.Client(pt.Cy).Cancel(t.Context(), id, api.Cancel{}))(t)
	apply.Release(func(j *pt.Job) error { return j.Finish(result) })
	ends(t, rig, id, run.Succeeded, "a:applied", "plan a, apply a")
	equal(t, "standings", standings(t, rig), "a:applied")
}

func TestRetryPlansAfreshAtTheHead(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"), pt.Stack("c", "v1"))
	rig.On(job.Plan, "a", pt.Fail("throttled"))
	failed := pushed(rig, pt.Stack("a", "v2"), pt.Stack("b", "v1", "a"), pt.Stack("c", "v2"))
	rig.Await(failed, run.RunFailed)
	client := rig.Client(pt.Bob)
	_, err := client.Retry(t.Context(), failed, api.Retry{Stacks: []string{"c"}})
	refused(t, err, http.StatusConflict, "c needs no retry")

	rig.Commit(pt.Stack("a", "v3"), pt.Stack("b", "v1", "a"), pt.Stack("c", "v2"))
	retry := ok(client.Retry(t.Context(), failed, api.Retry{Stacks: []string{"a"}}))(t).ID
	ends(t, rig, retry, run.Succeeded, "a:applied b:unchanged", "plan a, apply a, plan b")
	equal(t, "the world", rig.World("a"), "v3")
	_, err = client.Retry(t.Context(), retry, api.Retry{})
	refused(t, err, http.StatusConflict, "no stack to retry")
}

func TestRetryRepeatsAFailedCheckout(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("a", "v1"))
	rig.On(job.Checkout, "", pt.Fail("the remote is away"))
	failed := pushed(rig, pt.Stack("a", "v2"))
	equal(t, "error", rig.Await(failed, run.RunFailed).Error, "the remote is away")
	ends(t, rig, ok(rig.Client(pt.Ann).Retry(t.Context(), failed, api.Retry{}))(t).ID, run.Succeeded, "a:applied", "plan a, apply a")
}

func TestALocalRetryNeverUndoesANewerCommit(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, "")
	local := run.Request{Dir: "/home/infra", Yes: true}
	rig.On(job.Plan, "a", pt.Fail("throttled"))
	rig.Commit(pt.Stack("a", "v1"))
	failed := rig.Submit(local)
	rig.Await(failed, run.RunFailed)
	rig.Commit(pt.Stack("a", "v2"))
	rig.Deploy(local)
	_, err := rig.Client(pt.Local).Retry(t.Context(), failed, api.Retry{Yes: true})
	refused(t, err, http.StatusConflict, "another commit")
	rig.CheckIdle()
}
