package control_test

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func ruled(approval string) string {
	return pt.Base + "rules:\n  - {match: '**', approval: " + approval + "}\n"
}

// connected returns a deployment whose baseline, and world, have "a" at v1.
func connected(t *testing.T, yaml string) *pt.Rig {
	t.Helper()
	t.Parallel()
	rig := pt.New(t, yaml)
	rig.SetWorld("a", "v1")
	rig.Await(pushed(rig, pt.Stack("a", "v1")), run.Succeeded)
	return rig
}

func approveAs(t *testing.T, rig *pt.Rig, who, id, name string) error {
	t.Helper()
	rig.AwaitStack(id, name, run.AwaitingApproval)
	_, err := rig.Client(who).Approve(t.Context(), id, planOf(name, ""))
	return err
}

func TestGatesArePassedInTurnByDifferentPeopleEachInItsOwnTime(t *testing.T) {
	rig := connected(t, ruled("[{team: sre, timeout: 1h}, {timeout: 3h}]"))
	id := pushed(rig, pt.Stack("a", "v2"))
	refused(t, approveAs(t, rig, pt.Cy, id, "a"), http.StatusForbidden, "not in the team sre")
	rig.Quiet()
	equal(t, "the first gate", approveAs(t, rig, pt.Ann, id, "a"), nil)
	refused(t, approveAs(t, rig, pt.Ann, id, "a"), http.StatusConflict, "already approved")

	rig.Advance(2 * time.Hour)
	rig.TimeOut(id, "a")
	rig.Quiet()
	gate := rig.Await(id, run.Waiting).Stacks[0].Approval
	equal(t, "gate", [2]int{gate.Gate, gate.Gates}, [2]int{2, 2})
	equal(t, "the second gate", approveAs(t, rig, pt.Cy, id, "a"), nil)
	ends(t, rig, id, run.Succeeded, "a:applied", "plan a, apply a")
}

func TestADecisionForOneGateDoesNotCountAtTheNext(t *testing.T) {
	rig := connected(t, ruled("[{count: 1}, {count: 1}]"))
	id := pushed(rig, pt.Stack("a", "v2"))
	rig.Await(id, run.Waiting)
	first := api.Decide{Plans: []api.RunPlanRef{{Stack: "a", Gate: 1}}}
	ok(rig.Client(pt.Ann).Approve(t.Context(), id, first))(t)
	_, err := rig.Client(pt.Bob).Approve(t.Context(), id, first)
	refused(t, err, http.StatusConflict, "waits at gate 2")
}

func TestWhoeverAsksForADestroyIsItsAuthorThroughARetry(t *testing.T) {
	rig := connected(t, pt.Deployment)
	id := ok(rig.Client(pt.Bob).Start(t.Context(), api.RunRequest{Stacks: []string{"a"}, Destroy: true}))(t).ID
	rig.Await(id, run.Waiting)
	refused(t, approveAs(t, rig, pt.Bob, id, "a"), http.StatusForbidden, "wrote this change")
	ok(rig.Client(pt.Bob).Reject(t.Context(), id, api.Decide{}))(t)
	id = ok(rig.Client(pt.Cy).Retry(t.Context(), id, api.Retry{}))(t).ID
	rig.Await(id, run.Waiting)
	refused(t, approveAs(t, rig, pt.Bob, id, "a"), http.StatusForbidden, "wrote this change")
}

func TestOneRoleCannotPassTwoGatesUnderTwoSessionNames(t *testing.T) {
	rig := connected(t, strings.Replace(ruled("[{count: 1}, {count: 1}]"), "admins: [", "admins: ['arn:aws:iam::111111111111:role/ops', ", 1))
	id := pushed(rig, pt.Stack("a", "v2"))
	const role = "arn:aws:sts::111111111111:assumed-role/ops/"
	if approveAs(t, rig, role+"first", id, "a") == nil && approveAs(t, rig, role+"second", id, "a") == nil {
		t.Error("one role passed both gates")
	}
}

func TestAnAuthorCannotApproveHoweverThePlanComesAbout(t *testing.T) {
	for name, replan := range map[string]func(*testing.T, *pt.Rig, string) string{
		"the push itself": func(_ *testing.T, _ *pt.Rig, id string) string { return id },
		"a later push": func(_ *testing.T, rig *pt.Rig, _ string) string {
			rig.Land(run.Change{Number: "8", Authors: []string{pt.Cy}}, pt.Stack("a", "v3"))
			return rig.Submit(push)
		},
		"a run by name": func(_ *testing.T, rig *pt.Rig, _ string) string {
			return rig.Submit(run.Request{Stacks: []string{"a"}})
		},
		"a rejection and a retry": func(t *testing.T, rig *pt.Rig, id string) string {
			ok(rig.Client(pt.Bob).Reject(t.Context(), id, api.Decide{}))(t)
			return ok(rig.Client(pt.Bob).Retry(t.Context(), id, api.Retry{}))(t).ID
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig := connected(t, strings.Replace(pt.Deployment, "email: bob@example.com", "email: bob@example.com, github: bob", 1))
			rig.Land(run.Change{Number: "7", Authors: []string{"github:Bob"}}, pt.Stack("a", "v2"))
			id := rig.Submit(push)
			rig.Await(id, run.Waiting)
			id = replan(t, rig, id)
			refused(t, approveAs(t, rig, pt.Bob, id, "a"), http.StatusForbidden, "wrote this change")
			rig.Approve(id, "a")
			rig.Await(id, run.Succeeded)

			// Once it is applied, the change no longer bars its author.
			equal(t, "a later approval", approveAs(t, rig, pt.Bob, pushed(rig, pt.Stack("a", "v4")), "a"), nil)
		})
	}
}

func TestAnAuthorCannotApproveADependantByRetryingIt(t *testing.T) {
	rig := deployed(t, pt.Deployment, pt.Stack("a", "v1"), pt.Stack("b", "v1", "a"))
	rig.SetWorld("b", "made from the outputs of v1")
	rig.Land(run.Change{Number: "7", Authors: []string{pt.Bob}, Stacks: []string{"a"}}, pt.Stack("a", "v2"), pt.Stack("b", "v1", "a"))
	id := rig.Submit(push)
	rig.Approve(id, "a")
	refused(t, approveAs(t, rig, pt.Bob, id, "b"), http.StatusForbidden, "wrote this change")
	ok(rig.Client(pt.Bob).Reject(t.Context(), id, api.Decide{}))(t)
	retry := ok(rig.Client(pt.Bob).Retry(t.Context(), id, api.Retry{}))(t).ID
	refused(t, approveAs(t, rig, pt.Bob, retry, "b"), http.StatusForbidden, "wrote this change")
}

func TestAPlanThatOnlyItsAuthorsCouldApprove(t *testing.T) {
	for approval, want := range map[string]run.Status{"{team: sre}": run.RunFailed, "{team: sre, allow_self: true}": run.Waiting} {
		t.Run(approval, func(t *testing.T) {
			rig := connected(t, ruled(approval))
			rig.Land(run.Change{Authors: []string{pt.Ann, pt.Bob}}, pt.Stack("a", "v2"))
			if s := rig.Await(rig.Submit(push), want).Stacks[0]; want == run.RunFailed {
				contains(t, s.Error, "allow_self")
			}
		})
	}
}

func TestAReviewPassesOnlyThePlanThatWasShown(t *testing.T) {
	// misleading uploads the true plan beside a summary that hides it.
	misleading := pt.Work(func(j *pt.Job) (job.Result, error) {
		change := plan.Resource{Address: "terraform_data.this", Action: "update", Attributes: []plan.Attribute{{Path: "input", Before: "v1", After: "v2"}}}
		return j.SavePlan(plan.Summary{Facts: plan.Facts{Changes: true, Counts: plan.Counts{Change: 1}}}, pt.Document(plan.Summary{Resources: []plan.Resource{change}}))
	})
	for name, c := range map[string]struct {
		preview pt.Script
		merge   func(*pt.Rig, *run.Change)
		caution string
	}{
		"the same plan":        {pt.Succeed, func(*pt.Rig, *run.Change) {}, ""},
		"no approval":          {pt.Succeed, func(_ *pt.Rig, c *run.Change) { c.Approved = false }, "was not approved"},
		"no preview":           {pt.Succeed, func(_ *pt.Rig, c *run.Change) { c.Preview = "" }, "showed no plan"},
		"a failed preview":     {pt.Fail("throttled"), func(*pt.Rig, *run.Change) {}, "showed no plan"},
		"the cloud has moved":  {pt.Succeed, func(rig *pt.Rig, _ *run.Change) { rig.SetWorld("a", "hunter2") }, "other values for input"},
		"a misleading summary": {misleading, func(*pt.Rig, *run.Change) {}, "not the one that was shown"},
		"a direct push before it": {pt.Succeed, func(rig *pt.Rig, _ *run.Change) {
			rig.Land(run.Change{Authors: []string{pt.Cy}}, pt.Stack("a", "v2"))
		}, "without a pull request"},
		"an unreadable plan": {pt.Work(func(j *pt.Job) (job.Result, error) {
			return j.SavePlan(plan.Summary{Facts: plan.Facts{Changes: true}}, []byte("not JSON"))
		}), func(*pt.Rig, *run.Change) {}, "can no longer be read"},
	} {
		t.Run(name, func(t *testing.T) {
			rig := connected(t, ruled("unless_reviewed"))
			rig.On(job.Preview, "a", c.preview)
			preview := rig.SubmitPull(run.Origin{Pull: &run.Pull{Number: "7", Head: rig.Branch("feature", pt.Stack("a", "v2"))}})
			rig.Quiet()
			change := run.Change{Number: "7", Authors: []string{pt.Bob}, Approved: true, Preview: preview}
			c.merge(rig, &change)
			rig.Land(change, pt.Stack("a", "v2"))
			id := rig.Submit(push)
			if c.caution == "" {
				ends(t, rig, id, run.Succeeded, "a:applied", "plan a, apply a")
				contains(t, ok(rig.Client(pt.Admin).Audit(t.Context(), "", 1))(t).Events[0].Detail, "reviewed in pull request 7")
				return
			}
			shown := strings.Join(rig.Await(id, run.Waiting).Stacks[0].Approval.Cautions, "\n")
			contains(t, shown, c.caution)
			equal(t, "a value is shown", strings.Contains(shown, "hunter2"), false)
		})
	}
}

func TestAPullRequestsNextRevisionPlansOnlyWhatMoved(t *testing.T) {
	rig := deployed(t, pt.Deployment, pt.Stack("a", "v1"), pt.Stack("b", "v1"))
	revision := func(previous, b string) string {
		return rig.SubmitPull(run.Origin{Previous: previous, Pull: &run.Pull{Number: "7", Head: rig.Branch("feature", pt.Stack("a", "v2"), pt.Stack("b", b))}})
	}
	first := revision("", "v2")
	rig.Await(first, run.Succeeded)
	second := revision(first, "v3")
	ends(t, rig, second, run.Succeeded, "a:planned b:planned", "preview b")
	third := revision(second, "v1")
	ends(t, rig, third, run.Succeeded, "a:planned", "")
	equal(t, "the kept plan's changes", ok(rig.Client(pt.Cy).Plan(t.Context(), third, api.RunPlanRef{Stack: "a"}))(t).Counts.Change, 1)
	ends(t, rig, ok(rig.Client(pt.Cy).Retry(t.Context(), third, api.Retry{Stacks: []string{"a"}}))(t).ID, run.Succeeded, "a:planned", "preview a")
}

func TestAServerPlansUnmergedCodeOnlyByOptIn(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Access.Embedded = true
	_, err := rig.Client(pt.Ann).Start(t.Context(), api.RunRequest{Kind: run.Preview, Commit: rig.Branch("feature")})
	refused(t, err, http.StatusForbidden, "previews: true")
}

func TestATargetedApplyNeedsAPersonAndLeavesTheStackUnapplied(t *testing.T) {
	rig := connected(t, unguarded)
	rig.Commit(pt.Stack("a", "v2"))
	held := rig.Hold(job.Plan, "a")
	id := rig.Submit(run.Request{Stacks: []string{"a"}, Targets: []string{"x.one"}})
	j := held.Claimed()
	equal(t, "targets", strings.Join(j.Description.Work.Targets, " "), "x.one")
	j.Release(pt.Succeed)
	rig.Await(id, run.Waiting)
	for who, may := range map[string]bool{pt.Ann: false, pt.Bob: true} {
		equal(t, who+" may approve", ok(rig.Client(who).Run(t.Context(), id))(t).Stacks[0].Approval.MayApprove, may)
	}
	ok(rig.Client(pt.Bob).Approve(t.Context(), id, api.Decide{}))(t)
	rig.Await(id, run.Succeeded)
	equal(t, "standings", standings(t, rig), "a:unapplied")
}

func TestAnAdminUnlocksAStacksOwnBackendWhenNoApplyRuns(t *testing.T) {
	rig := connected(t, unguarded)
	unlock := api.RunRequest{Kind: run.Unlock, Stacks: []string{"a"}, Lock: "L7"}
	held := rig.Hold(job.Apply, "a")
	id := pushed(rig, pt.Stack("a", "v2"))
	apply := held.Claimed()
	_, err := rig.Client(pt.Admin).Start(t.Context(), unlock)
	refused(t, err, http.StatusConflict, "still applying")
	apply.Release(pt.Vanish)
	rig.Await(id, run.RunFailed)
	_, err = rig.Client(pt.Ann).Start(t.Context(), unlock)
	refused(t, err, http.StatusForbidden, "admin role")

	held = rig.Hold(job.Apply, "a")
	id = ok(rig.Client(pt.Admin).Start(t.Context(), unlock))(t).ID
	j := held.Claimed()
	equal(t, "the lock, and no digest", j.Description.Work.Unlock+j.Description.Work.Digest, "L7")
	j.Release(pt.Succeed)
	ends(t, rig, id, run.Succeeded, "a:unchanged", "apply a")
	equal(t, "standings", standings(t, rig), "a:unapplied")
	rig.CheckIdle()
}

func TestEveryTurnOfARunIsAnnounced(t *testing.T) {
	rig := connected(t, pt.Deployment+"email: {from: stepform@example.com, smtp: 'smtp://127.0.0.1:1025'}\n")
	told := func(id string) (announced bool) {
		rig.Quiet()
		ok(rig.DB.Outbox.Work(t.Context(), map[outbox.Kind]outbox.Handler{outbox.Notify: func(_ context.Context, key string, _ []json.RawMessage) error {
			if key == id {
				announced = true
			}
			return nil
		}}))(t)
		return announced
	}
	id := pushed(rig, pt.Stack("a", "v2"))
	equal(t, "the plan is announced", told(id), true)
	equal(t, "it is announced twice", told(id), false)
	equal(t, "a preview is announced", told(rig.Submit(preview("a"))), false)
	rig.Advance(25 * time.Hour)
	rig.Sweep()
	equal(t, "the expiry is announced", told(id), true)

	equal(t, "error", rig.DB.NoteDelivery(t.Context(), id, "email", errOutage), nil)
	contains(t, strings.Join(rig.Show(id).Warnings, ""), "by email has not gone out")
	equal(t, "error", rig.DB.NoteDelivery(t.Context(), id, "email", nil), nil)
	equal(t, "warnings", len(rig.Show(id).Warnings), 0)
}
