//go:build deployed

package deployed

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

func (s *site) keptState(t *testing.T) {
	flows[0].trace(t, s.engine)
	ref := api.StateRef{Repository: "infra", Stack: "applied"}
	state, err := s.PullState(t.Context(), ref, 0)
	if err != nil || !strings.Contains(string(state), `"terraform_data"`) {
		t.Fatalf("got %s, %v", state, err)
	}
	state = regexp.MustCompile(`"serial": *\d+`).ReplaceAll(state, []byte(`"serial": 99`))
	_, err = s.PushState(t.Context(), ref, state, false)
	check(t, err)
	if got, err := s.PullState(t.Context(), ref, 0); err != nil || !strings.Contains(string(got), `"serial": 99`) {
		t.Errorf("after a push, got %s, %v", got, err)
	}
}

// migration gives a stack with an empty S3 backend a kept state, and has a job carry that over.
func (s *site) migration(t *testing.T) {
	state, err := s.PullState(t.Context(), api.StateRef{Repository: "infra", Stack: "applied"}, 0)
	check(t, err)
	_, err = s.PushState(t.Context(), api.StateRef{Repository: "infra", Stack: "migrated"}, state, false)
	check(t, err)
	s.expect(t, s.start(t, run.Deploy, "migrated"), run.Blocked)
	// The second reads the state with the code that the first one left on record.
	for range 2 {
		s.expect(t, s.start(t, run.Migrate, "migrated"), run.Unchanged)
	}
	if copied := plan.MarkOf(s.object(t, "team-state", "migrated.tfstate")); copied.Count != 1 || copied.Objects != plan.MarkOf(state).Objects {
		t.Errorf("the backend has %+v", copied)
	}
	s.expect(t, s.start(t, run.Deploy, "migrated"), run.Unchanged)
}

// killedEngine has the engine kill itself after five resources, in a stack with kept state.
func (s *site) killedEngine(t *testing.T) {
	r := s.start(t, run.Deploy, "killed")
	s.awaitApproval(t, r)
	_, err := s.Approve(t.Context(), r.ID, api.Decide{})
	check(t, err)
	r = s.await(t, r.ID, run.Status.Ended)
	s.expect(t, r, run.Failed)
	ref := api.StateRef{Repository: "infra", Stack: "killed"}
	state, err := s.PullState(t.Context(), ref, 0)
	if got := plan.MarkOf(state).Count; err != nil || got != 5 {
		t.Errorf("the state has %d of 5 resources, %v: %s", got, err, r.Stacks[0].Error)
	}
	if unlocked, err := s.UnlockState(t.Context(), api.StateUnlock{StateRef: ref}); err != nil || unlocked.Lock == nil || !strings.Contains(r.Stacks[0].Error, unlocked.Lock.ID) {
		t.Errorf("the unlock gave %+v, %v after: %s", unlocked, err, r.Stacks[0].Error)
	}
}

// stateCommands edits and moves the state that killedEngine left, and purges one that a run has ended well with.
func (s *site) stateCommands(t *testing.T) {
	killed, heir := api.StateRef{Repository: "infra", Stack: "killed"}, api.StateRef{Repository: "infra", Stack: "heir"}
	shown, err := s.ShowState(t.Context(), api.StateAddress{StateRef: killed, Address: "terraform_data.done[0]"})
	if err != nil || len(shown.Values) == 0 {
		t.Errorf("show gave %+v, %v", shown, err)
	}
	_, err = s.ReaddressState(t.Context(), api.StateReaddress{StateRef: killed, StateFromTo: api.StateFromTo{From: "terraform_data.done[0]", To: "terraform_data.first"}})
	check(t, err)
	_, err = s.RemoveFromState(t.Context(), api.StateAddresses{StateRef: killed, Addresses: []string{"terraform_data.done"}})
	check(t, err)
	_, err = s.MoveState(t.Context(), api.StateMove{StateRef: killed, To: heir.Stack})
	check(t, err)
	if listed, err := s.ListState(t.Context(), api.StateAddresses{StateRef: heir}); err != nil || !slices.Equal(listed.Addresses, []string{"terraform_data.first"}) {
		t.Errorf("list gave %+v, %v", listed, err)
	}
	_, err = s.MoveState(t.Context(), api.StateMove{StateRef: heir, To: killed.Stack})
	check(t, err)

	applied := api.StateRef{Repository: "infra", Stack: "applied"}
	s.expect(t, s.start(t, run.Deploy, "applied"), run.Unchanged)
	current, err := s.ListState(t.Context(), api.StateAddresses{StateRef: applied})
	check(t, err)
	if purged, err := s.PurgeState(t.Context(), api.StatePurge{StateRef: applied, Keep: current.Version}); err != nil || purged.Purged != current.Version-1 {
		t.Errorf("a purge of what came before version %d gave %+v, %v", current.Version, purged, err)
	}
}

// refusingBackend is the engines' http backend. It refuses every write until it is mended.
type refusingBackend struct {
	state  atomic.Pointer[[]byte]
	mended atomic.Bool
}

// stack serves the backend, and returns a configuration that uses it.
func (b *refusingBackend) stack(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch stored := b.state.Load(); {
		case request.Method == http.MethodPost && !b.mended.Load():
			w.WriteHeader(http.StatusForbidden)
		case request.Method == http.MethodPost:
			body, _ := io.ReadAll(request.Body)
			b.state.Store(&body)
		case stored == nil:
			w.WriteHeader(http.StatusNotFound)
		default:
			_, _ = w.Write(*stored)
		}
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf("terraform {\n  backend \"http\" {\n    address = %q\n  }\n}\nresource \"terraform_data\" \"errored\" {}\n", server.URL)
}

// erroredState has a backend refuse an apply's state, which blocks the stack until a job has put it back.
func (s *site) erroredState(t *testing.T) {
	r := s.start(t, run.Deploy, "errored")
	s.awaitApproval(t, r)
	_, err := s.Approve(t.Context(), r.ID, api.Decide{})
	check(t, err)
	s.expect(t, s.await(t, r.ID, run.Status.Ended), run.Failed)
	errored, err := s.ErroredState(t.Context(), r.ID, "errored")
	check(t, err)

	s.backend.mended.Store(true)
	blocked := s.start(t, run.Deploy, "errored")
	s.expect(t, blocked, run.Blocked)
	s.expect(t, s.start(t, run.Migrate, "errored"), run.Unchanged)
	if got := plan.MarkOf(*s.backend.state.Load()); got.Count != 1 || got.Objects != plan.MarkOf(errored).Objects {
		t.Errorf("the backend has %+v", got)
	}
	if said, err := s.DismissState(t.Context(), api.StateDismissal{Run: blocked.ID, Stack: "errored"}); err != nil || !strings.Contains(said.Dismissed, r.ID) {
		t.Errorf("a dismissal gave %+v, %v", said, err)
	}
}
