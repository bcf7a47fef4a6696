//go:build deployed

package github_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/stepform/stepform/internal/forge/github"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

// The paths that the client may use. The rest of the description is cut away.
var usedPaths = strings.Fields(strings.ReplaceAll(`
	/user /app-manifests/{code}/conversions /app/installations/{installation_id}/access_tokens
	~ ~/installation ~/collaborators/{username}/permission ~/git/ref/{ref} ~/git/matching-refs/{ref}
	~/commits ~/compare/{basehead} ~/activity ~/commits/{commit_sha}/pulls ~/commits/{ref}/check-runs
	~/pulls ~/pulls/{pull_number} ~/pulls/{pull_number}/commits ~/pulls/{pull_number}/reviews
	~/issues/{issue_number}/timeline ~/issues/{issue_number}/comments ~/issues/comments/{comment_id} ~/issues/{issue_number}/labels ~/issues/{issue_number}/labels/{name}
	~/check-runs ~/check-runs/{check_run_id} ~/statuses/{sha}`, "~", "/repos/{owner}/{repo}"))

// descriptions has github.com's, and that of the oldest Enterprise Server in the package.
var descriptions = sync.OnceValue(func() map[string]*openapi3.T {
	return map[string]*openapi3.T{"github.com": must(cutOut("api.github.com")), "Enterprise Server": must(cutOut("ghes-3.17"))}
})

func init() {
	checkCalls = func(t testing.TB, calls []githubtest.Call) {
		for name, description := range descriptions() {
			for _, call := range calls {
				if err := validate(description, call); err != nil {
					t.Errorf("%s: %s %s (%d): %.600s", name, call.Method, call.Path, call.Status, err)
				}
			}
		}
	}
}

func cutOut(name string) (*openapi3.T, error) {
	type section = map[string]json.RawMessage
	var whole struct {
		Paths      section
		Components map[string]section
	}
	if err := fixture("openapi/generated/"+name+".json", &whole); err != nil {
		return nil, err
	}
	paths, components := section{}, map[string]section{}
	reference := regexp.MustCompile(`"#/components/(\w+)/([^"]+)"`)
	var follow func(json.RawMessage)
	follow = func(part json.RawMessage) {
		for _, match := range reference.FindAllStringSubmatch(string(part), -1) {
			kind, id := match[1], match[2]
			if components[kind] == nil {
				components[kind] = section{}
			}
			if components[kind][id] == nil {
				components[kind][id] = whole.Components[kind][id]
				follow(components[kind][id])
			}
		}
	}
	for _, path := range usedPaths {
		if paths[path] = whole.Paths[path]; paths[path] == nil {
			return nil, fmt.Errorf("%s has no %s", name, path)
		}
		follow(paths[path])
	}
	description, err := openapi3.NewLoader().LoadFromData(must(json.Marshal(map[string]any{"openapi": "3.0.3", "paths": paths, "components": components})))
	if err == nil {
		correct(description.Components.Schemas)
	}
	return description, err
}

// correct allows the one null that the description leaves out: the repository of
// a deleted fork, which its schema for the labeled webhook does allow.
func correct(schemas openapi3.Schemas) {
	for _, name := range []string{"pull-request", "pull-request-simple"} {
		head := schemas[name].Value.Properties["head"].Value
		repository := *head.Properties["repo"].Value
		repository.Nullable = true
		head.Properties["repo"] = repository.NewRef()
	}
}

func route(description *openapi3.T, r *http.Request) (*openapi3filter.RequestValidationInput, error) {
	for _, path := range usedPaths {
		// A ref's name may have slashes.
		pattern := regexp.MustCompile(`\{(\w+)\}`).ReplaceAllString(regexp.MustCompile(`\{ref\}$`).ReplaceAllString(path, `(?P<ref>.+)`), `(?P<$1>[^/]+)`)
		shape, item := regexp.MustCompile("^"+pattern+"$"), description.Paths.Value(path)
		values, operation := shape.FindStringSubmatch(r.URL.EscapedPath()), item.GetOperation(r.Method)
		if values == nil || operation == nil {
			continue
		}
		input := &openapi3filter.RequestValidationInput{
			Request: r, PathParams: map[string]string{}, Options: &openapi3filter.Options{SkipSettingDefaults: true},
			Route: &routers.Route{Spec: description, Path: path, PathItem: item, Method: r.Method, Operation: operation},
		}
		for i, name := range shape.SubexpNames()[1:] {
			input.PathParams[name] = must(url.PathUnescape(values[i+1]))
		}
		for name := range r.URL.Query() {
			if operation.Parameters.GetByInAndName("query", name) == nil {
				return nil, fmt.Errorf("there is no parameter %s", name)
			}
		}
		return input, nil
	}
	return nil, routers.ErrPathNotFound
}

func validate(description *openapi3.T, call githubtest.Call) error {
	request := httptest.NewRequest(call.Method, call.Path, bytes.NewReader(call.Body))
	request.Header = call.Header.Clone()
	input, err := route(description, request)
	if err == nil {
		err = openapi3filter.ValidateRequest(context.Background(), input)
	}
	if err != nil || call.Faulted {
		return err
	}
	// Errors that any call can get, such as 401, are not listed for each.
	return openapi3filter.ValidateResponse(context.Background(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Status: call.Status, Options: &openapi3filter.Options{IncludeResponseStatus: call.Status < 400},
		Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(call.Response)),
	})
}

func TestTheDescriptionRefusesWhatIsWrong(t *testing.T) {
	const repo = "/repos/acme/infra"
	for want, call := range map[string]githubtest.Call{
		"no matching operation": {Method: "GET", Path: repo + "/pull/1"},
		"no parameter":          {Method: "GET", Path: repo + "/pulls?branch=main"},
		"allowed values":        {Method: "POST", Path: repo + "/statuses/a", Body: []byte(`{"state": "passed"}`), Header: http.Header{"Content-Type": {"application/json"}}},
		"is missing":            {Method: "GET", Path: repo + "/git/ref/heads/main", Status: 200, Response: []byte(`{"ref": "main"}`)},
	} {
		wantError(t, validate(descriptions()["github.com"], call), want)
	}
}

func TestRegisteringKeepsToTheDescription(t *testing.T) {
	r := newRig(t)
	manifest := github.NewManifest("Stepform")
	manifest.URL, manifest.RedirectURL, manifest.Hook.URL = r.hub.URL, r.hub.URL+"/back", r.hub.URL
	response, err := http.PostForm(r.hub.URL+"/settings/apps/new", url.Values{"manifest": {string(must(json.Marshal(manifest)))}})
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	equal(t, must(github.Register(t.Context(), r.hub.APIURL, response.Request.FormValue("code"))).App.WebhookSecret, githubtest.WebhookSecret)
}
