package api_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestAMalformedBodyDecidesNothing(t *testing.T) {
	rig, id := busy(t, run.Request{})
	before := rig.Statuses(id)
	for body, want := range map[string]string{
		`{"plans": [{"stack": "x"}`:                         "JSON",
		`{"plan": [{"stack": "x"}]}`:                        `unknown field "plan"`,
		`{"plans": [{"stack": "x", "digset": "sha256:1"}]}`: `unknown field "digset"`,
		`{"plans": ["x"]}`:                                  "JSON",
		`plans=x`:                                           "JSON",
		`{}{"plans": [{"stack": "x"}]}`:                     "more after",
		`{} x`:                                              "more after",
		`{"comment": "` + strings.Repeat("c", 3000) + `"}`:      "over the limit",
		`{"comment": "` + strings.Repeat("c", 3<<20) + `"}`:     "too large",
		strings.Repeat(" ", 3<<20) + `{"plans":[{"stack":""}]}`: "too large",
	} {
		refusal(t, body, ask(rig, pt.Ann, "POST /runs/"+id+"/approve", body), http.StatusBadRequest, want)
	}
	equal(t, "stacks", rig.Statuses(id), before)
}

func TestABadRequestStartsNoRun(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	for body, want := range map[string]string{
		`{"kind": "apply"}`:                                         "unknown kind",
		`{"select": "some"}`:                                        "unknown selection",
		`{"select": "stacks"}`:                                      "in one way",
		`{"select": "all", "stacks": ["a"]}`:                        "in one way",
		`{"stacks": ["a"], "base": "main"}`:                         "in one way",
		`{"stacks": [" "]}`:                                         "name is empty",
		`{"destroy": true}`:                                         "a destroy needs",
		`{"destroy": true, "kind": "drift"}`:                        "a destroy needs",
		`{"jobs": -1}`:                                              "jobs must be",
		`{"targets": ["x.a"]}`:                                      "exactly one --stack",
		`{"stacks": ["a"], "targets": ["-destroy"]}`:                "addresses such as",
		`{"stacks": ["a"], "replace": ["x.a\ny"]}`:                  "addresses such as",
		`{"stacks": ["a"], "replace": ["x"], "destroy": true}`:      "cannot replace",
		`{"stacks": ["a"], "kind": "unlock"}`:                       "id of its lock",
		`{"stacks": ["a"], "kind": "unlock", "lock": "-f"}`:         "id of its lock",
		`{"origin": {"pull": {"number": "7"}}}`:                     "unknown field",
		`{"stacks": ["a"` + strings.Repeat(`, "a"`, 100_000) + `]}`: "too many stacks",
	} {
		refusal(t, body, ask(rig, pt.Admin, "POST /runs", body), http.StatusBadRequest, want)
	}
	refusal(t, "another repository", ask(rig, pt.Admin, "POST /runs", `{"repository": "infar"}`), http.StatusNotFound, "there is infra")
	equal(t, "runs", ask(rig, pt.Admin, "GET /runs", "").Body.String(), `{"runs":[]}`+"\n")
}

func TestABadPathOrQueryIsNamed(t *testing.T) {
	rig, id := busy(t, run.Request{})
	for _, c := range []struct {
		line    string
		status  int
		message string
	}{
		{"GET /nothing", http.StatusNotFound, "openapi.json"},
		{"GET /runs/" + id + "/approve", http.StatusNotFound, "no such route"},
		{"GET /runs/last", http.StatusNotFound, `no run "last"`},
		{"GET /runs/" + id + "%2F00001", http.StatusNotFound, "no run"},
		{"GET /runs?limit=-1", http.StatusBadRequest, "limit must be"},
		{"GET /runs?limit=ten", http.StatusBadRequest, "limit must be"},
		{"GET /runs?kind=deplyo", http.StatusBadRequest, "deplyo"},
		{"GET /runs?status=faild", http.StatusBadRequest, "faild"},
		{"GET /runs/" + id + "/plan", http.StatusBadRequest, "which stack"},
		{"GET /runs/" + id + "/plan?stack=w", http.StatusNotFound, `no stack "w"`},
		{"GET /runs/" + id + "/plan?stack=x&digest=sha256:old", http.StatusConflict, "another plan"},
		{"GET /runs/" + id + "/log?stack=x&cursor=-1.0", http.StatusBadRequest, "cursor"},
		{"GET /runs/" + id + "/errored-state?stack=a", http.StatusNotFound, "no errored state"},
		{"GET /state", http.StatusBadRequest, "not a stack's name"},
		{"GET /state?stack=../a", http.StatusBadRequest, "not a stack's name"},
		{"GET /state?stack=a&version=9", http.StatusNotFound, "versions 1 to 1"},
		{"GET /state?stack=failed", http.StatusNotFound, "its own s3 backend"},
	} {
		refusal(t, c.line, ask(rig, pt.Admin, c.line, ""), c.status, c.message)
	}
	for _, id := range []string{"", ".", "..", "../whoami", "?"} {
		equal(t, fmt.Sprintf("the client's run %q", id), statusOf(rig.Client(pt.Ann).Run(t.Context(), id)), http.StatusNotFound)
	}
}

func TestOnlyALocalCallerIsToldWhatFailed(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Intercept(func(pt.Op, func() error) error { return errors.New("the table is away") })
	refusal(t, "remote", ask(rig, pt.Admin, "GET /runs", ""), http.StatusInternalServerError, "its log says why")
	refusal(t, "local", ask(rig, pt.Local, "GET /runs", ""), http.StatusInternalServerError, "the table is away")
	equal(t, "it is logged", strings.Contains(rig.Log(), "the table is away"), true)
}

func TestHealthAndTheDocumentNeedNoToken(t *testing.T) {
	for path, want := range map[string]string{"/healthz": `"ok"`, api.Prefix + "/openapi.json": `"openapi": "3.1`} {
		answer := httptest.NewRecorder()
		new(api.Server).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
		equal(t, path, answer.Code == http.StatusOK && strings.Contains(answer.Body.String(), want), true)
	}
}

func TestTheClientSaysWhenSomethingElseAnswers(t *testing.T) {
	for status, want := range map[int]string{http.StatusOK: "not Stepform's", http.StatusBadGateway: "502 Bad Gateway", http.StatusFound: "302 Found"} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/login")
			w.WriteHeader(status)
			fmt.Fprint(w, "<html>")
		}))
		if _, err := (&api.Client{URL: server.URL + "/"}).Whoami(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		server.Close()
	}
}
