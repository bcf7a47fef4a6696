//go:build deployed

package console

import (
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/browser"
	"github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func tabTo(t *testing.T, b *browser.Browser, selector string) {
	t.Helper()
	for range 30 {
		if b.Press("\t"); browser.Eval[bool](b, "document.activeElement.matches('"+selector+"')") {
			if browser.Eval[string](b, "getComputedStyle(document.activeElement).outlineStyle") == "none" {
				t.Errorf("%s does not show that it has the focus", selector)
			}
			return
		}
	}
	t.Fatalf("the keyboard does not reach %s", selector)
}

func TestSearchAndApproveByKeyboard(t *testing.T) {
	scene := consoletest.NewScene(t)
	b := signedIn(t, scene.Site, consoletest.Approver)
	b.Open(scene.URL)
	tabTo(t, b, ".skip")
	b.Press("\r")
	tabTo(t, b, "h3 a")
	b.Press("\r")
	b.Await("Fold all")

	// The driver types a key even when the page has taken it as a shortcut.
	b.Press("/\brotation")
	b.Await("1 of 3 match")
	if text := b.Text(); strings.Contains(text, "aws_db_instance") || !strings.Contains(text, "Orders at rest") {
		t.Errorf("the search shows:\n%s", text)
	}
	tabTo(t, b, ".diff summary")
	b.Press("\r")
	b.Await("Unfold all")
	b.Click("[data-fold]")
	b.Await("Orders at rest")

	// Enter in the comment must not decide.
	tabTo(t, b, "textarea")
	b.Press("Checked\rtwice")
	tabTo(t, b, "button[name=approve]")
	b.Press("\r")
	if s := scene.AwaitStack(scene.Waiting, "data/orders", run.Applied); s.Gate.Decisions[0].Comment != "Checked\ntwice" {
		t.Errorf("the decision is %+v", s.Gate.Decisions)
	}
	scene.AwaitStack(scene.Waiting, "services/api", run.AwaitingApproval)
}

func TestARunIsFollowedFromCheckoutToApply(t *testing.T) {
	site := consoletest.New(t, consoletest.Deployment)
	site.Commit(pipelinetest.Stack("app", "v1"))
	checkout, planning, applying := site.Hold(job.Checkout, ""), site.Hold(job.Plan, "app"), site.Hold(job.Apply, "app")
	b := signedIn(t, site, consoletest.Approver)
	b.Open(site.URL + "/runs/new")
	b.Follow("button.primary")
	prints := func(j *pipelinetest.Job, lines ...string) {
		t.Helper()
		for _, line := range lines {
			if _, err := j.Beat(line + "\n"); err != nil {
				t.Fatal(err)
			}
			b.Await(line)
		}
		j.Release(pipelinetest.Succeed)
	}
	prints(checkout.Claimed(), "fetching")
	prints(planning.Claimed(), "<b>refreshing</b>", "planned")
	b.Follow("#toast li a")
	b.Follow("button[name=approve]")
	prints(applying.Claimed(), "creating")
	b.Await("succeeded")
	b.Until(`!document.querySelector("pre[data-more]")`)
	if log := browser.Eval[string](b, `document.querySelector("pre.log").textContent`); log != "<b>refreshing</b>\nplanned\nplan app\ncreating\napply app\n" {
		t.Errorf("the log is %q", log)
	}
}

func TestAPhoneWithoutScriptCanDoItAll(t *testing.T) {
	scene := consoletest.NewScene(t)
	b := signedIn(t, scene.Site, consoletest.Approver)
	b.DisableScript()
	b.Size(390, 844)
	b.Open(scene.URL + scene.Pages()["plan"])
	b.Type("input[type=search]", "rotation")
	b.Follow("button.unscripted")
	b.Await("1 of 3 match")

	b.Open(scene.URL)
	if !browser.Eval[bool](b, `document.querySelector(".destroys").getBoundingClientRect().bottom < innerHeight`) {
		t.Error("what is destroyed is not on the first screen")
	}
	b.Follow("footer button[name=approve]")
	scene.AwaitStack(scene.Waiting, "data/orders", run.Applied)
	scene.AwaitStack(scene.Waiting, "services/api", run.Applied)
}
