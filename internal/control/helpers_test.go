package control_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

const (
	oneSlot   = pt.Deployment + "max_jobs: 1\n"
	unguarded = pt.Base + "rules:\n  - {match: '**', approval: none}\n"
)

var (
	push      = run.Request{Select: run.Changed}
	errOutage = errors.New("the service is away")
)

// deployed returns a deployment that has applied the stacks.
func deployed(t *testing.T, yaml string, stacks ...stack.Stack) *pt.Rig {
	t.Helper()
	t.Parallel()
	rig := pt.New(t, yaml)
	rig.Commit(stacks...)
	rig.Deploy(run.Request{})
	return rig
}

// pushed commits the stacks, and starts what a push would.
func pushed(rig *pt.Rig, stacks ...stack.Stack) string {
	rig.Commit(stacks...)
	return rig.Submit(push)
}

// waiting returns a deployment whose stack "a" is applied at v1, and the run in which v2 awaits approval.
func waiting(t *testing.T, yaml string) (*pt.Rig, string) {
	t.Helper()
	rig := deployed(t, yaml, pt.Stack("a", "v1"))
	id := pushed(rig, pt.Stack("a", "v2"))
	rig.Await(id, run.Waiting)
	rig.Quiet()
	return rig, id
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%q lacks %q", got, want)
	}
}

func ok[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func refused(t *testing.T, err error, status int, message string) {
	t.Helper()
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Status != status || !strings.Contains(refusal.Message, message) {
		t.Errorf("got %#v, want %d with %q", err, status, message)
	}
}

// ends checks how a run ends: its status, its stacks' and the jobs after its checkouts.
func ends(t *testing.T, rig *pt.Rig, id string, status run.Status, stacks, jobs string) api.Run {
	t.Helper()
	shown := rig.Await(id, status)
	equal(t, "stacks", rig.Statuses(id), stacks)
	equal(t, "jobs", jobsOf(rig, id), jobs)
	return shown
}

func jobsOf(rig *pt.Rig, id string) string {
	var names []string
	for _, name := range rig.Jobs(id) {
		if name != "checkout" {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// standings lists the repository's stacks as "a:applied b:unapplied".
func standings(t *testing.T, rig *pt.Rig) string {
	t.Helper()
	var parts []string
	for _, s := range ok(rig.Client(pt.Ann).Stacks(t.Context(), ""))(t).Stacks {
		parts = append(parts, s.Path+":"+string(s.Status))
	}
	return strings.Join(parts, " ")
}

func cautions(s run.Stack) string { return strings.Join(s.Gate.Cautions, "\n") }

// outage fails the matching operations before they happen, until the test ends it.
func outage(rig *pt.Rig, match func(pt.Op) bool) (failed *atomic.Int64) {
	failed = new(atomic.Int64)
	rig.Intercept(func(op pt.Op, do func() error) error {
		if !match(op) {
			return do()
		}
		failed.Add(1)
		return errOutage
	})
	return failed
}

func isStep(name string) func(pt.Op) bool {
	return func(op pt.Op) bool { return op.Verb == pt.Step && op.Key == name }
}
