package harness

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

// Run is the document of run, approve, show and their kin.
type Run struct {
	api.Run
	// Plans comes from show alone.
	Plans        []Plan `json:"plans"`
	CommandError string `json:"command_error"`
}

// Plan is one stack's plan, as show gives it.
type Plan struct {
	Path string `json:"path"`
	plan.Summary
}

// Stacks maps stacks' names to their statuses.
type Stacks map[string]run.StackStatus

// Run runs a command that prints a run, with --json, and requires its exit status.
func (s Shell) Run(t testing.TB, exit int, args ...string) Run {
	t.Helper()
	return JSON[Run](t, s, exit, args...)
}

// Run waits for a command that was started with --json, and requires its exit status.
func (p *Process) Run(t testing.TB, exit int) Run {
	t.Helper()
	return Decode[Run](t, p.Wait(t).Want(t, exit))
}

// Show reads a run, which may be "last".
func (s Shell) Show(t testing.TB, id string) Run {
	t.Helper()
	return s.Run(t, Done, "show", id)
}

// Runs lists the runs, newest first.
func (s Shell) Runs(t testing.TB) []api.Run {
	t.Helper()
	return JSON[api.Runs](t, s, Done, "runs").Runs
}

// Log returns the logs of a run, or of one of its stacks.
func (s Shell) Log(t testing.TB, id string, stack ...string) string {
	t.Helper()
	return s.Text(t, Done, slices.Concat([]string{"logs", id}, stack)...).Stdout
}

// Audit returns the audit trail, oldest first.
func (s Shell) Audit(t testing.TB) []api.RunEvent {
	t.Helper()
	events := JSON[api.Audit](t, s, Done, "audit", "--limit", "0").Events
	slices.Reverse(events)
	return events
}

// Await reads a run until it has the status, and fails if it ends with another.
func (s Shell) Await(t testing.TB, id string, status run.Status) Run {
	t.Helper()
	var r Run
	Eventually(t, fmt.Sprintf("run %s to be %s", id, status), func() bool {
		r = s.Show(t, id)
		return r.Status == status || r.Status.Ended()
	})
	if r.Status != status {
		t.Fatalf("want the status %s for %s", status, r)
	}
	return r
}

func (r Run) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "run %s: %s %s%s", r.ID, r.Status, r.Error, r.CommandError)
	for _, s := range r.Stacks {
		fmt.Fprintf(&text, "\n  %s: %s (%s) %s%.2000s", s.Path, s.Status, s.Counts, s.Note, s.Error)
	}
	return text.String()
}

// Want stops the test unless the run has exactly these stacks, with these statuses.
func (r Run) Want(t testing.TB, want Stacks) Run {
	t.Helper()
	got := Stacks{}
	for _, s := range r.Stacks {
		got[s.Path] = s.Status
	}
	if !maps.Equal(got, want) {
		t.Fatalf("want %v from %s", want, r)
	}
	return r
}

// Stack returns a stack that the run must have.
func (r Run) Stack(t testing.TB, path string) api.Stack {
	t.Helper()
	i := slices.IndexFunc(r.Stacks, func(s api.Stack) bool { return s.Path == path })
	if i < 0 {
		t.Fatalf("%s is not in %s", path, r)
	}
	return r.Stacks[i]
}

// Has checks one stack's status and counts.
func (r Run) Has(t testing.TB, path string, status run.StackStatus, counts plan.Counts) {
	t.Helper()
	if s := r.Stack(t, path); s.Status != status || s.Counts != counts {
		t.Errorf("want %s to be %s (%s) in %s", path, status, counts, r)
	}
}
