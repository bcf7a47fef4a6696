package console_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/consoletest"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestDriftFromACheckToItsRemediation(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Base+"rules: [{match: '**', drift: {schedule: 'cron(0 6 * * ? *)', time_zone: Europe/Berlin}}]")
	site.Commit(pt.Stack("prod/db", "v1"), pt.Stack("prod/web", "v1"), pt.Stack("sandbox/toy", "v1"))
	site.Deploy(run.Request{})
	site.SetWorld("prod/db", "by hand")
	site.On(job.Drift, "prod/web", pt.Fail("no <b>credentials</b>"))
	planner, viewer := as(t, site, consoletest.Planner), as(t, site, consoletest.Viewer)
	planner.get("/drift").shows("3 unchecked", "cron(0 6 * * ? *) Europe/Berlin").press("Check now").onward()
	site.Quiet()

	viewer.get("/drift").shows("1 drifted", "1 failed", "1 clean", "no <b>credentials</b>").lacks("Check now").follow("1 to change").shows("by hand")
	viewer.get("/drift?status=failed").lacks("prod/db")
	viewer.get("/stacks").shows("drifted", "check failed").follow("prod/db").shows("first found").lacks("Remediate")
	as(t, site, consoletest.Elsewhere).get("/drift").shows("sandbox/toy").lacks("prod/", "1 drifted")
	form := url.Values{"repository": {"infra"}, "stack": {"prod/db"}}
	for _, person := range []string{consoletest.Viewer, consoletest.Elsewhere} {
		as(t, site, person).send(http.MethodPost, "/drift/remediate", form).is(http.StatusForbidden)
	}

	page, other := planner.get("/drift"), planner.get("/drift")
	first, second := page.press("Remediate").onward().address.Path, page.press("Remediate").onward().address.Path
	if first != second {
		t.Errorf("two presses led to %s and %s", first, second)
	}
	planner.get("/drift").shows("Under way")
	site.Approve(first[len("/runs/"):], "prod/db")
	site.Quiet()
	planner.get("/drift").shows("2 clean").lacks("1 drifted")
	other.press("Remediate").is(http.StatusConflict)
}

func TestDriftThatARuleHasTriedLeadsToItsDeploy(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, consoletest.Base+"rules: [{match: '**', drift: {remediate: true}}]")
	site.Commit(pt.Stack("db", "v1"))
	site.Deploy(run.Request{})
	site.SetWorld("db", "by hand")
	site.Submit(run.Request{Kind: run.Drift})
	site.Quiet()
	// The first task starts the deploy, and the second notes it.
	for range 2 {
		if _, err := site.DB.Outbox.Work(t.Context(), map[outbox.Kind]outbox.Handler{outbox.Remediate: site.Control.Drift().RemediateByRule}); err != nil {
			t.Fatal(err)
		}
	}
	site.Quiet()
	ann := as(t, site, consoletest.Approver)
	ann.get("/").press("Reject").onward()
	site.Quiet()
	for _, address := range []string{"/drift", "/stacks/show?stack=db"} {
		ann.get(address).is(http.StatusOK).follow("already tried").shows("rejected")
	}
}

func TestADeploymentOfModulesAloneHasEmptyLists(t *testing.T) {
	t.Parallel()
	site := consoletest.New(t, strings.Replace(consoletest.Deployment, "branch: main", "registry_only: true", 1)+"registry: [{module: acme/vpc/aws, repository: infra, read: ['*']}]")
	for _, address := range []string{"/drift", "/stacks", "/runs"} {
		as(t, site, consoletest.Admin).get(address).lacks("Check now", "Start a run")
	}
}
