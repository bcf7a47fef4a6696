// Package hcptest is a fake of HCP Terraform's API, written from its
// documentation: JSON:API with pages, a rate limit, 404 for what a token may
// not see, and states behind links to another host.
package hcptest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// The only organization and token that the fake knows.
const (
	Organization = "acme"
	Token        = "fake.atlasv1.token"
)

// pageSize is far below the real 100, so that every list has several pages.
const pageSize = 2

// Attributes are a resource's, by the API's names.
type Attributes map[string]any

// Workspace has the id ws-NAME.
type Workspace struct {
	Name, Project string
	// Repository, as in acme/infra, connects the workspace to version control.
	Repository, Branch string
	Attributes         Attributes
	Variables          []Variable
	// After names the sources of its run triggers.
	After    []string
	Tags     map[string]string
	Notified bool
	State    string
}

// Variable is a Terraform variable unless Env is set.
type Variable struct {
	Key, Value, Description string
	Env, HCL, Sensitive     bool
}

// Set is a variable set.
type Set struct {
	Name string
	// Owner is a project, or empty for the organization.
	Owner                string
	Global, Priority     bool
	Workspaces, Projects []string
	Variables            []Variable
}

// Server is the service. Change its fields only while no command is running.
type Server struct {
	URL        string
	Workspaces []*Workspace
	Sets       []Set
	PolicySets []string

	mu       sync.Mutex
	failures map[string]int
	requests int
	throttle int
	archive  string
}

type resource struct {
	ID            string          `json:"id"`
	Type          string          `json:"type"`
	Attributes    Attributes      `json:"attributes,omitempty"`
	Relationships map[string]data `json:"relationships,omitempty"`
}

type data struct {
	Data any `json:"data"`
}

// Start serves on loopback until the test ends.
func Start(t testing.TB, workspaces ...*Workspace) *Server {
	s := &Server{Workspaces: workspaces}
	archive := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token was sent to the host of a state's link")
		}
		if !s.fails(w, r) {
			fmt.Fprint(w, s.workspace(strings.TrimPrefix(r.URL.Path, "/v1/object/secret-")).State)
		}
	}))
	routes := s.routes()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/vnd.api+json")
		w.Header().Set("TFP-API-Version", "2.6")
		w.Header().Set("X-RateLimit-Limit", "3000")
		switch {
		case r.Method != http.MethodGet:
			t.Errorf("an import sent %s %s", r.Method, r.URL.Path)
		case r.URL.Path == "/api/v2/ping":
			w.WriteHeader(http.StatusNoContent)
		case r.Header.Get("Authorization") != "Bearer "+Token:
			refuse(w, http.StatusUnauthorized)
		case !s.fails(w, r):
			routes.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(archive.Close)
	t.Cleanup(api.Close)
	s.URL, s.archive = api.URL, archive.URL
	return s
}

// Fail answers with a status every request whose path ends so. Status 0 mends that.
func (s *Server) Fail(suffix string, status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failures == nil {
		s.failures = map[string]int{}
	}
	s.failures[suffix] = status
}

// Throttle answers every nth request with 429.
func (s *Server) Throttle(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.throttle = n
}

func (s *Server) fails(w http.ResponseWriter, r *http.Request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.requests++; s.throttle > 0 && s.requests%s.throttle == 0 {
		w.Header().Set("X-RateLimit-Reset", "0.05")
		refuse(w, http.StatusTooManyRequests)
		return true
	}
	for suffix, status := range s.failures {
		if status != 0 && strings.HasSuffix(r.URL.Path, suffix) {
			refuse(w, status)
			return true
		}
	}
	return false
}

func refuse(w http.ResponseWriter, status int) {
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"errors":[{"status":"%d","title":%q}]}`, status, http.StatusText(status))
}

func (s *Server) workspace(id string) *Workspace {
	if i := slices.IndexFunc(s.Workspaces, func(w *Workspace) bool { return "ws-"+w.Name == id }); i >= 0 {
		return s.Workspaces[i]
	}
	return nil
}

func (s *Server) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusNotFound) })
	list := func(path string, items func(id string) []resource) {
		mux.HandleFunc("/api/v2/"+path, func(w http.ResponseWriter, r *http.Request) { page(w, r, items(r.PathValue("id"))) })
	}
	organization := "organizations/" + Organization
	list(organization+"/workspaces", func(string) []resource { return each(s.Workspaces, (*Workspace).resource) })
	list(organization+"/varsets", func(string) []resource { return each(s.Sets, Set.resource) })
	list(organization+"/policy-sets", func(string) []resource {
		return each(s.PolicySets, func(name string) resource {
			return resource{ID: "polset-" + name, Type: "policy-sets", Attributes: Attributes{"name": name, "kind": "sentinel"}}
		})
	})
	list("varsets/{id}/relationships/vars", func(id string) []resource {
		return each(s.Sets[slices.IndexFunc(s.Sets, func(set Set) bool { return set.resource().ID == id })].Variables, Variable.resource)
	})
	list("workspaces/{id}/varsets", func(id string) []resource {
		w := s.workspace(id)
		return each(slices.DeleteFunc(slices.Clone(s.Sets), func(set Set) bool {
			return !set.Global && !slices.Contains(set.Workspaces, w.Name) && !slices.Contains(set.Projects, w.Project)
		}), Set.resource)
	})
	list("workspaces/{id}/run-triggers", func(id string) []resource {
		return each(s.workspace(id).After, func(name string) resource {
			return resource{"rt-" + name, "run-triggers", Attributes{"sourceable-name": name, "workspace-name": s.workspace(id).Name},
				map[string]data{"sourceable": {resource{ID: "ws-" + name, Type: "workspaces"}}}}
		})
	})
	list("workspaces/{id}/notification-configurations", func(id string) []resource {
		if !s.workspace(id).Notified {
			return []resource{}
		}
		return []resource{{ID: "nc-1", Type: "notification-configurations", Attributes: Attributes{"destination-type": "slack"}}}
	})
	// These come whole, with no pagination.
	whole := func(path string, body func(*Workspace) any) {
		mux.HandleFunc("/api/v2/workspaces/{id}/"+path, func(w http.ResponseWriter, r *http.Request) {
			if body := body(s.workspace(r.PathValue("id"))); body != nil {
				_ = json.NewEncoder(w).Encode(data{body})
			} else {
				refuse(w, http.StatusNotFound)
			}
		})
	}
	whole("vars", func(w *Workspace) any { return each(w.Variables, Variable.resource) })
	whole("effective-tag-bindings", func(w *Workspace) any {
		all := []resource{}
		for key, value := range w.Tags {
			all = append(all, resource{ID: key, Type: "effective-tag-bindings", Attributes: Attributes{"key": key, "value": value}})
		}
		return all
	})
	whole("current-state-version", func(w *Workspace) any {
		if w.State == "" {
			return nil
		}
		return resource{ID: "sv-" + w.Name, Type: "state-versions", Attributes: Attributes{"status": "finalized", "hosted-state-download-url": s.archive + "/v1/object/secret-ws-" + w.Name}}
	})
	return mux
}

func each[T any](items []T, convert func(T) resource) []resource {
	all := []resource{}
	for _, item := range items {
		all = append(all, convert(item))
	}
	return all
}

func page(w http.ResponseWriter, r *http.Request, items []resource) {
	number, _ := strconv.Atoi(r.URL.Query().Get("page[number]"))
	number = max(number, 1)
	pages, next := max(1, (len(items)+pageSize-1)/pageSize), "null"
	if number < pages {
		next = strconv.Itoa(number + 1)
	}
	body, _ := json.Marshal(items[min(len(items), (number-1)*pageSize):min(len(items), number*pageSize)])
	fmt.Fprintf(w, `{"data":%s,"meta":{"pagination":{"current-page":%d,"next-page":%s,"total-pages":%d,"total-count":%d}}}`, body, number, next, pages, len(items))
}

func (w *Workspace) resource() resource {
	r := resource{"ws-" + w.Name, "workspaces", Attributes{
		"name": w.Name, "terraform-version": "latest", "execution-mode": "remote", "working-directory": nil, "vcs-repo": nil,
		"file-triggers-enabled": true, "speculative-enabled": true, "auto-destroy-at": nil, "auto-destroy-activity-duration": nil,
	}, map[string]data{"project": {resource{ID: "prj-" + cmp.Or(w.Project, "default"), Type: "projects"}}, "current-state-version": {}}}
	if w.Repository != "" {
		r.Attributes["vcs-repo"] = Attributes{"identifier": w.Repository, "branch": w.Branch, "repository-http-url": "https://git.example.com/" + w.Repository}
	}
	if w.State != "" {
		r.Relationships["current-state-version"] = data{resource{ID: "sv-" + w.Name, Type: "state-versions"}}
	}
	for name, value := range w.Attributes {
		r.Attributes[name] = value
	}
	return r
}

func (v Variable) resource() resource {
	attributes := Attributes{"key": v.Key, "value": v.Value, "description": v.Description, "category": "terraform", "hcl": v.HCL, "sensitive": v.Sensitive}
	if v.Env {
		attributes["category"] = "env"
	}
	if v.Sensitive {
		attributes["value"] = nil
	}
	return resource{ID: fmt.Sprintf("var-%x%t", v.Key, v.Env), Type: "vars", Attributes: attributes}
}

func (s Set) resource() resource {
	parent := resource{ID: Organization, Type: "organizations"}
	if s.Owner != "" {
		parent = resource{ID: "prj-" + s.Owner, Type: "projects"}
	}
	return resource{fmt.Sprintf("varset-%x", s.Name), "varsets", Attributes{"name": s.Name, "global": s.Global, "priority": s.Priority}, map[string]data{
		"parent":     {parent},
		"workspaces": {each(s.Workspaces, func(name string) resource { return resource{ID: "ws-" + name, Type: "workspaces"} })},
		"projects":   {each(s.Projects, func(name string) resource { return resource{ID: "prj-" + name, Type: "projects"} })},
	}}
}
