package console_test

import (
	"net/http"
	"net/url"
	"path"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	ct "github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// runOf returns the run that an action leads to.
func runOf(a answer) string {
	a.Helper()
	return path.Base(a.onward().address.Path)
}

func TestApproveAllTakesOnlyWhatWasShown(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	site.Commit(pipelinetest.Stack("a", "v1"), pipelinetest.Stack("b", "v1"), pipelinetest.Stack("late", "v1"))
	late := site.Hold(job.Plan, "late")
	id := site.Submit(run.Request{})
	site.AwaitStack(id, "a", run.AwaitingApproval)
	site.AwaitStack(id, "b", run.AwaitingApproval)
	home := as(t, site, ct.Approver).get("/")
	late.Claimed().Release(pipelinetest.Succeed)
	site.Await(id, run.Waiting)

	home.press("Approve 2 stacks", "comment", "Looks <right>").onward()
	site.AwaitStack(id, "a", run.Applied)
	site.AwaitStack(id, "b", run.Applied)
	home.press("Approve 2 stacks").onward().shows("a: approved by ann@example.com, applied").follow("b").shows("Approved by ann@example.com, through console", "Looks <right>")
	home.get("/").press("Reject").onward().shows("late", "rejected")
	site.Await(id, run.RunRejected)
}

func TestAnOldPageNeverApprovesANewerPlan(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	site.On(job.Apply, "app", pipelinetest.Stale)
	id, ann := waiting(site, "github:pat"), as(t, site, ct.Approver)
	old := ann.get("/")
	old.press("Approve").onward()
	site.Quiet()
	old.press("Approve").is(http.StatusConflict).shows("has another plan now")
	for _, form := range []string{"", "approve=0", "approve=0:0:", "approve=0:-1:x", "approve=+", "approve=0:0:x&reject=0:0:x"} {
		values, _ := url.ParseQuery(form)
		ann.send(http.MethodPost, "/runs/"+id+"/decide", values).is(http.StatusBadRequest)
	}
	ann.get("/").press("Approve", "comment", strings.Repeat("x", 2001)).is(http.StatusBadRequest).shows("over the limit")
	if got := site.Statuses(id); got != "app:awaiting_approval" {
		t.Errorf("the run has %s", got)
	}
}

func TestAnAuthorMayOnlyReject(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	id, ann := waiting(site, "github:ann"), as(t, site, ct.Approver)
	ann.get("/").shows("Nothing waits for you")
	ann.get("/runs/" + id).shows("wrote this change").lacks(`name="approve"`).press("Reject").onward()
	site.Await(id, run.RunRejected)
}

func TestSuccessiveGates(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Base+"rules:\n  - match: '**'\n    approval: [{team: sre}, {team: sre}]\n")
	id, ann, bob := waiting(site, "github:pat"), as(t, site, ct.Approver), as(t, site, ct.Second)
	first := bob.get("/").shows("needs 1 approval from sre, at gate 1 of 2")
	ann.get("/").press("Approve").onward().shows("passed on to the next gate")
	ann.get("/runs/"+id).shows("gate 2 of 2", "approved by ann@example.com", "has already approved")
	ann.get("/").shows("Nothing waits for you")
	first.press("Approve").is(http.StatusConflict).shows("Nothing was decided", "waits at gate 2")
	bob.get("/").press("Approve").onward()
	site.Await(id, run.Succeeded)
}

func TestAGateThatPassesDuringAPressDoesNotTakeThatPress(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Base+"rules:\n  - match: '**'\n    approval: [{team: sre}, {team: sre}]\n")
	id := waiting(site, "github:pat")
	anns, bobs := as(t, site, ct.Approver).get("/"), as(t, site, ct.Second).get("/")
	site.Quiet()
	// Ann's approval lands just after the console has read the stacks for Bob's.
	var raced atomic.Bool
	site.Intercept(func(op pipelinetest.Op, do func() error) error {
		err := do()
		if op.Verb == pipelinetest.Query && strings.Contains(op.Key, id) && !raced.Swap(true) {
			anns.press("Approve").onward()
		}
		return err
	})
	bobs.press("Approve").is(http.StatusConflict).shows("waits at gate 2")
}

func TestStartCancelAndRetry(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	site.Commit(pipelinetest.Stack("a", "v1"), pipelinetest.Stack("b", "v1"), pipelinetest.Stack("c", "v1"))
	pat := as(t, site, ct.Planner)
	form := pat.get("/runs").follow("Start a run")
	form.press("Start", "stacks", "a", "all", "on").is(http.StatusBadRequest).shows("in one way")
	id := runOf(form.press("Start", "stacks", " ./a/ \r\n\r\nb\r\n"))
	site.Await(id, run.Waiting)

	pat.get("/runs/" + id).follow("b").follow("Log").press("Cancel the stack").onward()
	site.AwaitStack(id, "b", run.Canceled)
	again := runOf(pat.get("/runs/" + id).follow("b").press("Retry stack"))
	site.Await(again, run.Waiting)
	if got := site.Statuses(id) + ", " + site.Statuses(again); got != "a:awaiting_approval b:canceled, b:awaiting_approval" {
		t.Errorf("the runs have %s", got)
	}
	pat.get("/runs/" + id).press("Cancel the run").onward().shows("canceled by pat@example.com")
	site.Await(id, run.RunCanceled)

	targeted := pat.get("/stacks").follow("a").follow("Start a run").press("Start", "kind", "preview", "targets", `x.y["a b"]`, "replace", "x.z")
	r, err := site.DB.Run(t.Context(), runOf(targeted))
	want := run.Request{Repository: "infra", Kind: run.Preview, Select: run.Named, Stacks: []string{"a"}, Targets: []string{`x.y["a b"]`}, Replace: []string{"x.z"}}
	if err != nil || !reflect.DeepEqual(r.Request, want) {
		t.Errorf("the request is %+v, %v", r.Request, err)
	}
}

func TestAFreezeHoldsAnApplyUntilItIsLifted(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	id, ann := waiting(site, "github:pat"), as(t, site, ct.Approver)
	ann.get("/freezes").press("Freeze").is(http.StatusBadRequest).shows("needs a reason")
	frozen := ann.get("/freezes").press("Freeze", "reason", "An incident").onward().lacks("matches no stack")
	ann.get("/").shows("the apply will wait").press("Approve").onward().shows("approved, and frozen by ann@example.com: An incident")
	frozen.follow("Lift…").press("Lift and apply 1 plan").onward().shows("Nothing is frozen")
	site.Await(id, run.Succeeded)
	ann.get("/freezes").press("Freeze", "pattern", "ap", "reason", "A slip").onward().shows("matches no stack")
}

func TestARunThatOnlyAFreezeHoldsIsNotSaidToAwaitApproval(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	first, ann := waiting(site, "github:pat"), as(t, site, ct.Approver)
	site.Commit(pipelinetest.Stack("app", "v1"), pipelinetest.Stack("web", "v1", "app"))
	behind := site.Submit(run.Request{Stacks: []string{"web"}})
	site.Await(behind, run.Waiting)
	ann.get("/freezes").press("Freeze", "pattern", "app", "reason", "An incident").onward()
	pages := []string{"/runs", "/runs/" + first, "/runs/" + behind}
	labels := func(want string) {
		t.Helper()
		for _, address := range pages {
			for n := range ann.get(address).root.Descendants() {
				if label := text(n); strings.HasPrefix(value(n, "class"), "badge") && label != "queued" && label != want {
					t.Errorf("%s has the label %q, not %q", address, label, want)
				}
			}
		}
	}
	labels("awaiting approval")
	site.Approve(first, "app")
	site.AwaitStack(first, "app", run.Queued)
	site.Await(first, run.Waiting)
	labels("frozen")
	ann.get("/").shows("frozen").lacks("awaiting approval")
}

func TestUnlock(t *testing.T) {
	t.Parallel()
	scene := ct.NewScene(t)
	admin := as(t, scene.Site, ct.Admin)
	locked := admin.get(scene.Pages()["locked-stack"])
	locked.press("Unlock", "lock", "another").is(http.StatusConflict)
	locked.press("Unlock", "lock", "").is(http.StatusBadRequest)
	locked.press("Unlock").onward().lacks("locked")

	id := runOf(admin.get("/stacks").follow("sandbox/lab").shows("its own s3 backend").press("Unlock", "lock", " 4f2a "))
	scene.Await(id, run.Succeeded)
	admin.get("/runs/"+id).shows("Unlock a state", "sandbox/lab").lacks("/plan?")
	admin.get("/audit").shows("state-unlock", "sandbox/lab", "lock 4f2a", "state-unlock", "platform/dns")
}

func TestAnApproverSeesWhoWroteWhatAnEarlierRunLeft(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	waiting(site, "github:pat")
	site.Land(run.Change{Number: "8", Authors: []string{"github:sam"}}, pipelinetest.Stack("app", "v2"))
	id, ann := site.Submit(run.Request{}), as(t, site, ct.Approver)
	site.Await(id, run.Waiting)
	site.Quiet()
	ann.get("/").shows("1 plan waits", "#7", "github:pat", "#8", "github:sam")
	ann.get("/runs/"+id).shows("#8", "left unapplied", "#7", "github:pat")
}
