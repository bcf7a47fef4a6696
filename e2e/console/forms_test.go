//go:build deployed

package console

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit/browser"
	"github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// tapTwice sends a form again after the server has acted on it, and before the browser has heard so.
func tapTwice(site *consoletest.Site, b *browser.Browser, selector string) {
	at, served := b.Where(selector), site.Stall()
	b.Tap(at)
	<-served
	b.Tap(at)
}

func newestRuns(t *testing.T, site *consoletest.Site, want int) []run.Run {
	t.Helper()
	runs, err := site.Control.Runs(t.Context(), control.Filter{})
	if err != nil || len(runs) != want {
		t.Fatalf("there are %d runs, not %d: %v", len(runs), want, err)
	}
	return runs
}

func typedIn(b *browser.Browser, selector string) string {
	return browser.Eval[string](b, `document.querySelector("`+selector+`").value`)
}

func TestTwoTapsOnApproveHaveOneEffectAndTheTrueOutcome(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	id := pushAndWait(site, "v1", "a", "b", "c")
	address := site.Link(t, consoletest.Approver, id)
	b := signedIn(t, site, consoletest.Approver)
	b.DisableScript()
	for _, step := range []struct{ stack, page, button, during, after string }{
		{"a", site.URL + "/runs/" + id, "[aria-label='Approve a']", "a: approved by ann@example.com, applying", "a: approved by ann@example.com, applied"},
		{"b", address + "?plan=1", "button[value=approve]", "applying", "applied\n"},
	} {
		applying := site.Hold(job.Apply, step.stack)
		b.Open(step.page)
		tapTwice(site, b, step.button)
		b.Await("Go on to")
		running := applying.Claimed()
		b.Reload()
		picture(b, "approved-"+step.stack)
		harness.Contains(t, b.Text(), step.during)
		running.Release(pipelinetest.Succeed)
		if s := site.AwaitStack(id, step.stack, run.Applied); len(s.Gate.Decisions) != 1 {
			t.Errorf("%s has the decisions %+v", step.stack, s.Gate.Decisions)
		}
		// A second tap that comes after the response finds no other plan's button.
		if status := b.Reload(); status != http.StatusOK || pressableNames(b) != "" {
			t.Errorf("the outcome has status %d, and offers %s", status, pressableNames(b))
		}
		harness.Contains(t, b.Text(), step.after)
	}
}

func TestTheSecondHalfOfADoubleClickPressesNothing(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	id := pushAndWait(site, "v1", "app")
	b := signedIn(t, site, consoletest.Approver)
	b.Open(site.URL)
	b.Until(`document.querySelector(".has-script")`)
	b.TapAgain(b.Where("button[name=approve]"))
	b.Follow("button[name=reject]")
	site.Await(id, run.RunRejected)
}

func TestARetryIsOneRunThatSaysWhatItRetries(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	commit := func(subject, other string) {
		site.CommitFindings("", job.Findings{Subject: subject, Catalog: stack.Catalog{Stacks: []stack.Stack{pipelinetest.Stack("app", "v1"), pipelinetest.Stack("other", other)}}})
	}
	commit("Add the app", "v1")
	site.On(job.Plan, "app", pipelinetest.Fail("throttled"), pipelinetest.Fail("throttled again"))
	failed := site.Submit(run.Request{Stacks: []string{"app"}})
	site.Await(failed, run.RunFailed)
	commit("Mend a typo elsewhere", "v2")

	b := signedIn(t, site, consoletest.Planner)
	b.DisableScript()
	b.Open(site.URL + "/runs/" + failed)
	at, served := b.Where("#actions button"), site.Stall()
	b.Tap(at)
	<-served
	// Even a retry that has ended by the second tap is not started again.
	retry := newestRuns(t, site, 2)[0].ID
	site.Await(retry, run.RunFailed)
	b.Tap(at)
	b.Await("retries run " + failed)
	picture(b, "retry")
	b.Reload()
	newestRuns(t, site, 2)
	harness.Contains(t, b.Text(), "Retry of “Add the app”", retry)
	b.Open(site.URL + "/runs")
	harness.Contains(t, b.Text(), "Retry of “Add the app”", "retries run "+failed)
	harness.Lacks(t, b.Text(), "typo")
}

func TestAUsedLinkSaysWhatBecameOfEachStackAfterTheTimeout(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	id := pushAndWait(site, "v1", "a", "b")
	address, unused := site.Link(t, consoletest.Approver, id), site.Link(t, consoletest.Second, id)
	site.On(job.Apply, "b", pipelinetest.Fail("quota"))
	b := browser.New(t)
	b.Open(address)
	b.Follow("button[value=approve]")
	site.Await(id, run.RunFailed)
	site.Advance(48 * time.Hour)
	for address, title := range map[string]string{address: "This link has been used", unused: "This has been decided"} {
		b.Open(address)
		harness.Contains(t, strings.Join(strings.Fields(b.Text()), " "), title, "a applied Approved by ann@example.com", "b failed Approved by ann@example.com")
		harness.Lacks(t, b.Text(), "expired", "stepform retry")
	}
}

func TestARejectionHasItsCommentBesideIt(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	id := pushAndWait(site, "v1", "app")
	b := signedIn(t, site, consoletest.Approver)
	b.Open(site.URL)
	b.Type("textarea", "Not before <b>Friday</b>")
	b.Follow("button[name=reject]")
	picture(b, "rejected")
	beside := func(selector string) {
		t.Helper()
		harness.Contains(t, browser.Eval[string](b, `document.querySelector("`+selector+`").innerText`), "rejected by ann@example.com: Not before <b>Friday</b>")
	}
	beside("#stacks")
	beside("#detail")
	b.Open(site.URL + "/runs/" + id + "/plan?stack=app")
	beside("#gate")
}

func TestAFormThatDoesNotGoThroughSaysSoAndKeepsItsInput(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	id := pushAndWait(site, "v1", "a", "b")
	b := signedIn(t, site, consoletest.Approver)
	b.DisableScript()
	b.Size(390, 844)
	refused := func(button string, status int, parts ...string) {
		t.Helper()
		if got := b.Follow(button); got != status {
			t.Fatalf("status %d, not %d:\n%s", got, status, b.Text())
		}
		harness.Contains(t, b.Text(), parts...)
	}
	kept := func(selector, want string) {
		t.Helper()
		if got := typedIn(b, selector); got != want {
			t.Errorf("%s has %q, not %q", selector, got, want)
		}
	}
	const comment = `Checked "twice"; déjà vu`

	b.Open(site.URL + "/runs/" + id + "/plan?stack=b")
	b.Type("textarea", comment)
	b.SetCookie(site.URL, consoletest.Cookie, "")
	refused("button[name=approve]", http.StatusUnauthorized, "Nothing was decided", "Your session has ended")
	picture(b, "signed-out")
	b.SetCookie(site.URL, consoletest.Cookie, consoletest.Approver)
	b.Open(site.URL)
	picture(b, "signed-in-again")
	harness.Contains(t, browser.Eval[string](b, "document.title"), "Plan of b")
	kept("textarea", comment)

	b.Open(site.URL + "/runs/new")
	b.Click("[value=preview]")
	b.Type("[name=stacks]", "a")
	b.Click("[name=all]")
	refused("button.primary", http.StatusBadRequest, "Nothing was done: select stacks in one way")
	picture(b, "refused-form")
	kept("[name=stacks]", "a")
	kept("[name=kind]:checked", "preview")

	b.Open(site.URL + "/runs/" + id)
	kept("textarea", "")
	b.Type("textarea", comment)
	site.Commit(pipelinetest.Stack("a", "v1"), pipelinetest.Stack("b", "v2"))
	newer := site.Submit(run.Request{Stacks: []string{"b"}})
	site.Await(newer, run.Waiting)
	refused("footer button[name=approve]", http.StatusConflict, "Nothing was decided", "a: awaiting approval", "b: replaced by a newer run")
	picture(b, "stale-plan")
	b.Follow("a.primary")
	kept("textarea", comment)
	if got := site.Statuses(id) + " " + site.Statuses(newer); got != "a:awaiting_approval b:superseded b:awaiting_approval" {
		t.Errorf("the runs have %s", got)
	}
}

func TestALinkKeepsTheCommentWhenOnePlanIsStale(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	id := pushAndWait(site, "v1", "a", "b")
	b := browser.New(t)
	b.DisableScript()
	b.Open(site.Link(t, consoletest.Approver, id))
	b.Type("textarea", "Too risky")
	site.Approve(id, "b")
	b.Follow("button[value=reject]")
	harness.Contains(t, b.Text(), "Nothing was decided", "awaiting approval")
	b.Follow("a.primary")
	b.Follow("button[value=reject]")
	if s := site.AwaitStack(id, "a", run.Rejected); run.Rejection(s).Comment != "Too risky" {
		t.Errorf("the rejection is %+v", run.Rejection(s))
	}
}

func TestAFailedScriptIsWaivedOnItsRunsPage(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	staging := pipelinetest.Stack("staging", "v1")
	staging.Flow = &flow.Flow{Name: "smoke", Rounds: []flow.Round{{Apply: &flow.Hooks{After: []flow.Script{{Run: "probe"}}}}}}
	site.Commit(staging)
	site.On(job.Apply, "staging", pipelinetest.Work(func(j *pipelinetest.Job) (job.Result, error) {
		_, err := j.Do()
		return job.Result{Outcome: job.Failed, Error: "the script failed"}, err
	}))
	id := site.Submit(run.Request{})
	site.Approve(id, "staging")
	site.Await(id, run.RunFailed)

	b := signedIn(t, site, consoletest.Planner)
	b.DisableScript()
	b.Open(site.URL + "/runs/" + id)
	harness.Contains(t, b.Text(), "have yet to pass")
	harness.Lacks(t, b.Text(), "Waive the scripts")
	b.SetCookie(site.URL, consoletest.Cookie, consoletest.Approver)
	b.Reload()
	b.Type("#scripts textarea", "The probe is wrong")
	picture(b, "failed-script")
	tapTwice(site, b, "#scripts button")
	b.Await(consoletest.Approver + " has waived the scripts")
	b.Follow("#actions a")
	b.Follow("#actions button")
	site.Await(newestRuns(t, site, 2)[0].ID, run.Succeeded)
}
