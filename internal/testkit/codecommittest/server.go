// Package codecommittest is a fake CodeCommit on loopback, written from AWS's
// API reference and user guide. It serves the JSON API, real Git over HTTP and
// enough of STS to assume a role. It verifies Git's signed passwords, obeys
// session policies, pages its lists, keeps to the comment limit and to
// revisions, and yields the EventBridge event of each thing that happens.
//
//	service := codecommittest.New(t)
//	awsenv.Use(t, service.URL)
//	repo := service.NewRepo("infra", codecommittest.Files{"main.tf": "..."})
//	service.SendTo(func(event []byte) { ... })
//	pull := repo.Open(codecommittest.Proposal{Files: codecommittest.Files{"main.tf": "..."}})
//	pull.Approve("bob")
//	pull.Merge("bob", codecommittest.Squash)
//
// The methods are what people do. Who does it is an ARN, or the name of an IAM
// user in the service's account. Each returns once its events have been handed over.
package codecommittest

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/testkit/awsenv"
)

// Server is CodeCommit in one account and region. It is safe for concurrent use.
type Server struct {
	// URL is a repository's api_url, and can be the endpoint of STS.
	URL string
	// Account and Region may be changed before the first repository is made.
	Account, Region string

	t testing.TB

	mu       sync.Mutex
	clock    time.Time
	serial   int
	pageSize int
	repos    map[string]*Repo
	pulls    []*Pull
	keys     map[string]Identity
	identify func(accessKey string) (Identity, bool)
	skew     time.Duration
	outage   bool
	faults   []Fault
	calls    []Call
	bus
}

// Call is one request to the API or to Git.
type Call struct {
	// Action is IAM's name for it without the prefix, such as GetBranch or GitPull.
	Action string
	// Caller is an ARN, and Error the exception's name if there was one.
	Caller, Error string
}

// Fault is an error to answer API requests with.
type Fault struct {
	// Action is empty for any. After is how many such requests are let through first.
	Action string
	After  int
	// Times is how many requests get it. Zero means one.
	Times int
	// Error is the exception's name. Status defaults to 400.
	Error      string
	Status     int
	RetryAfter string
	// Before, when set, is called in place of an error, just before the request is served.
	Before func()
}

// New starts a fake that stops with the test. It knows awsenv's key as the user operator.
func New(t testing.TB) *Server {
	t.Helper()
	s := &Server{Account: "123456789012", Region: awsenv.Region, t: t, pageSize: 100, repos: map[string]*Repo{}}
	s.keys = map[string]Identity{awsenv.AccessKey: {ARN: s.ARN("operator"), Secret: awsenv.SecretKey}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Path, gitPath):
			s.serveGit(w, r)
		case r.Header.Get("X-Amz-Target") != "":
			s.serveAPI(w, r)
		default:
			s.serveSTS(w, r)
		}
	}))
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// ARN is the identity of someone who acts.
func (s *Server) ARN(who string) string {
	if strings.HasPrefix(who, "arn:") {
		return who
	}
	return "arn:aws:iam::" + s.Account + ":user/" + cmp.Or(who, "alice")
}

func (s *Server) lock() (unlock func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

// act locks for something that a person does, and then hands over its events.
func (s *Server) act() (done func()) {
	s.mu.Lock()
	return func() {
		s.mu.Unlock()
		s.Flush()
	}
}

// now has milliseconds, as the API's times do, and never gives one twice.
func (s *Server) now() time.Time {
	s.clock = s.clock.Add(time.Millisecond)
	if actual := time.Now().UTC().Truncate(time.Millisecond); actual.After(s.clock) {
		s.clock = actual
	}
	return s.clock
}

// SetPageSize sets how many items a page of any list holds at most.
func (s *Server) SetPageSize(size int) {
	defer s.lock()()
	s.pageSize = size
}

// Outage has the API answer 503 until it is turned off. Git goes on working.
func (s *Server) Outage(on bool) {
	defer s.lock()()
	s.outage = on
}

// Fail has some of the next API requests fail.
func (s *Server) Fail(fault Fault) {
	defer s.lock()()
	s.faults = append(s.faults, fault)
}

func (s *Server) faultFor(action string) Fault {
	defer s.lock()()
	if s.outage {
		return Fault{Error: "ServiceUnavailable", Status: http.StatusServiceUnavailable}
	}
	i := slices.IndexFunc(s.faults, func(f Fault) bool { return f.Action == "" || f.Action == action })
	if i < 0 {
		return Fault{}
	}
	if s.faults[i].After--; s.faults[i].After >= 0 {
		return Fault{}
	}
	fault := s.faults[i]
	if s.faults[i].Times--; fault.Times <= 1 {
		s.faults = slices.Delete(s.faults, i, i+1)
	}
	return fault
}

// Calls returns the requests so far: all, or those for the given actions.
func (s *Server) Calls(actions ...string) []Call {
	defer s.lock()()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c Call) bool { return len(actions) > 0 && !slices.Contains(actions, c.Action) })
}

// Writes counts the API's writes that succeeded.
func (s *Server) Writes() int {
	writes := s.Calls("PostCommentForPullRequest", "UpdateComment", "UpdatePullRequestApprovalState")
	return len(slices.DeleteFunc(writes, func(c Call) bool { return c.Error != "" }))
}
