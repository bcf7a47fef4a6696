package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

// stateServer holds one state, for the http backend or as an S3 object.
type stateServer struct{ state atomic.Pointer[string] }

func (b *stateServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch stored := b.state.Load(); {
	case r.Method == http.MethodPost || r.Method == http.MethodPut:
		body, _ := io.ReadAll(r.Body)
		b.state.Store(new(string(body)))
	case stored == nil:
		http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
	default:
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(*stored))
	}
}

func (b *stateServer) read(t *testing.T) state {
	t.Helper()
	stored := b.state.Load()
	if stored == nil {
		t.Fatal("the backend has no state")
	}
	return parseState(t, *stored)
}

func TestTheBackendRefusesTheLastStateWrite(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		backend := &stateServer{}
		var mended atomic.Bool
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet && !mended.Load() {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			backend.ServeHTTP(w, r)
		}))
		defer server.Close()
		created := s.Mark("created")
		s.Commit(h.Files{"app/main.tf": fmt.Sprintf("terraform {\n  backend \"http\" {\n    address = %q\n  }\n}\n", server.URL) + onCreate("costly", created.Hit())})

		r := s.Run(t, h.Failed, "run", "--yes").Want(t, all(run.Failed, "app"))
		h.Contains(t, r.Stack(t, "app").Error, "stepform state pull app --errored "+r.ID, "`stepform state migrate app`")
		errored := pull(t, s.Shell, "app", "--errored", r.ID)
		errored.wantResources(t, "costly")

		// Following the advice leaves nothing to create a second time.
		backend.state.Store(&errored.raw)
		mended.Store(true)
		s.Run(t, h.Done, "retry", r.ID).Want(t, all(run.Unchanged, "app"))
		created.Want(t, 1)
	})
}

// account is STS, with sessions of two seconds, and a bucket that only the
// apply role may write to.
type account struct {
	stateServer
	mu       sync.Mutex
	sessions int
	// revoked is the number of the last session that no longer works.
	revoked int
	expires time.Time
}

func (a *account) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r.Method == http.MethodPost && r.FormValue("Action") == "AssumeRole" {
		a.sessions, a.expires = a.sessions+1, time.Now().Add(2*time.Second)
		fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>%d%s</AccessKeyId>
			<SecretAccessKey>the-secret-key</SecretAccessKey><SessionToken>the-session-token</SessionToken>
			<Expiration>%s</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>`,
			a.sessions, path.Base(r.FormValue("RoleArn")), a.expires.UTC().Format(time.RFC3339Nano))
		return
	}
	session, role := 0, ""
	_, _ = fmt.Sscanf(r.Header.Get("Authorization"), "AWS4-HMAC-SHA256 Credential=%d%5s", &session, &role)
	switch {
	case session <= a.revoked:
		http.Error(w, "<Error><Code>ExpiredToken</Code></Error>", http.StatusBadRequest)
	case r.Method == http.MethodPut && role != "apply":
		http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
	case r.URL.Query().Has("list-type"):
		fmt.Fprint(w, "<ListBucketResult></ListBucketResult>")
	default:
		a.stateServer.ServeHTTP(w, r)
	}
}

// expire refuses every session so far, once the time of all of them is up.
func (a *account) expire() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Now().Before(a.expires) {
		return false
	}
	a.revoked = a.sessions
	return true
}

func TestCredentialsLastLessLongThanTheApply(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		aws, applying := &account{}, s.Mark("applying")
		endpoint := httptest.NewServer(aws)
		t.Cleanup(endpoint.Close)
		s.Commit(h.Files{"app/main.tf": `terraform {
  backend "s3" {
    bucket                      = "states"
    key                         = "app"
    use_path_style              = true
    skip_credentials_validation = true
    skip_requesting_account_id  = true
    skip_s3_checksum            = true
  }
}
` + onCreate("slow", "env; "+applying.Hold())})
		server := s.Serve(t, deploymentWith(`
  - match: app
    region: eu-west-1
    plan_role: arn:aws:iam::111111111111:role/plan
    apply_role: arn:aws:iam::111111111111:role/apply`),
			"AWS_ENDPOINT_URL="+endpoint.URL, "AWS_ENDPOINT_URL_S3="+endpoint.URL, "AWS_ACCESS_KEY_ID=server", "AWS_SECRET_ACCESS_KEY=the-servers-key")
		shell := server.As(t, ana)

		id := shell.Run(t, h.Waiting, "run").ID
		p := shell.Start(t, "approve", "--json", id)
		p.Reaches(t, applying)
		h.Eventually(t, "the sessions to expire", aws.expire)
		applying.Release(t)
		p.Run(t, h.Done).Want(t, all(run.Applied, "app"))
		aws.read(t).wantResources(t, "slow")
		h.Lacks(t, shell.Log(t, id), "AWS_SECRET_ACCESS_KEY", "the-secret-key", "the-session-token")
	})
}
