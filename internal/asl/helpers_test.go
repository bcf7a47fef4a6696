package asl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/testkit/asltest"
)

const patience = 2 * time.Minute

type integrations = map[string]Integration

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string, with integrations) *Engine {
	t.Helper()
	e, err := Open(Options{Dir: dir, Integrations: with, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e
}

// serve opens an engine and runs it until it is closed.
func serve(t testing.TB, dir string, with integrations) *Engine {
	t.Helper()
	e := open(t, dir, with)
	done := make(chan error, 1)
	go func() { done <- e.Run(t.Context()) }()
	eventually(t, "Run to begin", func() bool { return e.owner.Load() != nil })
	t.Cleanup(func() { must(t, <-done) })
	return e
}

// machine makes a definition of some states, which starts at A.
func machine(states string) string { return `{"StartAt": "A", "States": {` + states + `}}` }

func start(t testing.TB, e *Engine, name, definition, input string) {
	t.Helper()
	def, err := Load([]byte(definition))
	must(t, err)
	must(t, e.Start(t.Context(), def, name, []byte(input)))
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for " + what)
		}
	}
}

func receive[T any](t testing.TB, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(patience):
		t.Fatal("gave up waiting on a channel")
	}
	return v
}

func finished(t testing.TB, e *Engine, name string) (x Execution) {
	t.Helper()
	eventually(t, name+" to end", func() bool {
		var err error
		x, err = e.Describe(t.Context(), name)
		must(t, err)
		return x.Status != Running
	})
	return x
}

func succeeds(t testing.TB, e *Engine, name, output string) {
	t.Helper()
	x := finished(t, e, name)
	if x.Status != Succeeded {
		t.Fatalf("got %s %s: %s", x.Status, x.Error, x.Cause)
	}
	sameJSON(t, x.Output, output)
}

func ends(t testing.TB, e *Engine, name, status, errorName string) Execution {
	t.Helper()
	x := finished(t, e, name)
	if x.Status != status || x.Error != errorName {
		t.Fatalf("got %s %q (%s), want %s %q", x.Status, x.Error, x.Cause, status, errorName)
	}
	return x
}

func reaches(t testing.TB, e *Engine, name string, want Activity) {
	t.Helper()
	eventually(t, fmt.Sprintf("%+v", want), func() bool {
		got, err := e.Activity(t.Context(), name)
		must(t, err)
		return got == want
	})
}

func sameJSON(t testing.TB, got []byte, want string) {
	t.Helper()
	var a, b any
	must(t, json.Unmarshal(got, &a))
	must(t, json.Unmarshal([]byte(want), &b))
	if !reflect.DeepEqual(a, b) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func echo(_ context.Context, call Call) (json.RawMessage, error) { return call.Parameters, nil }

// tokenTask starts a Task whose integration is called "ask.waitForTaskToken".
const tokenTask = `"Type": "Task", "Resource": "ask.waitForTaskToken", "Parameters": {"token.$": "$$.Task.Token"}`

func tokenOf(call Call) string {
	var p struct{ Token string }
	_ = json.Unmarshal(call.Parameters, &p)
	return p.Token
}

// asking returns the integration for tokenTask, and the tokens that it is given.
func asking() (integrations, chan string) {
	tokens := make(chan string, 10000)
	ask := func(_ context.Context, call Call) (json.RawMessage, error) {
		tokens <- tokenOf(call)
		return []byte("ignored"), nil
	}
	return integrations{"ask.waitForTaskToken": {Start: ask}}, tokens
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// Execution describes an execution.
type Execution struct {
	Name   string
	Status string
	// Output is set once it has succeeded.
	Output       json.RawMessage
	Error, Cause string
	// Stopped is zero while it runs.
	Started, Stopped time.Time
}

// Describe returns an execution's status and result.
func (e *Engine) Describe(ctx context.Context, name string) (Execution, error) {
	x := Execution{Name: name}
	err := e.read(ctx, named(name, func(t *txn, id int64) {
		var started, stopped int64
		t.one(into(&x.Status, (*[]byte)(&x.Output), &x.Error, &x.Cause, &started, &stopped),
			"SELECT status, output, error, cause, started, stopped FROM executions WHERE id = ?", id)
		x.Started = time.UnixMilli(started)
		if stopped != 0 {
			x.Stopped = time.UnixMilli(stopped)
		}
	}))
	return x, during("describing execution "+name, err)
}

func history(t testing.TB, e *Engine, name string) []asltest.Event {
	t.Helper()
	return asltest.History(t, filepath.Dir(e.wakeupDir), name)
}
