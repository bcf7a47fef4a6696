package asl

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stepform/stepform/internal/testkit/asltest"
)

func TestTimersSurviveARestart(t *testing.T) {
	t.Parallel()
	const token = `"A": {` + tokenTask + `, "End": true`
	for name, c := range map[string]struct{ definition, event, status, error string }{
		"wait":    {machine(`"A": {"Type": "Wait", "Seconds": 2, "End": true}`), "StateEntered", Succeeded, ""},
		"timeout": {machine(token + `, "TimeoutSecondsPath": "$"}`), "TaskStarted", Failed, statesTimeout},
		"retry": {machine(`"A": {"Type": "Task", "Resource": "fail", "End": true,
			"Retry": [{"ErrorEquals": ["E"], "IntervalSeconds": 2, "MaxAttempts": 1}]}`), "RetryScheduled", Failed, "E"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			with, tokens := asking()
			with["fail"] = Integration{Start: func(context.Context, Call) (json.RawMessage, error) { return nil, &Error{Name: "E"} }}
			first := serve(t, dir, with)
			start(t, first, "x", c.definition, "2")
			eventually(t, c.event, func() bool { return count(t, first, c.event) > 0 })
			must(t, first.Close())

			second := serve(t, dir, with)
			if x := ends(t, second, "x", c.status, c.error); x.Stopped.Sub(x.Started).Seconds() < 2 {
				t.Errorf("it ended after %v", x.Stopped.Sub(x.Started))
			}
			if len(tokens) > 1 || count(t, second, c.event) != 1 {
				t.Error("the restart repeated something")
			}
		})
	}
}

func count(t *testing.T, e *Engine, eventType string) int {
	t.Helper()
	events := history(t, e, "x")
	return len(slices.DeleteFunc(events, func(e asltest.Event) bool { return e.Type != eventType }))
}

func TestTokensWhileNothingRuns(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	with, tokens := asking()
	first := serve(t, dir, with)
	start(t, first, "x", mapOf(tokenTask, ""), sequence(2))
	before, after := receive(t, tokens), receive(t, tokens)
	must(t, first.SendTaskSuccess(t.Context(), before, []byte("1")))
	start(t, first, "expires", machine(`"A": {`+tokenTask+`, "TimeoutSecondsPath": "$", "End": true}`), "1")
	expired := receive(t, tokens)
	must(t, first.Close())

	idle := open(t, dir, nil)
	reaches(t, idle, "x", Activity{Waiting: 1})
	must(t, idle.SendTaskSuccess(t.Context(), after, []byte("1")))
	succeeds(t, idle, "x", `[1, 1]`)
	eventually(t, "the token to expire", func() bool {
		a, err := idle.Activity(t.Context(), "expires")
		must(t, err)
		return a.Waiting == 0
	})
	wantError(t, idle.SendTaskSuccess(t.Context(), expired, []byte("1")), ErrTaskTimedOut)
}

func TestShutdownKeepsResultsAndLeavesErrors(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := serve(t, dir, integrations{"work": {Start: func(ctx context.Context, call Call) (json.RawMessage, error) {
		if <-ctx.Done(); string(call.Parameters) == "0" {
			return []byte(`"finished"`), nil
		}
		return nil, &Error{Name: "Interrupted"}
	}}})
	start(t, first, "x", mapOf(workTask, ""), sequence(2))
	start(t, first, "no-recover", machine(`"A": {`+workTask+`, "End": true}`), "1")
	reaches(t, first, "x", Activity{Local: 2})
	reaches(t, first, "no-recover", Activity{Local: 1})
	if first.Run(t.Context()) == nil {
		t.Error("a second Run was allowed")
	}
	must(t, first.Close())
	reaches(t, open(t, dir, nil), "x", Activity{Recovering: 1})

	second := serve(t, dir, integrations{"work": {Start: echo, Accept: func(call Call) bool { return call.Execution != "x" }}})
	ends(t, second, "no-recover", Failed, statesTaskFailed)
	must(t, second.Close())
	succeeds(t, serve(t, dir, integrations{"work": {Start: echo, Recover: recovered}}), "x", `["finished", "recovered"]`)
}

func recovered(context.Context, Call) (json.RawMessage, error) { return []byte(`"recovered"`), nil }

func TestANewerDatabaseIsRefused(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	old := open(t, dir, nil)
	start(t, old, "x", machine(`"A": {`+workTask+`, "End": true}`), "")
	_, err := open(t, dir, nil).db.Exec(fmt.Sprint("PRAGMA user_version = ", schemaVersion+1))
	must(t, err)
	_, err = Open(Options{Dir: dir})
	for _, err := range []error{err, old.Stop(t.Context(), "x", "")} {
		if err == nil || !strings.Contains(err.Error(), "from a newer release") {
			t.Errorf("got %v", err)
		}
	}
}

// logLines is a log that a test can wait on.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestAResultOutlastsAStorageError(t *testing.T) {
	t.Parallel()
	e := open(t, t.TempDir(), integrations{"work": {Start: echo}})
	log := make(logLines, maxFailures)
	e.logger = slog.New(slog.NewTextHandler(log, nil))
	_, err := e.db.Exec(`CREATE TRIGGER broken BEFORE INSERT ON events WHEN new.type = 'ExecutionSucceeded'
		BEGIN SELECT raise(ABORT, 'disk full'); END`)
	must(t, err)
	start(t, e, "x", machine(`"A": {`+workTask+`, "End": true}`), "7")
	go func() { _ = e.Run(t.Context()) }()
	if line := receive(t, log); !strings.Contains(line, "disk full") {
		t.Errorf("it logged %s", line)
	}
	_, err = e.db.Exec("DROP TRIGGER broken")
	must(t, err)
	succeeds(t, e, "x", "7")
	if count(t, e, "TaskStarted") != 1 || count(t, e, "TaskSucceeded") != 1 {
		t.Error("the failed transaction left a trace")
	}
}

// stalling holds up the first call that asks whether it has ended.
type stalling struct {
	context.Context
	stall func()
}

func (s stalling) Err() error {
	s.stall()
	return s.Context.Err()
}

func TestAClaimDuringTheReadingOfActivityIsStillLocal(t *testing.T) {
	t.Parallel()
	e := open(t, t.TempDir(), integrations{"work": {Start: func(ctx context.Context, _ Call) (json.RawMessage, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}}})
	start(t, e, "x", machine(`"A": {`+workTask+`, "End": true}`), "1")
	got, err := e.Activity(stalling{t.Context(), sync.OnceFunc(func() {
		done := make(chan error, 1)
		go func() { done <- e.Run(t.Context()) }()
		t.Cleanup(func() { must(t, <-done) })
		reaches(t, e, "x", Activity{Local: 1})
	})}, "x")
	if must(t, err); got != (Activity{Local: 1}) {
		t.Errorf("the activity is %+v", got)
	}
}
