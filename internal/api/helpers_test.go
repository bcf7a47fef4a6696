package api_test

import (
	"encoding/json"
	"errors"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/stepform/stepform/internal/api"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

var document = sync.OnceValues(func() (*openapi3.T, error) { return openapi3.NewLoader().LoadFromFile("openapi.json") })

// ask sends a request such as "GET /runs?limit=1", with no token when who is "".
func ask(rig *pt.Rig, who, line, body string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(line, " ")
	request, answer := httptest.NewRequest(method, api.Prefix+target, strings.NewReader(body)), httptest.NewRecorder()
	if who != "" {
		request.Header.Set("Authorization", "Bearer "+who)
	}
	rig.Mux.ServeHTTP(answer, request)
	return answer
}

// conforms checks an answer against what openapi.json says of its route.
func conforms(t *testing.T, pattern string, answer *httptest.ResponseRecorder) {
	t.Helper()
	spec, err := document()
	if err != nil {
		t.Fatal(err)
	}
	method, path, _ := strings.Cut(pattern, " ")
	response := spec.Paths.Value(api.Prefix + path).GetOperation(method).Responses.Status(answer.Code)
	if response == nil {
		t.Fatalf("%s answered %d, which openapi.json does not list", pattern, answer.Code)
	}
	var body any
	if err = json.Unmarshal(answer.Body.Bytes(), &body); err == nil {
		err = response.Value.Content.Get(answer.Header().Get("Content-Type")).Schema.Value.VisitJSON(body)
	}
	if err != nil {
		t.Errorf("%s answered %s: %v", pattern, answer.Body, err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func refusal(t *testing.T, what string, answer *httptest.ResponseRecorder, status int, message string) {
	t.Helper()
	var body api.Error
	if err := json.Unmarshal(answer.Body.Bytes(), &body); err != nil || answer.Code != status || !strings.Contains(body.Message, message) {
		t.Errorf("%.100s: got %d %.300s, want %d with %q", what, answer.Code, answer.Body, status, message)
	}
}

// statusOf returns the status behind a client's error, and 200 for none.
func statusOf[T any](_ T, err error) int {
	if refused, ok := errors.AsType[*api.Error](err); ok {
		return refused.Status
	} else if err != nil {
		return 0
	}
	return 200
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
