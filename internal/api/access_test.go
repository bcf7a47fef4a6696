package api_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/registry"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// The callers, each with more power than the one before.
const (
	stranger = "stranger@example.com"
	viewer   = "viewer@example.com"
	planner  = "planner@example.com"
)

var callers = []string{"", stranger, viewer, planner, pt.Ann, pt.Admin}

var withRoles = strings.Replace(pt.Deployment, "admins:", `  - {email: viewer@example.com, teams: [readers]}
  - {email: planner@example.com, teams: [developers]}
admins:`, 1) + `access:
  - {match: '*', teams: {readers: viewer, developers: planner}}
  - {match: '**', teams: {sre: approver}}
waivers: [sre]
registry: [{module: acme/vpc/aws, read: [readers, developers], publish: [sre]}]
`

// busy returns a run in which "a" is applied onto kept state, the apply of
// "failed" left an errored state, "denied" awaits a waiver, and the rest await approval.
func busy(t *testing.T, request run.Request) (*pt.Rig, string) {
	t.Helper()
	t.Parallel()
	rig := pt.New(t, withRoles)
	rig.Enforce("forbidden", "", policy.Finding{Level: policy.Deny, Rule: "deny", Message: "no"})
	rig.Commit(pt.Kept("a", "v1"), pt.Stack("denied", "forbidden"), pt.Stack("failed", "v1"), pt.Stack("x", "v1"), pt.Stack("y", "v1"), pt.Stack("z", "v1"), pt.Stack("prod/db", "v1"))
	rig.On(job.Plan, "x", pt.Vanish)
	rig.On(job.Apply, "failed", pt.Work(func(j *pt.Job) (job.Result, error) {
		return job.Result{Outcome: job.Failed, Error: "the backend refused", ErroredState: true}, j.Upload(job.ObjectErroredState, pt.State("errored", 1))
	}))
	id := rig.Submit(request)
	rig.Approve(id, "a", "failed")
	rig.Await(id, run.Waiting)
	rig.Quiet()
	return rig, id
}

// keys lists what would let a caller claim a job or wake an execution.
func keys(t *testing.T, rig *pt.Rig) (all []string) {
	t.Helper()
	runs, err := rig.Control.Runs(t.Context(), control.Filter{})
	must(t, err)
	for _, r := range runs {
		stacks, err := rig.DB.Stacks(t.Context(), r)
		must(t, err)
		all = append(all, r.Checkouts...)
		for _, s := range stacks {
			for _, j := range s.Jobs {
				all = append(all, j.ID)
			}
			if s.Token != "" {
				all = append(all, s.Token)
			}
		}
	}
	return all
}

// requests has a call that works for every route, and the least caller who may make it.
var requests = []struct{ pattern, query, body, least string }{
	{"GET /whoami", "", "", viewer},
	{"GET /doctor", "", "", pt.Ann},
	{"GET /repositories", "", "", viewer},
	{"GET /stacks", "", "", viewer},
	{"GET /runs", "", "", viewer},
	{"GET /runs/{run}", "", "", viewer},
	{"GET /runs/{run}/plan", "?stack=x", "", viewer},
	{"GET /runs/{run}/diff", "?stack=x", "", viewer},
	{"GET /runs/{run}/log", "?stack=x", "", viewer},
	{"GET /runs/{run}/errored-state", "?stack=failed", "", pt.Admin},
	{"POST /runs", "", `{"kind": "preview", "stacks": ["a"]}`, planner},
	{"POST /runs/{run}/approve", "", `{"plans": [{"stack": "x"}], "comment": "fine"}`, pt.Ann},
	{"POST /runs/{run}/reject", "", `{"plans": [{"stack": "y"}]}`, pt.Ann},
	{"POST /runs/{run}/waive", "", `{"plans": [{"stack": "denied"}], "reason": "a test"}`, pt.Ann},
	{"POST /runs/{run}/cancel", "", `{"stacks": ["z"]}`, planner},
	{"POST /runs/{run}/resume", "", "", planner},
	{"POST /runs/{run}/retry", "", `{"stacks": ["failed"]}`, planner},
	{"POST /freeze", "", `{"reason": "an incident"}`, pt.Ann},
	{"GET /freezes", "", "", viewer},
	{"GET /freezes/lift", "", "", pt.Ann},
	{"POST /unfreeze", "", "{}", pt.Ann},
	{"GET /state", "?stack=a", "", pt.Admin},
	{"GET /state/history", "?stack=a", "", pt.Admin},
	{"POST /state/list", "", `{"stack": "a"}`, pt.Admin},
	{"POST /state/show", "", `{"stack": "a", "address": "terraform_data.this"}`, pt.Admin},
	{"POST /state/purge", "", `{"stack": "a", "keep": 1}`, pt.Admin},
	{"POST /state/upload", "", `{"stack": "a"}`, pt.Admin},
	{"POST /state/push", "", `{"stack": "a", "upload": "{upload}"}`, pt.Admin},
	{"POST /state/mv", "", `{"stack": "a", "from": "terraform_data.this", "to": "terraform_data.that"}`, pt.Admin},
	{"POST /state/rm", "", `{"stack": "a", "addresses": ["terraform_data.that"]}`, pt.Admin},
	{"POST /state/dismiss", "", `{"run": "{blocked}", "stack": "failed"}`, pt.Admin},
	{"POST /state/move", "", `{"stack": "a", "to": "elsewhere"}`, pt.Admin},
	{"POST /state/unlock", "", `{"stack": "a"}`, pt.Admin},
	{"POST /signals", "", `{"name": "ready"}`, planner},
	{"GET /signals", "", "", viewer},
	{"POST /drift", "", `{"stacks": ["a"]}`, planner},
	{"GET /drift", "", "", viewer},
	{"POST /uploads", "", "{}", planner},
	{"POST /modules/upload", "", `{"module": "acme/vpc/aws", "version": "1.0.0"}`, pt.Ann},
	{"POST /modules/publish", "", `{"module": "acme/vpc/aws", "version": "1.0.0", "upload": "{archive}"}`, pt.Ann},
	{"GET /modules", "", "", viewer},
	{"GET /modules/show", "?module=acme/vpc/aws", "", viewer},
	{"POST /suspend", "", `{"name": "cy@example.com"}`, pt.Admin},
	{"GET /suspensions", "", "", pt.Admin},
	{"POST /reinstate", "", `{"name": "cy@example.com"}`, pt.Admin},
	{"GET /audit", "", "", pt.Admin},
}

// keyringRoutes need a Keyring, which the rig does not have.
var keyringRoutes = []string{"GET /tokens", "POST /tokens", "POST /tokens/revoke", "POST /console-link", "POST /sign-out"}

func TestEveryRouteNeedsATokenAndHasARequest(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	for _, pattern := range api.Patterns() {
		equal(t, pattern, ask(rig, "", strings.Replace(pattern, "{run}", "any", 1), "{}").Code, http.StatusUnauthorized)
	}
	left := slices.DeleteFunc(api.Patterns(), func(pattern string) bool { return slices.Contains(keyringRoutes, pattern) })
	for _, c := range requests {
		left = slices.DeleteFunc(left, func(pattern string) bool { return pattern == c.pattern })
	}
	if len(left) > 0 {
		t.Errorf("add %q to requests, in access_test.go", left)
	}
}

func TestEveryRouteNeedsItsRoleMatchesItsSchemaAndLeaksNoKey(t *testing.T) {
	rig, id := busy(t, run.Request{})
	upload, err := rig.Control.State(t.Context(), access.Itself, "", "a")
	must(t, err)
	name, link, err := upload.Upload(t.Context())
	must(t, err)
	rig.Mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, link, bytes.NewReader(pt.State("lineage-a", 2))))
	packed, err := archive.Module{"main.tf": {Content: []byte("locals {}")}}.Pack()
	must(t, err)
	module, link, err := registry.Registry{DB: rig.DB, Access: rig.Access}.Upload(t.Context(), access.Itself, "acme/vpc/aws", "1.0.0")
	must(t, err)
	rig.Mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, link, bytes.NewReader(packed)))
	blocked := rig.Submit(run.Request{Stacks: []string{"failed"}})
	rig.Await(blocked, run.RunFailed)
	fill := strings.NewReplacer("{run}", id, "{blocked}", blocked, "{upload}", name, "{archive}", module).Replace

	secrets, said := keys(t, rig), ""
	for _, c := range requests {
		for i, who := range callers[:slices.Index(callers, c.least)+1] {
			answer, want := ask(rig, who, fill(c.pattern+c.query), fill(c.body)), http.StatusForbidden
			if who == c.least {
				want = http.StatusOK
			} else if i <= slices.Index(callers, stranger) {
				want = http.StatusUnauthorized
			}
			if answer.Code != want {
				t.Errorf("%s as %q: got %d %s, want %d", c.pattern, who, answer.Code, answer.Body, want)
			}
			conforms(t, c.pattern, answer)
			equal(t, "caching", answer.Header().Get("Cache-Control"), "no-store")
			said += answer.Body.String()
		}
		rig.Quiet()
		secrets = append(secrets, keys(t, rig)...)
		if strings.HasPrefix(c.pattern, "GET") {
			equal(t, c.pattern+" as an admin", ask(rig, pt.Admin, fill(c.pattern+c.query), "").Code, http.StatusOK)
		}
	}
	for _, secret := range secrets {
		if strings.Contains(said, secret) {
			t.Errorf("a response has the token or job id %s", secret)
		}
	}
}

func TestAStackIsHiddenFromThoseWithNoRoleOnIt(t *testing.T) {
	rig, id := busy(t, run.Request{})
	for _, line := range []string{"GET /runs", "GET /runs/" + id, "GET /stacks", "GET /drift"} {
		equal(t, line+" shows it to a planner", strings.Contains(ask(rig, planner, line, "").Body.String(), "prod/db"), false)
		equal(t, line+" shows it to an approver", strings.Contains(ask(rig, pt.Ann, line, "").Body.String(), "prod/db"), true)
	}
	for line, body := range map[string]string{
		"GET /runs/" + id + "/diff?stack=prod/db":       "",
		"GET /runs/" + id + "/plan?stack=prod/db":       "",
		"GET /runs/" + id + "/log?stack=./x/../prod/db": "",
		"POST /runs/" + id + "/cancel":                  "{}",
		"POST /runs":                                    `{"stacks": ["x/../prod/db"]}`,
	} {
		if code := ask(rig, planner, line, body).Code; code != http.StatusForbidden && code != http.StatusNotFound {
			t.Errorf("%s: %d", line, code)
		}
	}
	all, err := rig.Client(planner).Start(t.Context(), api.RunRequest{Select: run.All})
	must(t, err)
	rig.Await(all.ID, run.Waiting)
	rig.Quiet()
	equal(t, "the planner's run has it", strings.Contains(rig.Statuses(all.ID), "prod/db"), false)
	rig.Approve(id, "prod/db")
}

func TestLocalRunsAreHiddenEvenFromARemoteAdmin(t *testing.T) {
	rig, id := busy(t, run.Request{Dir: "/home/infra"})
	repository := rig.Show(id).Repository
	for _, c := range requests {
		if strings.Contains(c.pattern, "{run}") {
			refusal(t, c.pattern, ask(rig, pt.Admin, strings.Replace(c.pattern+c.query, "{run}", id, 1), c.body), http.StatusNotFound, "there is no run")
		}
	}
	for _, line := range []string{"GET /runs", "GET /runs?open=true", "GET /runs?repository=" + repository, "GET /repositories"} {
		equal(t, line+" shows it", strings.Contains(ask(rig, pt.Admin, line, "").Body.String(), repository), false)
	}
	for _, line := range []string{"GET /stacks?", "GET /state?stack=a&", "GET /state/history?stack=a&"} {
		equal(t, line, ask(rig, pt.Admin, line+"repository="+repository, "").Code, http.StatusNotFound)
		equal(t, line+" locally", ask(rig, pt.Local, line+"repository="+repository, "").Code, http.StatusOK)
	}
	refusal(t, "a run in it", ask(rig, pt.Admin, "POST /runs", `{"dir": "/home/infra", "repository": "`+repository+`"}`), http.StatusNotFound, "unknown repository")
	refusal(t, "a run in a directory", ask(rig, pt.Admin, "POST /runs", `{"dir": "/home/infra"}`), http.StatusBadRequest, "local runs")
}
