package runner

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"sync"

	"github.com/stepform/stepform/internal/job"
)

// stateBackend serves a stack's kept state to the engine as an http backend, and
// passes each write on to the broker before it answers.
type stateBackend struct {
	*loopbackServer
	Password string

	ctx    context.Context
	broker *brokerClient
	// planned is the stateVersion that an apply's plan saw. Other jobs have none, and cannot write.
	planned string

	mu     sync.Mutex
	read   bool
	state  []byte
	report stateReport
	// before, if set, runs before each request is answered.
	before func() error
}

// stateReport is what the engine cannot tell, since it sees only status codes.
type stateReport struct {
	// Stale is true when a lock was refused because the state moved after the plan.
	Stale bool
	// Holder had the lock that the engine wanted.
	Holder *job.LockHolder
	// Held is the id of a lock that the engine took and has not released.
	Held string
	// Err is why the last request that failed did so.
	Err error
}

// startStateBackend serves the state. An apply gives the stateVersion that its plan saw, which
// allows locks and writes.
func startStateBackend(ctx context.Context, broker *brokerClient, planned string) (*stateBackend, error) {
	b := &stateBackend{Password: rand.Text(), ctx: ctx, broker: broker, planned: planned}
	var err error
	b.loopbackServer, err = serveLoopback(b.Password, func(r *http.Request) string { return path.Base(r.URL.Path) }, b.serve)
	return b, err
}

// Env points the engine at the backend without freezing anything into a plan.
// The password is in the addresses, which leaves TF_HTTP_PASSWORD to a stack
// that reads some other http state.
func (b *stateBackend) Env() map[string]string {
	env := map[string]string{"TF_HTTP_ADDRESS": b.URL + "/state/" + b.Password}
	if b.planned != "" {
		env["TF_HTTP_LOCK_ADDRESS"] = b.URL + "/lock/" + b.Password
		env["TF_HTTP_UNLOCK_ADDRESS"] = b.URL + "/unlock/" + b.Password
	}
	return env
}

// Intercept has before run ahead of each answer, until stop. Its failure fails the request.
func (b *stateBackend) Intercept(before func() error) (stop func(), err error) {
	set := func(before func() error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.before = before
	}
	set(before)
	return func() { set(nil) }, nil
}

// Report says what has happened so far.
func (b *stateBackend) Report() stateReport {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.report
}

// State returns the state as the engine last read or wrote it.
func (b *stateBackend) State() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.state
}

// stateVersion identifies a state by its content. The engines compare serials, which
// take no state and somebody's state of serial 0 for the same.
func stateVersion(state []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(state))
}

func (b *stateBackend) serve(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	body, err := io.ReadAll(r.Body)
	if err == nil && b.before != nil {
		err = b.before()
	}
	switch endpoint := path.Dir(r.URL.Path); {
	case err != nil:
	case endpoint == "/state" && r.Method == http.MethodGet:
		if !b.read {
			err = b.refresh()
		}
		if err == nil {
			_, _ = w.Write(b.state)
		}
	case b.planned == "":
		err = errors.New("only an apply may lock or write the state")
	case endpoint == "/state":
		err = b.write(body)
	case endpoint == "/lock":
		err = b.lock(body)
	case endpoint == "/unlock":
		err = b.unlock()
	default:
		http.NotFound(w, r)
	}
	if err != nil {
		b.report.Err = err
		// The engine would repeat a 5xx, and the broker has had its tries.
		http.Error(w, err.Error(), http.StatusFailedDependency)
	}
}

func (b *stateBackend) refresh() (err error) {
	b.state, err = b.broker.ReadState(b.ctx)
	b.read = err == nil
	return err
}

func (b *stateBackend) write(state []byte) error {
	if b.report.Held == "" {
		return errors.New("the state was written without its lock")
	}
	if err := b.broker.WriteState(b.ctx, state); err != nil {
		return err
	}
	b.state = state
	return nil
}

func (b *stateBackend) lock(info []byte) error {
	// The engine's "ID" matches this type's "id", as JSON keys ignore case.
	var lock job.Lock
	if err := json.Unmarshal(info, &lock); err != nil || lock.ID == "" {
		return errors.New("the lock has no id")
	}
	var answer job.LockAnswer
	if err := b.broker.Call(b.ctx, job.RouteStateLock, lock, &answer); err != nil {
		return fmt.Errorf("locking the state: %w", err)
	}
	if b.report.Holder = answer.Holder; answer.Holder != nil {
		return errors.New("the state is locked")
	}
	b.report.Held = lock.ID
	// Only what is read under the lock can be trusted to stay.
	err := b.refresh()
	if err == nil && stateVersion(b.state) != b.planned {
		b.report.Stale, err = true, errors.New("the state changed after the plan")
	}
	if err != nil {
		return errors.Join(err, b.unlock())
	}
	return nil
}

func (b *stateBackend) unlock() error {
	if b.report.Held == "" {
		return nil
	}
	if err := b.broker.Call(b.ctx, job.RouteStateUnlock, job.Lock{ID: b.report.Held}, nil); err != nil {
		return fmt.Errorf("unlocking the state: %w", err)
	}
	b.report.Held = ""
	return nil
}
