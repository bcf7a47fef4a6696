package notify_test

import (
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/console"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

const (
	// canary is in the name of everything on which Dee has no role.
	canary = "zanzibar"
	// byPath makes her an admin of dev/**, and the one whom its plans ask.
	byPath = `[{match: 'dev/**', approval: {team: security, allow_self: true}}, {match: 'zanzibar*/**', drift: {schedule: 'cron(0 6 * * ? *)'}}, {match: '**'}]
access: [{match: '**', teams: {sre: approver}}, {match: 'dev/**', teams: {security: admin}}]`
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// reader keeps all that one person is shown, by where it was.
type reader struct {
	*world
	who   string
	site  http.Handler
	shown map[string]string
}

func newReader(w *world, who string) *reader {
	site := http.NewServeMux()
	site.Handle(api.Prefix+"/", w.Mux)
	site.HandleFunc(api.MetricsRoute, w.Server.Metrics)
	site.Handle("/approve/", w.links)
	site.Handle("/", &console.Console{DB: w.DB, Access: w.Access, Control: w.Control, URL: w.notifier.URL, Authenticate: w.Server.Authenticate})
	return &reader{world: w, who: who, site: site, shown: map[string]string{}}
}

func (r *reader) send(method, address string, body io.Reader) string {
	request, answer := httptest.NewRequest(method, address, body), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+r.who)
	if r.site.ServeHTTP(answer, request); answer.Code >= http.StatusInternalServerError {
		r.t.Errorf("%s %s answered %d:\n%s", method, address, answer.Code, r.Log())
	}
	text := html.UnescapeString(answer.Body.String())
	r.shown[method+" "+address] += text
	return text
}

var hrefs = regexp.MustCompile(`href="(/[^"#]*)`)

// walk reads every route of the API that only reads, her mail, and every page that a link leads to.
func (r *reader) walk(runs []string) {
	r.work()
	var document struct {
		Paths map[string]map[string]json.RawMessage
	}
	if err := json.Unmarshal([]byte(r.send(http.MethodGet, api.Prefix+"/openapi.json", nil)), &document); err != nil {
		r.t.Fatal(err)
	}
	queue := []string{"/", "/metrics"}
	for path, methods := range document.Paths {
		for _, id := range runs {
			if address := strings.ReplaceAll(path, "{run}", id); methods["get"] != nil {
				queue = append(queue, address, address+"?stack=dev/app", "/runs/"+id, "/runs/"+id+"?checkout=1", "/runs/"+id+"/log")
			}
		}
	}
	for i, m := range r.mail[r.who] {
		r.shown[fmt.Sprint("mail ", i)] = m.Subject + m.Text + m.HTML
		queue = append(queue, strings.TrimPrefix(linkPattern.FindString(m.Text), base))
	}
	for seen := map[string]bool{"": true}; len(queue) > 0; queue = queue[1:] {
		if address := queue[0]; !seen[address] && !strings.HasPrefix(address, "/assets/") {
			seen[address] = true
			for _, match := range hrefs.FindAllStringSubmatch(r.send(http.MethodGet, address, nil), -1) {
				queue = append(queue, match[1])
			}
		}
	}
}

// saw requires each part in one of the places that begin so.
func (r *reader) saw(prefix string, parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		if _, found := lo.FindKeyBy(r.shown, func(place, text string) bool { return strings.HasPrefix(place, prefix) && strings.Contains(text, part) }); !found {
			r.t.Errorf("%s was not shown %q in %s", r.who, part, prefix)
		}
	}
}

func TestARoleOnSomePathsShowsNothingOfTheOthers(t *testing.T) {
	w := newWorld(t, byPath)
	ctx, ann, own := t.Context(), w.Client(pt.Ann), w.Client(dee)
	r, admin := newReader(w, dee), newReader(w, pt.Admin)
	var runs []string
	step := func(id string) string {
		runs = append(runs, id)
		w.work()
		return id
	}
	start := func(client *api.Client, request api.RunRequest) string {
		return step(must(client.Start(ctx, request)).ID)
	}
	commit := func(ref string, warnings []string, stacks ...stack.Stack) string {
		return w.CommitFindings(ref, job.Findings{Subject: "Change zanzibar/db", Catalog: stack.Catalog{Stacks: stacks, Warnings: warnings}})
	}
	web := pt.Stack("zanzibar/web", "v1", "dev/app")
	web.WaitFor = []flow.Condition{{Signal: "zanzibar-go", Timeout: time.Hour}}
	stacks := func(db, app string) []stack.Stack {
		hers := pt.Stack("dev/app", app, "zanzibar/db")
		hers.Shape = "files"
		return []stack.Stack{pt.Stack("zanzibar/db", db), hers, web, pt.Stack("zanzibar-top", "v1")}
	}

	// Her stack waits behind another, under freezes, and beside a signal.
	commit("", []string{`stepform.yaml:3: "zanzibar/acme-*" names no stack`, "zanzibar-top/main.tf:3: cannot tell", "dev/app/main.tf:3: cannot tell"}, stacks("v1", "v1")...)
	must(ann.Signal(ctx, api.Signal{Name: "zanzibar-go"}))
	first := start(ann, api.RunRequest{})
	freezes := []api.Freeze{{Pattern: "zanzibar/web", Reason: "a zanzibar matter"}, {Pattern: "{dev/app,zanzibar/web}", Reason: "until zanzibar/db has moved"}}
	for _, f := range freezes {
		must(ann.Freeze(ctx, f))
	}
	r.walk(runs)
	w.Approve(first, "zanzibar/db", "zanzibar-top")
	r.walk(runs)
	must(own.Approve(ctx, first, api.Decide{Comment: "after zanzibar/db"}))
	r.walk(runs)
	for _, f := range freezes {
		must(ann.Unfreeze(ctx, f))
	}
	w.Approve(first, "zanzibar/web")
	w.Await(first, run.Succeeded)

	// Its upstream fails, which skips it, and then makes a caution of its own next plan.
	commit("", nil, stacks("v2", "v2")...)
	w.On(job.Plan, "zanzibar/db", pt.Fail("no quota"))
	start(own, api.RunRequest{Stacks: []string{"dev/app"}, Kind: run.Preview})
	start(ann, api.RunRequest{})
	w.On(job.Plan, "zanzibar/web", pt.Fail("no quota"))
	cautioned := start(own, api.RunRequest{})
	r.walk(runs)
	must(own.Approve(ctx, cautioned, api.Decide{}))
	w.work()

	// Runs of the others alone, a destroy that leaves one behind, and checkouts that fail.
	start(ann, api.RunRequest{Stacks: []string{"zanzibar-top"}, Targets: []string{"null_resource.zanzibar"}})
	must(own.Reject(ctx, start(own, api.RunRequest{Stacks: []string{"dev/app"}, Destroy: true}), api.Decide{}))
	start(ann, api.RunRequest{Stacks: []string{"zanzibar/typo"}})
	start(own, api.RunRequest{Stacks: []string{"dev/db"}})
	w.On(job.Checkout, "", pt.Fail("stepform.yaml: depends_on has a cycle: zanzibar-new -> zanzibar-newer"))
	start(ann, api.RunRequest{})

	// Pull requests with stacks that no deploy has seen, and a drift check.
	held := pt.Stack("dev/app", "v3")
	held.Held = "it has the same state as zanzibar-fresh"
	head := commit("pull", []string{"a cycle (dev/app -> zanzibar-fresh)"}, held, pt.Stack("zanzibar-fresh", "v1"))
	step(w.SubmitPull(run.Origin{Pull: &run.Pull{Number: "7", Title: "Add zanzibar-fresh", Head: head}}))
	head = commit("other", nil, append(stacks("v2", "v2"), pt.Stack("zanzibar-other", "v1"))...)
	step(w.SubmitPull(run.Origin{Pull: &run.Pull{Number: "8", Title: "The zanzibar deal", Head: head}}))
	start(ann, api.RunRequest{Kind: run.Drift})

	// Her stack may have moved to one of theirs.
	held.Held = ""
	moved := pt.Stack("zanzibar/app", "v2")
	moved.State = held.State
	held.State.Key = "s3:elsewhere"
	commit("", nil, pt.Stack("zanzibar/db", "v2"), held, moved, web)
	blocked := start(ann, api.RunRequest{})
	w.AwaitStack(blocked, "dev/app", run.Blocked)
	must(ann.Freeze(ctx, freezes[0]))
	admin.walk(runs[:1])

	// What she is told when she acts.
	for _, id := range runs {
		for _, action := range []string{"approve", "reject", "waive", "resume", "cancel", "retry"} {
			r.send(http.MethodPost, api.Prefix+"/runs/"+id+"/"+action, strings.NewReader(map[bool]string{true: `{"reason": "x"}`}[action == "waive"]))
		}
	}
	for path, body := range map[string]string{
		"/unfreeze": `{"pattern": "dev"}`, "/freeze": `{"pattern": "dev/x", "reason": "x"}`, "/signals": `{"name": "mine"}`,
		"/state/dismiss": `{"run": "` + blocked + `", "stack": "dev/app"}`, "/drift": "",
	} {
		r.send(http.MethodPost, api.Prefix+path, strings.NewReader(body))
	}
	r.walk(runs)

	for place, text := range r.shown {
		if at := strings.Index(text+place, canary); at >= 0 {
			t.Errorf("%s shows %q", place, (text + place)[max(0, at-150):at+len(canary)])
		}
	}
	hidden := access.Hidden
	r.saw("GET "+api.Prefix, "waits for "+hidden, hidden+" comes first", "it comes after "+hidden, "dev/app may have moved to "+hidden,
		"dev/app/main.tf:3: cannot tell", hidden+" depends on dev/app", "the same state as "+hidden, `unknown stack \"dev/db\"`, "may not plan are left out", access.Withheld)
	r.saw("GET /freezes", "until "+hidden+" has moved")
	for _, place := range []string{"mail", "GET /approve/", "GET /runs/" + url.PathEscape(cautioned)} {
		r.saw(place, "it comes after "+hidden)
	}
	admin.saw("GET "+api.Prefix, "zanzibar/acme-*", "zanzibar-go", "a zanzibar matter", "zanzibar-newer", "may have moved to zanzibar/app")
}

func TestASignalIsClearedOnlyForTheStacksThatOneMayPlan(t *testing.T) {
	w := newWorld(t, byPath)
	ctx, ann, own := t.Context(), w.Client(pt.Ann), w.Client(dee)
	waiting := func(name, version string, signals ...string) stack.Stack {
		s := pt.Stack(name, version)
		for _, signal := range signals {
			s.WaitFor = append(s.WaitFor, flow.Condition{Signal: signal, Timeout: time.Hour})
		}
		return s
	}
	raised := func(client *api.Client) (names string) {
		for _, s := range must(client.Signals(ctx, "")).Signals {
			names += s.Name + " "
		}
		return names
	}
	for _, name := range []string{"both", "hers", "theirs"} {
		must(ann.Signal(ctx, api.Signal{Name: name}))
	}
	w.merge("cy", waiting("dev/app", "v1", "both", "hers"), waiting("zanzibar/web", "v1", "both", "theirs"))
	if got := raised(own); got != "both hers " {
		t.Errorf("she sees the signals %q", got)
	}
	_, err := own.Signal(ctx, api.Signal{Name: "theirs", Clear: true})
	contains(t, fmt.Sprint(err), "not theirs to clear")
	for _, name := range []string{"both", "hers", "never-raised"} {
		must(own.Signal(ctx, api.Signal{Name: name, Clear: true}))
	}
	if hers, all := raised(own), raised(ann); hers != "" || all != "both theirs " {
		t.Errorf("she sees the signals %q, and Ann %q", hers, all)
	}
	id := w.merge("cy", waiting("dev/app", "v2", "both"), waiting("zanzibar/web", "v2", "both", "theirs"))
	w.wantStatuses(id, "dev/app:queued zanzibar/web:awaiting_approval")
	must(ann.Signal(ctx, api.Signal{Name: "both"}))
	w.wantStatuses(id, "dev/app:awaiting_approval zanzibar/web:awaiting_approval")
}

func TestRetryingAPullRequestLeavesNoStackOut(t *testing.T) {
	w := newWorld(t, byPath)
	w.Commit()
	preview := func(number string, stacks ...stack.Stack) string {
		w.On(job.Preview, "zanzibar/db", pt.Fail("no quota"), pt.Fail("no quota"))
		id := w.SubmitPull(run.Origin{Pull: &run.Pull{Number: number, Head: w.Branch(number, stacks...)}})
		return w.Await(id, run.RunFailed).ID
	}
	shared := preview("1", pt.Stack("dev/app", "v1"), pt.Stack("zanzibar/db", "v1"))
	w.Await(must(w.Client(dee).Retry(t.Context(), shared, api.Retry{})).ID, run.RunFailed)
	_, err := w.Client(dee).Retry(t.Context(), preview("2", pt.Stack("zanzibar/db", "v1")), api.Retry{})
	contains(t, fmt.Sprint(err), "may plan none")
	if listed := must(w.Client(dee).Runs(t.Context(), api.RunFilter{})).Runs; len(listed) != 2 {
		t.Errorf("she is shown %d runs, want the two that have her stack", len(listed))
	}
}
