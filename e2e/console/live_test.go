//go:build deployed

package console

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit/browser"
	"github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// pushAndWait deploys that version of the stacks, and returns the run once they all await approval.
func pushAndWait(site *consoletest.Site, version string, names ...string) string {
	var stacks []stack.Stack
	for _, name := range names {
		stacks = append(stacks, pipelinetest.Stack(name, version))
	}
	site.Commit(stacks...)
	id := site.Submit(run.Request{})
	site.Await(id, run.Waiting)
	site.Quiet()
	return id
}

func destroying(n int) pipelinetest.Script {
	summary := plan.Summary{Facts: plan.Facts{Changes: true, Counts: plan.Counts{Destroy: n}}}
	for i := range n {
		summary.Resources = append(summary.Resources, plan.Resource{Address: fmt.Sprintf("aws_db_instance.orders[%d]", i), Action: "delete"})
	}
	return pipelinetest.Plan(summary)
}

// pressable is the buttons that would act on one tap.
const pressable = `[...document.querySelectorAll("main form[method=post] button:enabled")].filter(b => !b.closest("details:not([open])"))`

func pressableNames(b *browser.Browser) string {
	return browser.Eval[string](b, pressable+`.map(b => b.ariaLabel ?? b.textContent).join(", ")`)
}

// holdStill returns a check that, in every frame since, each pressable button was one of those now, in its place.
func holdStill(t *testing.T, b *browser.Browser) (check func()) {
	t.Helper()
	b.Until(`document.querySelector(".has-script")`)
	browser.Eval[bool](b, `{
		const describe = () => `+pressable+`.map(b => [b.textContent, b.value, b.form.action, b.getBoundingClientRect().x, b.getBoundingClientRect().y].join(" "));
		const first = describe(), look = () => describe().filter(b => !first.includes(b)).forEach(b => strays.add(b));
		window.strays = new Set();
		new MutationObserver(look).observe(document.body, {subtree: true, childList: true, attributes: true});
		true
	}`)
	return func() {
		t.Helper()
		if strays := browser.Eval[[]string](b, "[...strays]"); len(strays) > 0 {
			t.Errorf("buttons appeared, changed or moved: %q", strays)
		}
	}
}

func picture(b *browser.Browser, name string) {
	if *screenshots != "" {
		b.ScreenshotWindow(filepath.Join(*screenshots, name+".png"))
	}
}

func TestAPushNeverPutsAnotherPlanUnderThePointer(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	pushAndWait(site, "v1", "app")
	b := signedIn(t, site, consoletest.Approver)
	b.Open(site.URL)
	still, approve := holdStill(t, b), b.Where("button[name=approve]")

	// For a while nothing waits, which must not make the page forget what it showed.
	planning := site.Hold(job.Plan, "app")
	site.Commit(pipelinetest.Stack("app", "v2"))
	newer := site.Submit(run.Request{})
	b.Await("app: replaced by a newer run")
	planning.Claimed().Release(destroying(2))
	b.Await("app has a plan for you to read: 2 to destroy")
	picture(b, "replaced")
	still()
	b.Tap(approve)

	b.Follow("#toast li:last-child a")
	harness.Contains(t, b.Text(), "aws_db_instance.orders[1]", "Approve, destroying 2")
	if got := site.Statuses(newer); got != "app:awaiting_approval" {
		t.Errorf("the tap left %s", got)
	}
}

func TestAColleaguesDecisionTurnsButtonsOffWhereTheyStand(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	id := pushAndWait(site, "v1", "a", "b", "c")
	b := signedIn(t, site, consoletest.Approver)
	b.Open(site.URL + "/runs/" + id)
	still := holdStill(t, b)
	if _, err := site.Client(consoletest.Second).Approve(t.Context(), id, api.Decide{Plans: []api.RunPlanRef{{Stack: "a"}}}); err != nil {
		t.Fatal(err)
	}
	b.Await("a: approved by " + consoletest.Second + ", applied")
	picture(b, "colleague")
	still()
	if got := pressableNames(b); got != "Approve b, Reject b, Approve c, Reject c" {
		t.Errorf("the page offers %s", got)
	}
	b.Follow("[aria-label='Approve b']")
	site.AwaitStack(id, "b", run.Applied)
}

func TestNewsAboveAButtonDoesNotMoveIt(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	pushAndWait(site, "v1", "app")
	b := signedIn(t, site, consoletest.Approver)
	b.Open(site.URL)
	still := holdStill(t, b)
	if err := site.Control.Freeze(t.Context(), access.Itself, "", "**", "A failover"); err != nil {
		t.Fatal(err)
	}
	b.Await("This page has changed")
	still()
	b.Follow("#toast > a")
	harness.Contains(t, b.Text(), "apply will wait")
}

func TestRetryDoesNotTakeThePlaceOfCancel(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	site.Commit(pipelinetest.Stack("app", "v1"))
	planning := site.Hold(job.Plan, "app")
	id := site.Submit(run.Request{})
	running := planning.Claimed()
	b := signedIn(t, site, consoletest.Planner)
	b.Open(site.URL + "/runs/" + id)
	still := holdStill(t, b)
	running.Release(pipelinetest.Fail("no such provider"))
	b.Await("The run has ended as failed, and can be retried")
	b.Until(`document.querySelector("#head .badge.bad")`)
	still()
	b.Follow("#toast > a")
	if got := pressableNames(b); got != "Retry, Retry stack" {
		t.Errorf("the page offers %s", got)
	}
}

func TestAPlansPageNoticesThatItHasEnded(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	site.On(job.Plan, "app", destroying(1))
	id := pushAndWait(site, "v1", "app")
	b := signedIn(t, site, consoletest.Approver)
	b.Open(site.URL + "/runs/" + id + "/plan?stack=app")
	b.Type("textarea", "Half a thought")
	still := holdStill(t, b)

	// The plan goes stale at its apply, and the same stack of the same run gets another.
	site.On(job.Apply, "app", pipelinetest.Stale)
	site.On(job.Plan, "app", destroying(3))
	site.Approve(id, "app")
	b.Await("app: replaced by a newer plan")
	b.Await("3 to destroy")
	picture(b, "plan-ended")
	still()
	harness.Lacks(t, b.Text(), "orders[2]")
	if typed := browser.Eval[string](b, `document.querySelector("textarea").value`); typed != "Half a thought" || pressableNames(b) != "" {
		t.Errorf("the page has %q, and offers %s", typed, pressableNames(b))
	}
	// Nor does a search bring the newer plan under the older one's heading.
	b.Type("input[type=search]", "o")
	b.Await("Read the newer one from its start")

	site.Quiet()
	b.Open(site.Link(t, consoletest.Approver, id))
	site.Approve(id, "app")
	b.Await("This link has been used")
	if got := pressableNames(b); got != "" {
		t.Errorf("the link's page offers %s", got)
	}
}

func TestAPageSaysThatItIsOffline(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	b := signedIn(t, site, consoletest.Approver)
	for _, path := range []string{"/", "/stacks"} {
		b.Open(site.URL + path)
		b.Until(`document.querySelector(".has-script")`)
		site.SetDown(true)
		b.Await("Offline: the server has not answered since")
		picture(b, "offline")
		site.SetDown(false)
		b.Until(`!document.body.innerText.includes("Offline")`)
	}
}

// inReach fails unless a tap would reach the element without scrolling, and it has those words.
func inReach(t *testing.T, b *browser.Browser, selector, words string) {
	t.Helper()
	at := b.Where(selector)
	if got := browser.Eval[string](b, fmt.Sprintf(`document.elementFromPoint(%f, %f)?.closest(%q)?.textContent ?? ""`, at.X, at.Y, selector)); got != words {
		t.Errorf("%s has %q at %v, not %q", browser.Eval[string](b, "location.pathname"), got, at, words)
	}
}

func TestOnAPhoneTheDecisionAndItsDestroysStayInReach(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Deployment)
	long := strings.Repeat("Error: the provider said a great deal about this resource.\n", 130)
	names := strings.Fields("db s1 s2 s3 s4 s5 s6 s7 s8")
	site.On(job.Plan, "db", destroying(150))
	id := pushAndWait(site, "v1", names...)
	if _, err := site.DB.UpdateRun(t.Context(), id, func(r *run.Run) error { r.Warnings = strings.Split(long, "\n"); return nil }); err != nil {
		t.Fatal(err)
	}
	address := site.Link(t, consoletest.Approver, id)
	b := signedIn(t, site, consoletest.Approver)
	b.DisableScript()
	b.Size(390, 844)
	for _, page := range []struct{ name, address, words string }{
		{"plan", site.URL + "/runs/" + id + "/plan?stack=db", "Approve, destroying 150"},
		{"run", site.URL + "/runs/" + id, "Approve 9 stacks, destroying 150"},
		{"link", address, "Approve all 9, destroying 150"},
		{"link-plan", address + "?plan=0", "Approve, destroying 150"},
		{"waiting", site.URL, "Approve 9 stacks, destroying 150"},
	} {
		if status := b.Open(page.address); status != http.StatusOK {
			t.Fatalf("%s: status %d", page.name, status)
		}
		picture(b, "phone-"+page.name)
		inReach(t, b, ".verdict .primary", page.words)
		browser.Eval[bool](b, "scrollTo(0, 900), true")
		inReach(t, b, ".verdict .primary", page.words)
	}
	if got := browser.Eval[string](b, `document.querySelector(".review button").textContent`); got != "Approve, destroying 150" {
		t.Errorf("the stack's own button says %q", got)
	}

	site.On(job.Apply, "db", pipelinetest.Fail(long))
	site.Approve(id, "db")
	site.AwaitStack(id, "db", run.Failed)
	b.Open(site.URL + "/runs/" + id + "?stack=db#log")
	picture(b, "phone-error")
	inReach(t, b, "#stack-actions button", "Retry stack")
	if !browser.Eval[bool](b, `document.querySelector("#steps").getBoundingClientRect().top < innerHeight`) {
		t.Error("the error pushes the timeline and the log out of the window")
	}
}
