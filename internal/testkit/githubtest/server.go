// Package githubtest is a fake GitHub on loopback, written from GitHub's
// documentation. It serves the REST API as Enterprise Server does, and real Git
// over HTTP. It checks Apps' JWTs and what each token may do, pages its lists,
// keeps to the documented limits, and delivers signed webhooks.
//
//	hub := githubtest.New(t)
//	repo := hub.NewRepo("acme/infra", githubtest.Files{"main.tf": "..."})
//	hub.SendTo(deployment + "/webhooks/github")
//	pull := repo.Open(githubtest.Proposal{Files: githubtest.Files{"main.tf": "..."}})
//	pull.Approve("bob")
//	pull.Merge("bob", githubtest.Squash)
//
// The methods are what people do on GitHub. Each returns once its webhooks have
// been answered. Times have whole seconds, as GitHub's do, and each thing that a
// person does is at least a second after the last, so the clock may run ahead.
package githubtest

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const apiPath = "/api/v3"

// Server is the fake. It is safe for concurrent use.
type Server struct {
	// URL is the site, and APIURL a repository's api_url.
	URL, APIURL string

	t   testing.TB
	dir string
	api *http.ServeMux

	mu       sync.Mutex
	clock    time.Time
	lastID   int64
	pageSize int
	repos    map[string]*Repo
	app      registration
	grants   map[string]Grant
	outage   bool
	faults   []*Fault
	calls    []Call
	hooks
}

// Call is one request to the API, and its answer.
type Call struct {
	Method string
	// Path follows APIURL, is escaped, and has the query.
	Path           string
	Header         http.Header
	Body, Response []byte
	Status         int
	// Faulted is true for an answer that Outage or Fail made.
	Faulted bool
}

// Fault is an error to answer API requests with.
type Fault struct {
	// Match is a part of "METHOD PATH". Empty matches every request.
	Match string
	// Times is how many requests get it. Zero means one.
	Times   int
	Status  int
	Header  map[string]string
	Message string
	// Body, when set, takes the place of the error that holds Message.
	Body string
}

// New starts a fake that stops with the test.
func New(t testing.TB) *Server {
	t.Helper()
	s := &Server{t: t, dir: t.TempDir(), pageSize: 100, lastID: 1000, repos: map[string]*Repo{}, grants: map[string]Grant{}}
	s.app.permissions = map[string]string{
		"metadata": "read", "contents": "read", "pull_requests": "write", "checks": "write", "issues": "write", "merge_queues": "read",
	}
	s.api = s.routes()
	site := http.NewServeMux()
	site.HandleFunc(apiPath+"/", s.serveAPI)
	site.HandleFunc("POST /settings/apps/new", s.register)
	site.HandleFunc("POST /organizations/{org}/settings/apps/new", s.register)
	site.HandleFunc("/", s.serveGit)
	server := httptest.NewUnstartedServer(site)
	s.URL = "http://" + server.Listener.Addr().String()
	s.APIURL = s.URL + apiPath
	server.Start()
	t.Cleanup(server.Close)
	return s
}

func (s *Server) serveAPI(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	call := Call{Method: r.Method, Path: strings.TrimPrefix(r.URL.RequestURI(), apiPath), Header: r.Header, Body: body}
	answer := httptest.NewRecorder()
	func() {
		defer s.lock()()
		if call.Faulted = s.fault(answer, call); !call.Faulted {
			s.api.ServeHTTP(answer, r)
		}
		call.Status, call.Response = answer.Code, answer.Body.Bytes()
		s.calls = append(s.calls, call)
	}()
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(call.Status)
	_, _ = w.Write(call.Response)
}

func (s *Server) fault(w http.ResponseWriter, call Call) bool {
	if s.outage {
		http.Error(w, "<html>No server is available</html>", http.StatusServiceUnavailable)
		return true
	}
	i := slices.IndexFunc(s.faults, func(f *Fault) bool { return strings.Contains(call.Method+" "+call.Path, f.Match) })
	if i < 0 {
		return false
	}
	f := s.faults[i]
	if f.Times--; f.Times <= 0 {
		s.faults = slices.Delete(s.faults, i, i+1)
	}
	for name, value := range f.Header {
		w.Header().Set(name, value)
	}
	answer := problem(f.Status, f.Message)
	if f.Body != "" {
		answer.body = json.RawMessage(f.Body)
	}
	answer.write(w)
	return true
}

// Outage makes the API answer 503 until it is turned off. Git and webhooks go on.
func (s *Server) Outage(on bool) {
	defer s.lock()()
	s.outage = on
}

// Fail answers the next matching requests with an error.
func (s *Server) Fail(f Fault) {
	defer s.lock()()
	s.faults = append(s.faults, &f)
}

// SetPageSize caps every page, so that a short list has several.
func (s *Server) SetPageSize(n int) {
	defer s.lock()()
	s.pageSize = n
}

// Calls returns the API requests so far.
func (s *Server) Calls() []Call {
	defer s.lock()()
	return slices.Clone(s.calls)
}

// Writes counts the comments, labels, checks and statuses that were written.
func (s *Server) Writes() int {
	return len(slices.DeleteFunc(s.Calls(), func(c Call) bool {
		return c.Method == http.MethodGet || c.Status >= http.StatusBadRequest || !strings.HasPrefix(c.Path, "/repos/")
	}))
}

func (s *Server) lock() (unlock func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

// act begins something that a person does. Its webhooks go out after the lock
// is let go, because their receiver may call back.
func (s *Server) act() (done func()) {
	s.mu.Lock()
	s.clock = s.clock.Add(time.Second)
	s.now()
	return func() {
		outbox := s.outbox
		s.outbox = nil
		s.mu.Unlock()
		for _, delivery := range outbox {
			s.Deliver(delivery)
		}
	}
}

func (s *Server) now() time.Time {
	if wall := time.Now().UTC().Truncate(time.Second); wall.After(s.clock) {
		s.clock = wall
	}
	return s.clock
}

func (s *Server) nextID() int64 {
	s.lastID++
	return s.lastID
}
