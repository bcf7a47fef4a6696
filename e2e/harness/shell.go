package harness

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// The exit statuses.
const (
	Done = iota
	Failed
	Drifted
	Waiting
)

// Shell is where commands run. They see no other environment than Env, and no terminal.
type Shell struct {
	Cwd string
	Env []string
	// Flags follow every command's arguments.
	Flags []string
	Stdin string
}

// With returns a copy with more variables, each given as NAME=value.
func (s Shell) With(variables ...string) Shell {
	s.Env = slices.Concat(s.Env, variables)
	return s
}

// In returns a copy that starts in another directory.
func (s Shell) In(dir string) Shell {
	s.Cwd = dir
	return s
}

// Result is a command that has ended. Exit is -1 if a signal ended it.
type Result struct {
	Args           []string
	Exit           int
	Stdout, Stderr string
}

func (r Result) String() string {
	return fmt.Sprintf("stepform %s\nexit status %d\nstdout:\n%.6000s\nstderr:\n%.6000s", strings.Join(r.Args, " "), r.Exit, r.Stdout, r.Stderr)
}

// Output is all that the command printed.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Want stops the test unless the command had that exit status.
func (r Result) Want(t testing.TB, exit int) Result {
	t.Helper()
	if r.Exit != exit {
		t.Fatalf("want exit status %d from %s", exit, r)
	}
	return r
}

// Text runs a command as it is given, and requires its exit status.
func (s Shell) Text(t testing.TB, exit int, args ...string) Result {
	t.Helper()
	return s.Start(t, args...).Wait(t).Want(t, exit)
}

// JSON runs a command with --json, requires its exit status, and returns its document.
func JSON[T any](t testing.TB, s Shell, exit int, args ...string) T {
	t.Helper()
	return Decode[T](t, s.Text(t, exit, slices.Concat(args, []string{"--json"})...))
}

// Decode reads standard output, which must be one JSON document.
func Decode[T any](t testing.TB, r Result) T {
	t.Helper()
	var document T
	if err := json.Unmarshal([]byte(r.Stdout), &document); err != nil {
		t.Fatalf("%v, in the output of %s", err, r)
	}
	return document
}

// Refused requires a command to exit 1, and its JSON document to give the reason.
func (s Shell) Refused(t testing.TB, reason string, args ...string) {
	t.Helper()
	document := JSON[Run](t, s, Failed, args...)
	Contains(t, document.CommandError+"\n"+document.Error, reason)
}

// Contains checks that text has each of the parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%.200q is not in:\n%.6000s", part, text)
		}
	}
}

// Lacks checks that text has none of the parts.
func Lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%.6000s", part, text)
		}
	}
}
