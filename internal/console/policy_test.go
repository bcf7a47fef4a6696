package console_test

import (
	"net/http"
	"testing"

	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/consoletest"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestADenialIsWaivedWithAReason(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Base+"rules: [{match: final}, {match: '**', waivers: [sre]}]\n")
	site.Enforce("terraform_data", "",
		policy.Finding{Level: policy.Deny, Rule: "deny_name", Mandatory: true, Message: "<i>orders</i> is taken"},
		policy.Finding{Level: policy.Warn, Rule: "warn", Message: "it is Friday"})
	site.Commit(pt.Stack("app", "v1"), pt.Stack("final", "v1"))
	id := site.Submit(run.Request{})
	site.AwaitStack(id, "final", run.Blocked)
	site.Await(id, run.Waiting)
	findings := []string{"<i>orders</i> is taken", "deny_name, mandatory", "it is Friday"}
	for _, address := range []string{"", "?stack=final", "/plan?stack=app", "/plan?stack=final"} {
		as(t, site, consoletest.Viewer).get("/runs/" + id + address).shows(findings...).lacks("Waive the denial")
	}
	page := as(t, site, consoletest.Approver).get("/").shows(findings...).shows("needs a waiver from sre")
	if page.find("button", "Approve") != nil {
		t.Error("a denied plan can be approved")
	}
	page.press("Waive the denial").is(http.StatusBadRequest).shows("needs a reason")
	page = page.press("Waive the denial", "comment", "ticket 7").onward().follow("Go on to 1 waiting plan").shows("Waived by "+consoletest.Approver, "ticket 7")
	page.press("Approve").onward()
	site.AwaitStack(id, "app", run.Applied)
}

func TestAPreviewsDenialIsWaivedOnItsPlansPage(t *testing.T) {
	t.Parallel()
	scene := consoletest.NewGuarded(t)
	approver, plan := as(t, scene.Site, consoletest.Approver), scene.Pages()["denied-preview-plan"]
	for _, address := range scene.Pages() {
		approver.get(address).lacks("style=", "ZgotmplZ")
	}
	as(t, scene.Site, consoletest.Planner).get(plan).shows("holds data", "Monthly cost").lacks("Waive the denial")
	approver.get(plan).press("Waive the denial", "comment", "ticket 7").onward().shows("Waived by "+consoletest.Approver, "ticket 7")
	approver.get(plan).lacks("Waive the denial")
	approver.get(scene.Pages()["denied-plan"]).shows("Waive the denial")
}
