package service

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/registry"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

const address, guarded = "http://stepform.test", "prod/db"

type fixture struct {
	*pipelinetest.Rig
	t               *testing.T
	service         *Service
	handler         http.Handler
	commits         int
	waiting         string
	failed, blocked string
	credited        map[string]http.Header
	denying         atomic.Bool
}

func newFixture(t *testing.T, yaml string) *fixture {
	f := &fixture{Rig: pipelinetest.New(t, yaml), t: t, credited: map[string]http.Header{}}
	f.service = &Service{
		DB: f.DB, Access: f.Access, Control: f.Control,
		Secrets: func(_ context.Context, name deployment.Secret) (string, error) { return string(name), nil },
		URL:     func(context.Context) (string, error) { return address, nil },
	}
	f.handler = f.service.Handler()
	return f
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) send(method, path, body string, header http.Header) *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(f.t.Context(), method, address+strings.TrimPrefix(path, address), strings.NewReader(body))
	maps.Copy(request.Header, header)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response := httptest.NewRecorder()
	f.handler.ServeHTTP(response, request)
	return response
}

func (f *fixture) token(email string) api.Token {
	token, err := f.service.SignIn().Operator().NewTokenFor(f.t.Context(), email, api.NewToken{})
	f.check(err)
	return token
}

func (f *fixture) session(link api.ConsoleLink, err error) http.Header {
	f.check(err)
	cookie, _, _ := strings.Cut(f.send(http.MethodPost, link.URL, "", nil).Header().Get("Set-Cookie"), ";")
	return http.Header{"Cookie": {cookie}}
}

// credentials are a token for the API and a session for the rest. Some rows end them.
func (f *fixture) credentials(email string, forAPI bool) http.Header {
	key := fmt.Sprint(email, forAPI)
	switch {
	case email == "":
	case f.send(http.MethodGet, v1+"/whoami", "", f.credited[key]).Code == ok:
	case forAPI:
		f.credited[key] = http.Header{"Authorization": {"Bearer " + f.token(email).Secret}}
	default:
		f.credited[key] = f.session(f.service.SignIn().Operator().LinkFor(f.t.Context(), email))
	}
	return f.credited[key]
}

func (f *fixture) change() string {
	f.commits++
	f.Commit(pipelinetest.Kept(guarded, fmt.Sprint("v", f.commits)), pipelinetest.Stack("dev/app", "v1"))
	return f.Submit(run.Request{Stacks: []string{guarded}})
}

// value makes what a row needs, anew if the last caller used it up.
func (f *fixture) value(word, email string) string {
	ctx, ann := f.t.Context(), access.Actor{Name: pipelinetest.Ann, Admin: true}
	switch word {
	case "WAITING", "DENIED":
		if denied := word == "DENIED"; f.waiting == "" || f.Show(f.waiting).Status != run.Waiting || f.Show(f.waiting).Stacks[0].Approval.Waiver != denied {
			f.denying.Store(denied)
			f.waiting = f.change()
			f.Await(f.waiting, run.Waiting)
		}
		return f.waiting
	case "DIGEST":
		return f.Show(f.waiting).Stacks[0].Digest
	case "DRIFTED":
		f.denying.Store(false)
		id := f.change()
		f.Approve(id, guarded)
		f.Await(id, run.Succeeded)
		f.SetWorld(guarded, "by hand")
		f.Await(f.Submit(run.Request{Kind: run.Drift}), run.Succeeded)
		return guarded
	case "ARCHIVE":
		packed, err := archive.Module{"main.tf": {Content: []byte("locals {}")}}.Pack()
		f.check(err)
		upload, link, err := registry.Registry{DB: f.DB, Access: f.Access}.Upload(ctx, ann, "acme/vpc/aws", "1.0.0")
		f.check(err)
		f.Mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPut, link, bytes.NewReader(packed)))
		return upload
	case "FAILED":
		return f.failed
	case "OWN_FREEZE":
		ann.Name = email
		fallthrough
	case "ANNS_FREEZE":
		pattern := "held-by-" + strings.ReplaceAll(ann.Name, "@", "-")
		f.check(f.Control.Freeze(ctx, ann, "", pattern, "a test"))
		return pattern
	case "SUSPENDED":
		const leaver = "leaver@example.com"
		f.check(control.Suspensions{DB: f.DB, Access: f.Access, Actor: ann}.Suspend(ctx, leaver, ""))
		return leaver
	case "OWN_TOKEN":
		return f.token(cmp.Or(email, ann.Name)).ID
	case "ANNS_TOKEN":
		return f.token(ann.Name).ID
	case "LINK":
		link, err := f.service.SignIn().Operator().LinkFor(ctx, ann.Name)
		f.check(err)
		return link.URL
	case "ASSET":
		return regexp.MustCompile(`/assets/[^"]+`).FindString(f.send(http.MethodGet, "/", "", nil).Body.String())
	case "BLOCKED":
		return f.blocked
	case "NEW":
		f.commits++
		return fmt.Sprint("prod/new", f.commits)
	case "PUSHED":
		state, err := f.Control.State(ctx, ann, "", "prod/pushed")
		f.check(err)
		_, err = state.Push(ctx, f.value("UPLOAD", email), true)
		f.check(err)
		return "prod/pushed"
	case "UPLOAD":
		state, err := f.Control.State(ctx, ann, "", guarded)
		f.check(err)
		upload, link, err := state.Upload(ctx)
		f.check(err)
		f.commits++
		put := httptest.NewRequestWithContext(ctx, http.MethodPut, link, strings.NewReader(string(pipelinetest.State("pushed", uint64(f.commits)))))
		f.Mux.ServeHTTP(httptest.NewRecorder(), put)
		return upload
	}
	f.t.Fatalf("no value for $%s", word)
	return ""
}

func TestEveryRouteForEveryRole(t *testing.T) {
	f := newFixture(t, everyRole)
	f.Enforce("", "")
	f.Steps.Judge.Evaluate = func(context.Context, policy.Case) (found []policy.Finding, _ error) {
		if f.denying.Load() {
			found = append(found, policy.Finding{Level: policy.Deny, Rule: "deny", Message: "no"})
		}
		return found, nil
	}
	first := f.change()
	f.Approve(first, guarded)
	f.Await(first, run.Succeeded)
	f.On(job.Apply, guarded, pipelinetest.Work(func(j *pipelinetest.Job) (job.Result, error) {
		return job.Result{Outcome: job.Failed, Error: "no quota", ErroredState: true}, j.Upload(job.ObjectErroredState, pipelinetest.State("errored", 9))
	}))
	f.failed = f.change()
	f.Approve(f.failed, guarded)
	f.Await(f.failed, run.RunFailed)
	f.blocked = f.change()
	f.Await(f.blocked, run.RunFailed)
	_, err := f.Control.DismissState(t.Context(), access.Itself, f.blocked, guarded)
	f.check(err)

	// The first visit to any link makes the key that signs them.
	f.send(http.MethodGet, "/approve/first", "", nil)
	var writes atomic.Int64
	f.Intercept(func(op pipelinetest.Op, do func() error) error {
		if op.Writes() {
			writes.Add(1)
		}
		return do()
	})
	for _, row := range rows {
		method, path, named := strings.Cut(row.route, " ")
		if !named {
			method, path = http.MethodGet, row.route
		}
		if row.body != "" {
			method = http.MethodPost
		}
		for _, caller := range slices.Sorted(maps.Keys(names)) {
			email := names[caller] + "@example.com"
			if caller == anonymous {
				email = ""
			}
			fill := func(text string) string {
				return os.Expand(text, func(word string) string { return f.value(word, email) })
			}
			header, path, body := f.credentials(email, strings.HasPrefix(path, v1) || strings.HasPrefix(path, modules) || path == "/metrics"), fill(cmp.Or(row.path, path)), fill(row.body)
			f.Quiet()
			writes.Store(0)
			got := f.send(method, path, body, header)
			f.Quiet()

			want := []int{row.status}
			if refused := row.allows&caller == 0; refused && caller == anonymous {
				want = []int{http.StatusUnauthorized}
			} else if refused {
				want = []int{http.StatusForbidden, http.StatusNotFound}
			}
			_, text, _ := strings.Cut(got.Body.String(), "<main")
			text = cmp.Or(text, got.Body.String())
			about := fmt.Sprintf("%s %s %s as %s", method, path, body, names[caller])
			switch {
			case !slices.Contains(want, got.Code):
				t.Errorf("%s: got %d, want %v: %.300s", about, got.Code, want, text)
			case (row.allows&caller == 0 || method == http.MethodGet && caller != admin && caller != pathAdmin) && writes.Load() > 0:
				t.Errorf("%s wrote to the store", about)
			case caller&viewers == 0 && strings.Contains(text, guarded) && (got.Code == ok || !strings.Contains(path+body, guarded)):
				t.Errorf("%s names a stack that the caller may not see: %.600s", about, text)
			}
		}
	}
}

func TestEveryRouteHasARow(t *testing.T) {
	f := newFixture(t, everyRole)
	served := map[string]bool{}
	for pattern := range f.service.routes() {
		served[pattern] = true
	}
	var described struct {
		Paths map[string]map[string]json.RawMessage
	}
	f.check(json.Unmarshal(f.send(http.MethodGet, v1+"/openapi.json", "", nil).Body.Bytes(), &described))
	for path, methods := range described.Paths {
		for method := range methods {
			if !served[path] {
				served[strings.ToUpper(method)+" "+path] = true
			}
		}
	}
	// The console has a mux of its own, and a mux cannot list its patterns.
	sources, err := filepath.Glob("../../console/*.go")
	f.check(err)
	for _, name := range slices.DeleteFunc(sources, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		source, err := os.ReadFile(name)
		f.check(err)
		for _, match := range regexp.MustCompile(`"((?:GET|POST|PUT|PATCH|DELETE) /[^" ]*)"`).FindAllSubmatch(source, -1) {
			served[string(match[1])] = true
		}
	}
	for pattern := range served {
		if !slices.ContainsFunc(rows, func(r row) bool { return r.route == pattern }) {
			t.Errorf("%s has no row", pattern)
		}
	}
	for _, row := range rows {
		if !served[row.route] {
			t.Errorf("%s is not served", row.route)
		}
	}
}

func TestTheNamelessOperatorSeesAndCannotDecide(t *testing.T) {
	f := newFixture(t, strings.Replace(everyRole, "admins: [admin@example.com]\n", "", 1))
	header, id := f.session(f.service.SignIn().Operator().ConsoleLink(t.Context())), f.value("WAITING", "")
	if got := f.send(http.MethodGet, "/audit", "", header); got.Code != ok || !strings.Contains(got.Body.String(), access.Operator) {
		t.Errorf("the audit trail: %d", got.Code)
	}
	if got := f.send(http.MethodPost, v1+"/runs/"+id+"/approve", "", header); got.Code != http.StatusForbidden {
		t.Errorf("approving: %d %s", got.Code, got.Body)
	}
}

func TestAnEmailedLinkNeedsSignInOnlyWithAProvider(t *testing.T) {
	for keys, want := range map[string]bool{"": false, "sign_in: {issuer: 'http://127.0.0.1:1', client_id: id}\n": true} {
		f := newFixture(t, everyRole+keys)
		request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, address+"/approve/x", nil)
		if email, required := f.service.signedIn(request); email != "" || required != want {
			t.Errorf("the anonymous: %q, %v", email, required)
		}
		request.Header = f.credentials(pipelinetest.Ann, false)
		if email, _ := f.service.signedIn(request); email != pipelinetest.Ann {
			t.Errorf("Ann: %q", email)
		}
	}
}
