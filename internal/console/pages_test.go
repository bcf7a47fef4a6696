package console_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
	ct "github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestPagesSayWhatPeopleNeed(t *testing.T) {
	t.Parallel()
	scene := ct.NewScene(t)
	admin, pages := as(t, scene.Site, ct.Admin), scene.Pages()
	for name, want := range map[string][]string{
		"waiting": {
			"sandbox/** in infra is frozen by bob", "2 plans wait for you", "Encrypt the orders database", "#412", "by github:pat",
			"data/orders", "1 to destroy", "replace aws_db_instance.replica", "services/api", "Approve 2 stacks, destroying 1",
		},
		"runs": {"Encrypt the orders database", "awaiting approval", "Delegate the shop's zone", "failed", "Add the shop's", "succeeded", "6 stacks"},
		"run":  {"awaiting approval", "services/worker", "waits for data/orders", "network", "applied", "Run started", "Plan", "Approval under way", "$ terraform plan"},
		"failed-run": {
			"platform/dns", "failed", "Run started", "Plan", "Approval", "Approved by ann@example.com, through api", "Apply", "Failed", "aws_route53_zone.shop: Creating",
		},
		"plan":         {"data/orders", "replace aws_db_instance.replica", "forces replacement", "(sensitive value)", "kms:Decrypt", "aws_kms_key.orders", "Approve, destroying 1"},
		"stacks":       {"data/orders", "unapplied", "awaiting approval", "network", "applied", "platform/dns", "unapplied locked", "failed", "sandbox/lab", "applied frozen"},
		"graph":        {"network: applied", "data/orders: unapplied", "services/worker", "services/api", "Without dependencies", "platform/dns"},
		"stack":        {"approved by ann@example.com", "awaiting approval", "#412", "Kept by Stepform", "network", "services/worker", "State versions", "run " + scene.First},
		"locked-stack": {"did not finish", "Run " + scene.Failed + " locked the state"},
		"freezes":      {"sandbox/**", "A load test runs until Friday", ct.Second},
		"audit":        {"freeze", ct.Second, "approve", "ann@example.com through api", "network", scene.Waiting, "plan "},
	} {
		admin.get(pages[name]).shows(want...)
	}
	admin.get("/").lacks("storage_encrypted").follow("data/orders").shows("storage_encrypted").follow("Log").follow("Checkout's log").shows("4 stacks selected")
	as(t, scene.Site, ct.Viewer).get("/").shows("Nothing waits for you", "waiting for others", "Encrypt the orders database")
	as(t, scene.Site, ct.Elsewhere).get(pages["run"]).shows("4 stacks on which you have no role")

	for address, only := range map[string][2]string{
		"/runs?status=awaiting_approval": {"Encrypt", "Delegate"},
		"/runs?status=failed":            {"Delegate", "Encrypt"},
		"/runs?status=running":           {"No run matches", "Encrypt"},
		"/runs?kind=drift":               {"No run matches", "Encrypt"},
		"/stacks?q=SERVICES+api":         {"services/api", "services/worker"},
		"/stacks?status=applied":         {"network", "platform/dns"},
		"/stacks/graph?q=api":            {"network", "data/orders"},
		"/audit?q=friday":                {"freeze", "approve"},
	} {
		admin.get(address).shows(only[0]).lacks(only[1])
	}
	for address, status := range map[string]int{
		"/nowhere": 404, "/runs/nonsense": 404, pages["run"] + "/plan": 400, pages["run"] + "/plan?stack=none": 404, pages["run"] + "?stack=none": 404,
		pages["run"] + "?cursor=x": 400, pages["run"] + "?skip=-5&page=-1": 200, "/stacks?repository=none": 404, "/runs?x=%zz": 400,
		pages["run"] + "/plan?stack=services/worker": http.StatusSeeOther,
	} {
		admin.send(http.MethodGet, address, nil).is(status)
	}
}

func TestAnEmptyDeploymentHasEveryPage(t *testing.T) {
	t.Parallel()
	admin := as(t, ct.New(t, ct.Deployment), ct.Admin)
	for address, want := range map[string]string{
		"/": "Nothing waits", "/runs": "No run", "/stacks": "first deploy", "/stacks/graph": "first deploy",
		"/freezes": "Nothing is frozen", "/audit": "No event", "/audit/export": "no event",
	} {
		admin.get(address).shows(want)
	}
}

// waiting starts a deploy of one stack, and returns its id once it awaits approval.
func waiting(site *ct.Site, author string) string {
	site.Land(run.Change{Number: "7", Authors: []string{author}}, pipelinetest.Stack("app", "v1"))
	id := site.Submit(run.Request{})
	site.Await(id, run.Waiting)
	return id
}

func TestAnOverduePlanIsNotOffered(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	id, ann := waiting(site, "github:pat"), as(t, site, ct.Approver)
	home := ann.get("/").shows("first apply, onto empty state")
	site.Advance(25 * time.Hour)
	ann.get("/").shows("Nothing waits")
	ann.get("/runs/"+id).shows("expired", "Retry").lacks("/decide")
	ann.get("/runs/" + id + "/plan?stack=app").shows("expired").lacks("/decide")
	home.press("Approve").is(http.StatusConflict).shows("expired")
}

func TestALostPlanDoesNotHideTheRest(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	id := waiting(site, "github:pat")
	site.Intercept(func(op pipelinetest.Op, do func() error) error {
		if op.Verb == pipelinetest.GetObject {
			return store.ErrNotFound
		}
		return do()
	})
	ann := as(t, site, ct.Approver)
	ann.get("/").shows("app", "1 to add")
	ann.send(http.MethodGet, "/runs/"+id+"/plan?stack=app", nil).is(http.StatusNotFound).shows("no longer stored")
}

func TestAFailedCheckoutShowsWhyAndCanBeRetried(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	site.Commit(pipelinetest.Stack("app", "v1"))
	site.On(job.Checkout, "", pipelinetest.Fail("the remote hung up"))
	id := site.Submit(run.Request{})
	site.Await(id, run.RunFailed)
	site.AwaitStack(runOf(as(t, site, ct.Planner).get("/runs/"+id).shows("the remote hung up", "Checkout").press("Retry")), "app", run.AwaitingApproval)
}

func TestWithoutAForgeTheCommitsAuthorIsNamed(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	site.CommitFindings("", job.Findings{Catalog: stack.Catalog{Stacks: []stack.Stack{pipelinetest.Stack("app", "v1")}}, Author: "Pat <pat@example.com>"})
	site.Await(site.Submit(run.Request{}), run.Waiting)
	as(t, site, ct.Approver).get("/").shows("by Pat <pat@example.com> (unverified)")
}
