package incidents

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

const staleLock = "6f1c2a9e-0b7d-4e55-9c1a-3d2f8e7b6a50"

// backend is the server of the engines' http backend.
type backend struct {
	mu          sync.Mutex
	state, lock []byte
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	switch {
	case r.Method == "LOCK" && b.lock != nil:
		w.WriteHeader(http.StatusLocked)
		_, _ = w.Write(b.lock)
	case r.Method == "LOCK":
		b.lock = body
	case r.Method == "UNLOCK":
		b.lock = nil
	case r.Method == http.MethodPost:
		b.state = body
	default:
		_, _ = w.Write(b.state)
	}
}

// abandon leaves the lock of a process that has died.
func (b *backend) abandon() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lock = fmt.Appendf(nil, `{"ID": %q, "Operation": "OperationTypeApply", "Who": "ci@runner"}`, staleLock)
}

func (b *backend) wantLocked(t *testing.T, want bool) {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if (b.lock != nil) != want {
		t.Fatalf("the backend's lock is %q", b.lock)
	}
}

func lockedStack(t *testing.T, s *h.Site) *backend {
	b := new(backend)
	b.abandon()
	server := httptest.NewServer(b)
	t.Cleanup(server.Close)
	settings := "terraform {\n  backend \"http\" {\n    address = %q\n    lock_address = %[1]q\n    unlock_address = %[1]q\n  }\n}\n"
	s.Commit(h.Files{"app/main.tf": fmt.Sprintf(settings, server.URL) + resources("one", "a")})
	return b
}

func TestUnlockingAStacksOwnBackend(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		b := lockedStack(t, s)
		s.Refused(t, "add --id", "state", "unlock", "app")
		b.wantLocked(t, true)
		h.Contains(t, s.Text(t, h.Done, "state", "unlock", "app", "--id", staleLock).Stdout, "Unlocked the state of app")
		b.wantLocked(t, false)
		s.Run(t, h.Done, "run", "--yes").Want(t, h.Stacks{"app": run.Applied})
	})
}

func TestUnlockingThroughADeploymentWithNoWorkingCopy(t *testing.T) {
	s := newSite(t)
	b := lockedStack(t, s)
	server := s.Serve(t, deployment+`rules: [{match: "**"}]`)
	admin := server.As(t, ana).In(s.Home)
	server.As(t, bo).In(s.Home).Refused(t, "admin", "state", "unlock", "app", "--id", staleLock)
	server.As(t, bo).Refused(t, "admin", "state", "unlock", "app", "--id", staleLock)
	b.wantLocked(t, true)
	if r := admin.Run(t, h.Done, "state", "unlock", "app", "--id", staleLock); r.Kind != run.Unlock {
		t.Errorf("got %s", r)
	}
	b.wantLocked(t, false)
	h.Contains(t, admin.Text(t, h.Done, "audit").Stdout, "state-unlock", staleLock)
}
