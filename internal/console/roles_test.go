package console_test

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/console"
	ct "github.com/stepform/stepform/internal/testkit/consoletest"
)

// everyone is in the order of the table's columns.
var everyone = [...]string{"", ct.Stranger, ct.Elsewhere, ct.Viewer, ct.Planner, ct.Approver, ct.Admin}

type answers struct {
	// query is the form of a POST.
	query string
	// want has the statuses for: anonymous, no role, a role on another path, viewer, planner, approver, admin.
	want [len(everyone)]int
}

var (
	anyRole     = [...]int{401, 403, 200, 200, 200, 200, 200}
	viewers     = [...]int{401, 403, 403, 200, 200, 200, 200}
	adminsAlone = [...]int{401, 403, 403, 403, 403, 403, 200}
)

var table = map[string]answers{
	"GET /{$}":                {"", anyRole},
	"GET /runs":               {"", anyRole},
	"GET /runs/new":           {"", [...]int{401, 403, 200, 403, 200, 200, 200}},
	"GET /runs/{run}":         {"", anyRole},
	"GET /runs/{run}/plan":    {"stack=data/orders", viewers},
	"GET /runs/{run}/log":     {"stack=data/orders", viewers},
	"GET /stacks":             {"", anyRole},
	"GET /stacks/graph":       {"", anyRole},
	"GET /stacks/show":        {"stack=data/orders", [...]int{401, 403, 404, 200, 200, 200, 200}},
	"GET /freezes":            {"", anyRole},
	"GET /audit":              {"", adminsAlone},
	"GET /audit/export":       {"", adminsAlone},
	"GET /audit/export.jsonl": {"", adminsAlone},
	"GET /drift":              {"", anyRole},
	"GET /modules":            {"", anyRole},
	"POST /drift/check":       {"", [...]int{401, 403, 303, 403, 303, 303, 303}},
	"POST /drift/remediate":   {"stack=platform/dns", [...]int{401, 403, 403, 403, 409, 409, 409}},
	"POST /runs":              {"stacks=platform/dns", [...]int{401, 403, 403, 403, 303, 303, 303}},
	"POST /runs/{run}/decide": {"approve=TICKET", [...]int{401, 403, 403, 403, 403, 303, 303}},
	"POST /runs/{run}/waive":  {"index=0&comment=why", [...]int{401, 403, 403, 403, 403, 409, 409}},
	"POST /runs/{run}/cancel": {"", [...]int{401, 403, 403, 403, 303, 303, 303}},
	"POST /runs/{run}/retry":  {"index=0", [...]int{401, 403, 403, 403, 303, 303, 303}},
	"POST /stacks/unlock":     {"stack=sandbox/lab&backend=own&lock=1", [...]int{401, 403, 303, 403, 403, 403, 303}},
	"POST /freezes":           {"pattern=data/**&reason=why", [...]int{401, 403, 303, 403, 403, 303, 303}},
	"GET /freezes/lift":       {"pattern=sandbox/**", adminsAlone},
	"POST /freezes/lift":      {"pattern=sandbox/**", [...]int{401, 403, 403, 403, 403, 403, 303}},

	"GET /modules/{namespace}/{name}/{system}": {"", [...]int{401, 403, 404, 404, 404, 404, 404}},
}

func request(c client, scene *ct.Scene, route string, headers ...string) answer {
	c.Helper()
	method, path, _ := strings.Cut(route, " ")
	id := scene.Waiting
	if strings.HasSuffix(path, "retry") {
		id = scene.Failed
	}
	path = strings.NewReplacer("{$}", "", "{run}", id, "{namespace}/{name}/{system}", "acme/absent/aws").Replace(path)
	if method == http.MethodGet {
		return c.send(method, path+"?"+table[route].query, nil, headers...)
	}
	form, _ := url.ParseQuery(table[route].query)
	if form.Has("approve") {
		form.Set("approve", value(as(c, c.site, ct.Admin).get("/").need("button", "Approve data/orders, destroying 1"), "value"))
	}
	return c.send(method, path, form, headers...)
}

func trail(t *testing.T, site *ct.Site) []audit.Event {
	t.Helper()
	events, err := audit.List(t.Context(), site.DB.Records, access.Itself, "", 0)
	if err != nil {
		t.Fatal(err)
	}
	return events
}

func TestEveryRouteForEveryRole(t *testing.T) {
	t.Parallel()
	if listed := slices.Sorted(maps.Keys(table)); !slices.Equal(listed, console.Routes()) {
		t.Fatalf("the table has %q, and the console %q", listed, console.Routes())
	}
	shared := ct.NewScene(t)
	for route, access := range table {
		for i, person := range everyone {
			t.Run(route+" as "+person, func(t *testing.T) {
				scene, acts := shared, access.want[i] == http.StatusSeeOther
				if acts {
					scene = ct.NewScene(t)
				}
				before := len(trail(t, scene.Site))
				a := request(as(t, scene.Site, person), scene, route).is(access.want[i])
				if a.Header().Get("Content-Security-Policy") == "" || a.Header().Get("Cache-Control") != "no-store" {
					t.Errorf("the headers are %v", a.Header())
				}
				events := trail(t, scene.Site)
				events = events[:len(events)-before]
				own := slices.ContainsFunc(events, func(e audit.Event) bool { return e.Actor == person && e.Channel == "console" })
				if own != acts || !acts && len(events) > 0 {
					t.Errorf("the audit trail gained %+v", events)
				}
				if i <= slices.Index(everyone[:], ct.Elsewhere) {
					a.lacks("services/api", "aws_db_instance", "storage_encrypted")
				}
			})
		}
	}
}

func TestOnlyTheDeploymentsOwnPagesMayPost(t *testing.T) {
	t.Parallel()
	scene := ct.NewScene(t)
	admin, before := as(t, scene.Site, ct.Admin), len(trail(t, scene.Site))
	for route := range table {
		for _, headers := range [][]string{
			{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site", "Origin", "https://wiki.example.com"}, {"Origin", "null"},
		} {
			if strings.HasPrefix(route, http.MethodPost) {
				request(admin, scene, route, headers...).is(http.StatusForbidden).shows("another site")
			}
		}
	}
	if after := len(trail(t, scene.Site)); after != before {
		t.Errorf("the refused forms made %d events", after-before)
	}
	request(admin, scene, "POST /freezes", "Origin", "https://stepform.example.com").is(http.StatusSeeOther)
	request(admin, scene, "GET /runs/{run}", "Sec-Fetch-Site", "cross-site").is(http.StatusOK)
}

func TestControlsAreShownOnlyToThoseEntitled(t *testing.T) {
	t.Parallel()
	scene := ct.NewScene(t)
	pages := scene.Pages()
	planners := []string{ct.Planner, ct.Approver, ct.Admin}
	for _, c := range []struct {
		page, tag, name string
		people          []string
	}{
		{"waiting", "button", "Approve data/orders, destroying 1", []string{ct.Approver, ct.Admin}},
		{"run", "button", "Reject data/orders", []string{ct.Approver, ct.Admin}},
		{"run", "button", "Cancel the run", planners},
		{"run", "button", "Cancel the stack", planners},
		{"run", "button", "Retry", nil},
		{"failed-run", "button", "Retry", planners},
		{"failed-run", "button", "Cancel the run", nil},
		{"runs", "a", "Start a run", append(planners, ct.Elsewhere)},
		{"runs", "a", "Audit", []string{ct.Admin}},
		{"locked-stack", "button", "Unlock", []string{ct.Admin}},
		{"stack", "h2", "State versions", []string{ct.Admin}},
		{"freezes", "button", "Freeze", []string{ct.Approver, ct.Admin, ct.Elsewhere}},
		{"freezes", "a", "Lift…", []string{ct.Admin}},
	} {
		for _, person := range everyone {
			shown := as(t, scene.Site, person).send(http.MethodGet, pages[c.page], nil).find(c.tag, c.name) != nil
			if shown != slices.Contains(c.people, person) {
				t.Errorf("%s: %q shown to %q: %t", c.page, c.name, person, shown)
			}
		}
	}
}

func TestNoPageHoldsATokenOrAJobsID(t *testing.T) {
	t.Parallel()
	scene := ct.NewScene(t)
	scene.Quiet()
	var keys []string
	for _, id := range []string{scene.First, scene.Failed, scene.Waiting} {
		r, stacks, err := scene.Control.Open(t.Context(), access.Itself, id, nil)
		if err != nil {
			t.Fatal(err)
		}
		keys = append(keys, r.Checkouts...)
		for _, s := range stacks {
			keys = append(keys, s.Token)
			for _, j := range s.Jobs {
				keys = append(keys, j.ID)
			}
		}
	}
	keys = slices.DeleteFunc(keys, func(key string) bool { return key == "" })
	for _, address := range append(slices.Collect(maps.Values(scene.Pages())), "/runs/"+scene.Waiting+"/log?stack=data/orders", "/audit/export.jsonl") {
		as(t, scene.Site, ct.Admin).get(address).lacks(keys...).lacks("style=", "ZgotmplZ")
	}
}
