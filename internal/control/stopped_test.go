package control_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// failedScript is an apply that makes its changes, and whose script then fails.
var failedScript = pt.Work(func(j *pt.Job) (job.Result, error) {
	_, err := j.Do()
	return job.Result{Outcome: job.Failed, Error: "the script failed"}, err
})

// planning is a plan job that finds those changes.
func planning(changes ...plan.Resource) pt.Script {
	return pt.Plan(plan.Summary{Facts: plan.Facts{Changes: true, Counts: plan.Counts{Change: len(changes)}}, Resources: changes})
}

var (
	database = plan.Resource{Address: "aws_db_instance.main", Action: "delete"}
	bucket   = plan.Resource{Address: "aws_s3_bucket.logs", Action: "create"}
	destroy  = planning(database)
)

// byRule starts the deploy that the follower would, which no person has asked for.
func byRule(t *testing.T, rig *pt.Rig, head string) string {
	t.Helper()
	return ok(rig.Control.Submit(t.Context(), access.Itself, push, run.Origin{Pushed: head}))(t).ID
}

// smokeFailed returns a run in which staging was applied, its script failed, and production was skipped.
func smokeFailed(t *testing.T, yaml string) (*pt.Rig, string) {
	t.Helper()
	staging := func(version string) stack.Stack {
		return withFlow(pt.Stack("stg", version), flow.Round{Apply: after("smoke")})
	}
	rig := deployed(t, yaml, staging("v1"), pt.Stack("prod", "v1", "stg"))
	rig.On(job.Apply, "stg", failedScript)
	id := pushed(rig, staging("v2"), pt.Stack("prod", "v2", "stg"))
	contains(t, ends(t, rig, id, run.RunFailed, "prod:skipped stg:failed", "plan stg, apply stg").Stacks[1].Error, "stepform waive")
	return rig, id
}

func retried(t *testing.T, rig *pt.Rig, id string) string {
	t.Helper()
	return ok(rig.Client(pt.Ann).Retry(t.Context(), id, api.Retry{}))(t).ID
}

func TestAStackStaysFailedUntilItsScriptPasses(t *testing.T) {
	rig, id := smokeFailed(t, unguarded)
	rig.On(job.Apply, "stg", failedScript)
	id = retried(t, rig, id)
	contains(t, cautions(rig.AwaitStack(id, "stg", run.AwaitingApproval)), "to run the scripts")
	rig.Approve(id, "stg")
	ends(t, rig, id, run.RunFailed, "prod:skipped stg:failed", "plan stg, apply stg")
	equal(t, "standings", standings(t, rig), "prod:unapplied stg:unapplied")
	equal(t, "production", rig.World("prod"), "v1")

	id = retried(t, rig, id)
	rig.Approve(id, "stg")
	ends(t, rig, id, run.Succeeded, "prod:applied stg:applied", "plan stg, apply stg, plan prod, apply prod")
}

func TestAFailedScriptIsWaivedOnTheRecord(t *testing.T) {
	rig, id := smokeFailed(t, unguarded+"waivers: [sre]\n")
	waiver := api.Waive{Reason: "the probe is wrong"}
	_, err := rig.Client(pt.Cy).Waive(t.Context(), id, waiver)
	refused(t, err, http.StatusForbidden, "not in the team sre")
	ok(rig.Client(pt.Bob).Waive(t.Context(), id, waiver))(t)
	_, err = rig.Client(pt.Bob).Waive(t.Context(), id, waiver)
	refused(t, err, http.StatusConflict, "no denial or failed script")
	entry := ok(rig.Client(pt.Admin).Audit(t.Context(), "", 1))(t).Events[0]
	equal(t, "the entry", entry.Action+" "+entry.Actor+" "+entry.Stack, "waive "+pt.Bob+" stg")
	contains(t, entry.Detail, waiver.Reason)

	ends(t, rig, retried(t, rig, id), run.Succeeded, "prod:applied stg:unchanged", "plan stg, plan prod, apply prod")
}

func TestACommitThatDropsAFailedScriptDoesNotPassIt(t *testing.T) {
	rig, _ := smokeFailed(t, unguarded)
	id := pushed(rig, pt.Stack("stg", "v3"), pt.Stack("prod", "v2", "stg"))
	rig.Await(id, run.RunFailed)
	contains(t, rig.AwaitStack(id, "stg", run.Failed).Detail, "have yet to pass")
	equal(t, "production", rig.World("prod"), "v1")
}

func TestAnUnappliedUpstreamAlwaysAsksAPerson(t *testing.T) {
	chain := func(staging, production string) []stack.Stack {
		return []stack.Stack{pt.Stack("stg", staging), pt.Stack("canary", "v1", "stg"), pt.Stack("prod", production, "canary")}
	}
	for name, c := range map[string]struct {
		yaml    string
		request run.Request
	}{
		"no approval": {unguarded, run.Request{}},
		"--yes":       {"", run.Request{Dir: "/work", Yes: true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rig := pt.New(t, c.yaml)
			rig.Commit(chain("v1", "v1")...)
			rig.Deploy(c.request)
			rig.On(job.Plan, "stg", pt.Fail("no quota"))
			rig.Commit(chain("v2", "v1")...)
			rig.Await(rig.Submit(c.request), run.RunFailed)

			rig.Commit(chain("v2", "v2")...)
			c.request.Stacks = []string{"prod"}
			id := rig.Submit(c.request)
			shown := rig.Await(id, run.Waiting).Stacks[0]
			contains(t, strings.Join(shown.Approval.Cautions, "\n"), "stg")
			rig.Approve(id, "prod")
			rig.Await(id, run.Succeeded)
		})
	}
}

func TestAReviewDoesNotPassAChangeThatStagingRejected(t *testing.T) {
	rig := deployed(t, ruled("unless_reviewed"), pt.Stack("stg", "v1"), pt.Stack("prod", "v1", "stg"))
	id := pushed(rig, pt.Stack("stg", "v2"), pt.Stack("prod", "v2", "stg"))
	rig.AwaitStack(id, "stg", run.AwaitingApproval)
	ok(rig.Client(pt.Ann).Reject(t.Context(), id, api.Decide{}))(t)
	rig.Await(id, run.RunRejected)

	comment := []stack.Stack{pt.Stack("stg", "v2"), pt.Stack("prod", "v3", "stg")}
	preview := rig.SubmitPull(run.Origin{Pull: &run.Pull{Number: "7", Head: rig.Branch("feature", comment...)}})
	rig.Await(preview, run.Succeeded)
	id = byRule(t, rig, rig.Land(run.Change{Number: "7", Authors: []string{pt.Bob}, Approved: true, Preview: preview}, comment...))
	contains(t, cautions(rig.AwaitStack(id, "prod", run.AwaitingApproval)), "rejected")
	equal(t, "production", rig.World("prod"), "v1")
}

func TestAnUpstreamThatFailsAfterThePlanTakesBackItsPass(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("stg", "v1"), pt.Stack("prod", "v1", "stg"))
	freeze := api.Freeze{Pattern: "prod", Reason: "an incident"}
	ok(rig.Client(pt.Ann).Freeze(t.Context(), freeze))(t)
	id := pushed(rig, pt.Stack("stg", "v1"), pt.Stack("prod", "v2", "stg"))
	rig.Await(id, run.Waiting)
	rig.On(job.Plan, "stg", pt.Fail("no quota"))
	rig.Commit(pt.Stack("stg", "v2"), pt.Stack("prod", "v2", "stg"))
	rig.Await(rig.Submit(run.Request{Stacks: []string{"stg"}}), run.RunFailed)
	ok(rig.Client(pt.Ann).Unfreeze(t.Context(), freeze))(t)
	contains(t, cautions(rig.AwaitStack(id, "prod", run.AwaitingApproval)), "stg")
}

func TestACanceledChangeIsNotAppliedUnasked(t *testing.T) {
	for name, comment := range map[string][]stack.Stack{
		"a comment in its upstream": {pt.Stack("net", "v2"), pt.Stack("app", "v2", "net")},
		"a comment of its own":      {pt.Stack("net", "v1"), pt.Stack("app", "v3", "net")},
	} {
		t.Run(name, func(t *testing.T) {
			rig := deployed(t, unguarded, pt.Stack("net", "v1"), pt.Stack("app", "v1", "net"))
			rig.On(job.Plan, "app", destroy, destroy, destroy)
			held := rig.Hold(job.Apply, "app")
			id := byRule(t, rig, rig.Commit(pt.Stack("net", "v1"), pt.Stack("app", "v2", "net")))
			apply := held.Started()
			ok(rig.Client(pt.Ann).Cancel(t.Context(), id, api.Cancel{}))(t)
			apply.Release(pt.Succeed)
			rig.Await(id, run.RunCanceled)

			later := byRule(t, rig, rig.Commit(comment...))
			contains(t, cautions(rig.AwaitStack(later, "app", run.AwaitingApproval)), "ended as canceled in run "+id)
			equal(t, "the world", rig.World("app"), "v1")

			// A person who runs it has asked for it.
			rig.Await(rig.Submit(run.Request{Stacks: []string{"app"}}), run.Succeeded)
		})
	}
}

func TestARepeatedSettleAuditsOneApplyOnce(t *testing.T) {
	rig, id := waiting(t, pt.Deployment)
	rig.Intercept(func(op pt.Op, do func() error) error {
		if isStep("settle")(op) {
			_ = do()
		}
		return do()
	})
	rig.Approve(id, "a")
	rig.Await(id, run.Succeeded)
	var actions []string
	for _, e := range ok(rig.Client(pt.Admin).Audit(t.Context(), "", 100))(t).Events {
		if e.Run == id {
			actions = append(actions, e.Action)
		}
	}
	equal(t, "the audit trail", strings.Join(actions, " "), "apply approve run")
}

func TestWhichLaterPlansBringBackACanceledChange(t *testing.T) {
	resize := func(to string) plan.Resource {
		return plan.Resource{Address: "aws_instance.web", Action: "update", Attributes: []plan.Attribute{{Path: "size", Before: "small", After: to}}}
	}
	for name, c := range map[string]struct {
		canceledIn     job.Kind
		stopped, later pt.Script
		want           run.Status
	}{
		"canceled before it had a plan": {job.Plan, destroy, planning(bucket), run.Waiting},
		"the change and one more":       {job.Apply, destroy, planning(database, bucket), run.Waiting},
		"the same value":                {job.Apply, planning(resize("huge")), planning(bucket, resize("huge")), run.Waiting},
		"another value":                 {job.Apply, planning(resize("huge")), planning(resize("large")), run.Succeeded},
		"another change":                {job.Apply, destroy, planning(bucket), run.Succeeded},
	} {
		t.Run(name, func(t *testing.T) {
			rig := deployed(t, unguarded, pt.Stack("app", "v1"))
			held, release := rig.Hold(c.canceledIn, "app"), c.stopped
			if c.canceledIn == job.Apply {
				rig.On(job.Plan, "app", c.stopped)
				release = pt.Succeed
			}
			id := byRule(t, rig, rig.Commit(pt.Stack("app", "v2")))
			j := held.Started()
			ok(rig.Client(pt.Ann).Cancel(t.Context(), id, api.Cancel{}))(t)
			j.Release(release)
			rig.Await(id, run.RunCanceled)
			rig.On(job.Plan, "app", c.later)
			rig.Await(byRule(t, rig, rig.Commit(pt.Stack("app", "v3"))), c.want)
		})
	}
}

func TestARevertOrAMendedPlanNeedsNobody(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("app", "v1"))
	held := rig.Hold(job.Plan, "app")
	id := byRule(t, rig, rig.Commit(pt.Stack("app", "v2")))
	j := held.Started()
	ok(rig.Client(pt.Ann).Cancel(t.Context(), id, api.Cancel{}))(t)
	j.Release(pt.Succeed)
	rig.Await(id, run.RunCanceled)
	rig.Await(byRule(t, rig, rig.Commit(pt.Stack("app", "v1"))), run.Succeeded)
	rig.On(job.Plan, "app", pt.Fail("a typo"))
	rig.Await(byRule(t, rig, rig.Commit(pt.Stack("app", "v3"))), run.RunFailed)
	rig.Await(byRule(t, rig, rig.Commit(pt.Stack("app", "v4"))), run.Succeeded)
}

func TestADependantThatIsCanceledWhileItsUpstreamAppliesStaysCanceled(t *testing.T) {
	app := pt.Stack("app", "v1", "net")
	rig := deployed(t, unguarded, pt.Stack("net", "v1"), app)
	held := rig.Hold(job.Apply, "net")
	id := byRule(t, rig, rig.Commit(pt.Stack("net", "v2"), app))
	j := held.Claimed()
	ok(rig.Client(pt.Ann).Cancel(t.Context(), id, api.Cancel{Stacks: []string{"app"}}))(t)
	j.Release(pt.Succeed)
	rig.Await(id, run.RunCanceled)
	rig.On(job.Plan, "app", destroy)
	later := byRule(t, rig, rig.Commit(pt.Stack("net", "v3"), app))
	contains(t, cautions(rig.AwaitStack(later, "app", run.AwaitingApproval)), "ended as canceled in run "+id)
}

func TestRemediatingDriftDoesNotAskForACanceledChange(t *testing.T) {
	rig := deployed(t, unguarded, pt.Stack("app", "v1"))
	rig.SetWorld("app", "by hand")
	rig.Await(rig.Submit(run.Request{Kind: run.Drift}), run.Succeeded)
	rig.On(job.Plan, "app", destroy, destroy)
	held := rig.Hold(job.Apply, "app")
	id := byRule(t, rig, rig.Commit(pt.Stack("app", "v2")))
	j := held.Started()
	ok(rig.Client(pt.Ann).Cancel(t.Context(), id, api.Cancel{}))(t)
	j.Release(pt.Succeed)
	rig.Await(id, run.RunCanceled)
	bob, _ := access.ActorFor(rig.Access.Config, pt.Bob)
	later := ok(rig.Control.Drift().Remediate(t.Context(), bob, "", []string{"app"}))(t)
	contains(t, cautions(rig.AwaitStack(later, "app", run.AwaitingApproval)), "ended as canceled in run "+id)
}

func TestATargetDoesNotPassTheScriptsOfALaterRound(t *testing.T) {
	staging := func(version string) stack.Stack {
		return withFlow(pt.Stack("stg", version), flow.Round{Targets: []string{"a.b"}, Apply: after("first")}, flow.Round{Apply: after("smoke")})
	}
	rig := deployed(t, unguarded, staging("v1"))
	rig.On(job.Plan, "stg", planning(bucket), planning(bucket))
	rig.On(job.Apply, "stg", pt.Succeed, failedScript)
	id := pushed(rig, staging("v2"))
	ends(t, rig, id, run.RunFailed, "stg:failed", "plan stg, apply stg, plan stg, apply stg")
	targeted := rig.Submit(run.Request{Stacks: []string{"stg"}, Targets: []string{"a.b"}})
	contains(t, ends(t, rig, targeted, run.RunFailed, "stg:failed", "").Stacks[0].Error, "this run would leave some out")
	whole := rig.Deploy(run.Request{})
	equal(t, "jobs", jobsOf(rig, whole), "plan stg, apply stg, plan stg, apply stg")
}

func TestAMoveDuringTheApplyKeepsItsFailedScript(t *testing.T) {
	staging := func(name, version string) stack.Stack {
		s := withFlow(pt.Stack(name, version), flow.Round{Apply: after("smoke")})
		s.State.Key = "s3:stg"
		return s
	}
	rig := deployed(t, unguarded, staging("stg", "v1"), pt.Stack("prod", "v1", "stg"))
	held := rig.Hold(job.Apply, "stg")
	byRule(t, rig, rig.Commit(staging("stg", "v2"), pt.Stack("prod", "v2", "stg")))
	j := held.Claimed()
	moved := byRule(t, rig, rig.Commit(staging("staging", "v2"), pt.Stack("prod", "v3", "staging")))
	rig.AwaitStack(moved, "staging", run.Queued)
	j.Release(failedScript)
	equal(t, "the scripts are run again", rig.AwaitStack(moved, "staging", run.AwaitingApproval).RerunScripts, true)
	equal(t, "production", rig.World("prod"), "v1")
}

func TestAnUpstreamThatHasNeverRunIsUnapplied(t *testing.T) {
	t.Parallel()
	rig, request := pt.New(t, ""), run.Request{Dir: "/work", Yes: true}
	rig.Commit(pt.Stack("stg", "v1"), pt.Stack("prod", "v1", "stg"))
	rig.Deploy(request)
	rig.Commit(pt.Stack("stg", "v2"), pt.Stack("canary", "v2", "stg"), pt.Stack("prod", "v2", "canary"))
	request.Stacks = []string{"prod"}
	equal(t, "cautions", cautions(rig.AwaitStack(rig.Submit(request), "prod", run.AwaitingApproval)),
		"it comes after canary, which has unapplied changes\nit comes after stg, which has unapplied changes")
}

func TestAnUpstreamThatFailsBeforeTheClaimHasTheApproverAskedAgain(t *testing.T) {
	rig := deployed(t, pt.Deployment, pt.Stack("stg", "v1"), pt.Stack("prod", "v1", "stg"))
	held := rig.Hold(job.Apply, "prod")
	id := pushed(rig, pt.Stack("stg", "v1"), pt.Stack("prod", "v2", "stg"))
	rig.Approve(id, "prod")
	j := held.Started()
	rig.On(job.Apply, "stg", pt.Fail("no quota"))
	rig.SetWorld("stg", "by hand")
	failing := rig.Submit(run.Request{Stacks: []string{"stg"}})
	rig.Approve(failing, "stg")
	rig.Await(failing, run.RunFailed)
	j.Release(pt.Succeed)
	contains(t, cautions(rig.AwaitStack(id, "prod", run.AwaitingApproval)), "stg, which ended as failed in run "+failing)
	equal(t, "production", rig.World("prod"), "v1")
}

func TestRemovingOneOfTwoScriptsDoesNotPassIt(t *testing.T) {
	staging := func(version string, scripts ...flow.Script) stack.Stack {
		return withFlow(pt.Stack("stg", version), flow.Round{Apply: &flow.Hooks{After: scripts}})
	}
	notify := flow.Script{Run: "notify"}
	rig := deployed(t, unguarded, staging("v1"))
	rig.On(job.Apply, "stg", failedScript)
	rig.Await(pushed(rig, staging("v2", notify, flow.Script{Run: "smoke"})), run.RunFailed)
	ends(t, rig, pushed(rig, staging("v3", notify)), run.RunFailed, "stg:failed", "")
	mended := pushed(rig, staging("v4", notify, flow.Script{Run: "smoke --patiently"}))
	rig.Approve(mended, "stg")
	rig.Await(mended, run.Succeeded)
}

func TestCancelingAnUpstreamStopsWhatWaitsForIt(t *testing.T) {
	chain := func(net, app string) []stack.Stack {
		return []stack.Stack{pt.Stack("net", net), pt.Stack("dns", "v1", "net"), pt.Stack("app", app, "dns")}
	}
	rig := deployed(t, unguarded, chain("v1", "v1")...)
	held := rig.Hold(job.Plan, "net")
	id := byRule(t, rig, rig.Commit(chain("v2", "v2")...))
	j := held.Started()
	ok(rig.Client(pt.Ann).Cancel(t.Context(), id, api.Cancel{Stacks: []string{"net"}}))(t)
	j.Release(pt.Succeed)
	rig.Await(id, run.RunCanceled)
	equal(t, "stacks", rig.Statuses(id), "app:skipped dns:skipped net:canceled")
	later := byRule(t, rig, rig.Commit(chain("v3", "v2")...))
	rig.Approve(later, "net")
	contains(t, cautions(rig.AwaitStack(later, "app", run.AwaitingApproval)), "ended as canceled in run "+id)
}
