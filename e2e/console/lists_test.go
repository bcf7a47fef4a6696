//go:build deployed

package console

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/browser"
	"github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

var replacingDatabase = pipelinetest.Plan(plan.Summary{
	Facts:     plan.Facts{Changes: true, Counts: plan.Counts{Add: 1, Destroy: 1}},
	Resources: []plan.Resource{{Address: "aws_db_instance.main", Action: "replace"}},
})

// pick chooses an option as a person does, and returns at once.
func pick(b *browser.Browser, name, option string) {
	browser.Eval[bool](b, picking(name, option))
}

func picking(name, option string) string {
	return fmt.Sprintf(`(list => { list.value = %q; return list.dispatchEvent(new Event("input", {bubbles: true})) })(document.querySelector("select[name=%s]"))`, option, name)
}

// keptTo picks a status, and requires the names that the list then has.
func keptTo(t *testing.T, b *browser.Browser, status, want string) {
	t.Helper()
	pick(b, "status", status)
	b.Until(fmt.Sprintf(`location.search.includes("status=%s")`, status))
	if got := browser.Eval[string](b, `[...document.querySelectorAll("td .name")].map(a => a.textContent).join(" ")`); got != want {
		t.Errorf("the filter %s keeps %q, want %q", status, got, want)
	}
}

// reads requires the parts in an element's text.
func reads(t *testing.T, b *browser.Browser, selector string, parts ...string) {
	t.Helper()
	got := browser.Eval[string](b, fmt.Sprintf(`document.querySelector(%q)?.innerText.replace(/\s+/g, " ") ?? ""`, selector))
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%s lacks %q: %s", selector, part, got)
		}
	}
}

func freezeAs(t *testing.T, site *consoletest.Site, person, pattern string) {
	t.Helper()
	actor, _ := access.ActorFor(site.Access.Config, person)
	if err := site.Control.Freeze(t.Context(), actor, "infra", pattern, "A failover is under way"); err != nil {
		t.Fatal(err)
	}
}

func TestAnApprovedStackReadsFrozenAndItsLiftListsIt(t *testing.T) {
	site := consoletest.New(t, consoletest.Deployment)
	site.Commit(pipelinetest.Stack("prod/db", "v1"), pipelinetest.Stack("sandbox/lab", "v1"))
	site.On(job.Plan, "prod/db", replacingDatabase)
	freezeAs(t, site, consoletest.Approver, "**")
	id := site.Submit(run.Request{Stacks: []string{"prod/db"}})
	site.Await(id, run.Waiting)

	b := signedIn(t, site, consoletest.Approver)
	b.Open(site.URL + "/runs/" + id)
	b.Follow("button[name=approve]")
	site.Quiet()
	for _, path := range []string{"/", "/runs", "/runs?status=frozen", "/runs/" + id, "/runs/" + id + "/plan?stack=prod/db"} {
		b.Open(site.URL + path)
		if got := browser.Eval[string](b, `[...new Set([...document.querySelectorAll(".badge")].map(e => e.textContent))].join()`); got != "frozen" {
			t.Errorf("%s has the labels %q", path, got)
		}
	}
	b.Open(site.URL + "/runs?status=awaiting_approval")
	reads(t, b, "main", "No run matches")

	b.Open(site.URL + "/freezes")
	b.Follow("td .button")
	reads(t, b, "main", "releases 1 approved plan", "prod/db", "by ann@example.com", "Lift and apply 1 plan, destroying 1")

	// A plan that is approved meanwhile is not released unseen.
	later := site.Submit(run.Request{Stacks: []string{"sandbox/lab"}})
	site.Approve(later, "sandbox/lab")
	b.Type("textarea", "All clear")
	b.Follow("button.primary")
	reads(t, b, "main", "Nothing was lifted", "sandbox/lab", "Lift and apply 2 plans")
	if got := site.Statuses(id); got != "prod/db:queued" || browser.Eval[string](b, `document.querySelector("textarea").value`) != "All clear" {
		t.Errorf("the run has %s, or the reason is lost", got)
	}
	inspect(t, b, "lift", browser.Eval[string](b, "location.href"))
	b.Follow("button.primary")
	reads(t, b, "main", "Nothing is frozen")
	site.Await(id, run.Succeeded)
	site.Await(later, run.Succeeded)
}

func TestStacksShowsWhatIsPendingAndFiltersByIt(t *testing.T) {
	site := consoletest.New(t, consoletest.Deployment)
	held := pipelinetest.Stack("legacy", "v1")
	held.Held = "its backend is not known until init"
	site.Commit(held, pipelinetest.Stack("data/orders", "v1"), pipelinetest.Stack("network", "v1"), pipelinetest.Kept("platform/dns", "v1"),
		pipelinetest.Stack("services/api", "v1"), pipelinetest.Stack("services/web", "v1"))
	site.Deploy(run.Request{Select: run.Changed})
	site.Deploy(run.Request{Stacks: []string{"data/orders", "network", "services/web"}})
	site.SetWorld("network", "by hand")
	site.Await(site.Submit(run.Request{Kind: run.Drift, Stacks: []string{"network"}}), run.Succeeded)
	freezeAs(t, site, consoletest.Second, "data/**")

	site.On(job.Plan, "data/orders", replacingDatabase)
	replacement := site.Submit(run.Request{Stacks: []string{"data/orders"}, Replace: []string{"aws_db_instance.main"}})
	site.Await(replacement, run.Waiting)
	if _, err := site.Client(consoletest.Second).Approve(t.Context(), replacement, api.Decide{}); err != nil {
		t.Fatal(err)
	}
	site.On(job.Plan, "services/web", pipelinetest.Fail("terraform plan failed: reading the load balancer: AccessDenied"))
	site.On(job.Apply, "platform/dns", pipelinetest.Work(func(j *pipelinetest.Job) (job.Result, error) {
		_, err := j.Lock()
		return job.Result{Outcome: job.Failed, Error: "the engine was killed"}, err
	}))
	site.Approve(site.Submit(run.Request{Stacks: []string{"platform/dns", "services/api", "services/web"}}), "platform/dns")
	site.Quiet()

	b := signedIn(t, site, consoletest.Viewer)
	for name, want := range map[string][]string{
		"services/api": {"awaiting approval", "1 to add", "needs 1 approval"},
		"services/web": {"failed", "AccessDenied"},
		"data/orders":  {"frozen 1 to destroy", "frozen by bob@example.com: A failover", "asked to replace aws_db_instance.main"},
	} {
		b.Open(site.URL + "/stacks?q=" + name)
		reads(t, b, "tbody", append(want, "unapplied")...)
		b.Follow("td .name")
		reads(t, b, ".facts", want...)
	}
	inspect(t, b, "pending-stack", site.URL+"/stacks/show?stack=data/orders")
	inspect(t, b, "pending-stacks", site.URL+"/stacks")
	keptTo(t, b, "unapplied", "data/orders platform/dns services/api services/web")
	keptTo(t, b, "held", "legacy")
	keptTo(t, b, "drifted", "network")
	keptTo(t, b, "frozen", "data/orders")
	keptTo(t, b, "locked", "platform/dns")
	keptTo(t, b, "applied", "network")
}

func TestARunStartsInTheRepositoryThatIsShown(t *testing.T) {
	site := consoletest.New(t, `version: 1
repositories:
  - {name: modules, provider: git, url: /srv/git/modules, registry_only: true}
  - {name: infra, provider: git, url: /srv/git/infra, branch: main}
  - {name: apps, provider: git, url: /srv/git/apps, branch: main}
people: [{email: ann@example.com}]
rules: [{repository: infra, match: '**'}, {repository: apps, match: '**'}]
registry: [{module: acme/vpc/aws, repository: modules, read: ['*']}]
`)
	site.Commit(pipelinetest.Stack("app", "v1"))
	b := signedIn(t, site, consoletest.Approver)
	for _, path := range []string{"/drift", "/stacks", "/stacks/graph", "/runs/new", "/freezes"} {
		b.Open(site.URL + path)
		if got := browser.Eval[string](b, `[...document.querySelector("select[name=repository]").options].map(o => o.value).join()`); got != "infra,apps" {
			t.Errorf("%s offers %s", path, got)
		}
	}
	for path, kind := range map[string]string{"/drift": "drift", "/stacks": "deploy", "/runs": "deploy"} {
		b.Open(site.URL + path)
		b.Until(`document.querySelector(".has-script")`)
		if !browser.Eval[bool](b, picking("repository", "apps")+`&& document.querySelector(".primary").closest("[inert]") !== null`) {
			t.Errorf("%s keeps the first repository's button until the answer comes", path)
		}
		b.Until(`location.search.includes("apps")`)
		if path == "/drift" {
			reads(t, b, "h1", "in apps")
		} else {
			b.Follow("a.primary")
		}
		b.Follow("button.primary")
		reads(t, b, "main", kind+" of apps")
	}
	for _, path := range []string{"/drift", "/stacks", "/runs/new"} {
		if status := b.Open(site.URL + path + "?repository=modules"); status != http.StatusBadRequest {
			t.Errorf("%s of a repository without stacks has the status %d", path, status)
		}
	}
}

func TestDriftOutlastsACanceledOrFailedCheck(t *testing.T) {
	site := consoletest.New(t, consoletest.Deployment)
	const long = "environments/production/eu-central-1/platform/network"
	site.Commit(pipelinetest.Stack("app", "v1"), pipelinetest.Stack(long, "v1"))
	site.Deploy(run.Request{})
	site.SetWorld(long, "by hand")
	site.Await(site.Submit(run.Request{Kind: run.Drift}), run.Succeeded)

	b := signedIn(t, site, consoletest.Planner)
	checking := site.Hold(job.Drift, long)
	b.Open(site.URL + "/drift")
	b.Follow("button.primary")
	j := checking.Claimed()
	b.Open(browser.Eval[string](b, "location.href"))
	b.Click(".confirm summary")
	b.Follow(".confirm button")
	j.Release(pipelinetest.Fail("interrupted"))
	site.Quiet()
	b.Open(site.URL + "/drift")
	reads(t, b, "#drift .meta", "1 drifted 1 clean")
	keptTo(t, b, "drifted", long)

	site.On(job.Drift, long, pipelinetest.Fail("terraform plan failed: "+strings.Repeat("the provider could not be reached ", 8)))
	site.Await(site.Submit(run.Request{Kind: run.Drift}), run.RunFailed)
	inspect(t, b, "drift-unchecked", site.URL+"/drift")
	reads(t, b, "#drift .meta", "1 drifted 1 failed 1 clean")
	keptTo(t, b, "drifted", long)
	keptTo(t, b, "failed", long)

	const linesOfRemediate = `(range => { range.selectNodeContents(document.querySelector("td button")); return range.getClientRects().length })(new Range())`
	for _, width := range []int64{720, 1280} {
		if b.Size(width, 800); browser.Eval[int](b, linesOfRemediate) != 1 {
			t.Errorf("Remediate breaks across lines at %d pixels", width)
		}
	}
}
