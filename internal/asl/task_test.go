package asl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/testkit/asltest"
)

const workTask = `"Type": "Task", "Resource": "work"`

// mapOf makes a Distributed Map, whose items each run one state.
func mapOf(state, fields string) string {
	return machine(`"A": {"Type": "Map", "End": true, ` + fields + ` "ItemProcessor": {"StartAt": "B", "States": {"B": {` + state + `, "End": true}},
		"ProcessorConfig": {"Mode": "DISTRIBUTED", "ExecutionType": "STANDARD"}}}`)
}

func sequence(n int) string {
	items := make([]int, n)
	for i := range items {
		items[i] = i
	}
	return string(encode(items))
}

// blocking returns an integration whose calls last until they are cancelled.
func blocking() (i Integration, started, cancelled chan Call) {
	started, cancelled = make(chan Call, 100), make(chan Call, 100)
	return Integration{Start: func(ctx context.Context, call Call) (json.RawMessage, error) {
		started <- call
		<-ctx.Done()
		cancelled <- call
		return nil, ctx.Err()
	}}, started, cancelled
}

func TestRetryThenCatch(t *testing.T) {
	t.Parallel()
	calls := make(chan Call, 10)
	e := serve(t, t.TempDir(), integrations{"work": {Start: func(_ context.Context, call Call) (json.RawMessage, error) {
		calls <- call
		return nil, fmt.Errorf("wrapped: %w", &Error{Name: "Busy", Cause: "later"})
	}}})
	start(t, e, "x", machine(`"A": {`+workTask+`, "Parameters": {"list": [{"a.$": "$.a"}, 12345678901234567890]}, "End": true,
		"Retry": [{"ErrorEquals": ["Busy"], "MaxAttempts": 1}, {"ErrorEquals": ["States.ALL"]}],
		"Catch": [{"ErrorEquals": ["States.ALL"], "ResultPath": "$.failure", "Next": "Z"}]}, "Z": {"Type": "Pass", "End": true}`), `{"a": 1}`)
	succeeds(t, e, "x", `{"a": 1, "failure": {"Error": "Busy", "Cause": "later"}}`)
	first, second := <-calls, <-calls
	if string(second.Parameters) != `{"list":[{"a":1},12345678901234567890]}` {
		t.Errorf("the parameters were %s", second.Parameters)
	}
	if first.ID == second.ID || first.Execution != "x" || first.State != "A" || first.Resource != "work" {
		t.Errorf("the calls were %+v and %+v", first, second)
	}
	events := history(t, e, "x")
	var got []string
	for _, event := range events {
		got = append(got, strings.TrimRight(event.Type+":"+event.State+":"+event.Error, ":"))
	}
	want := strings.Fields(`ExecutionStarted StateEntered:A TaskScheduled:A TaskStarted:A TaskFailed:A:Busy RetryScheduled:A:Busy
		TaskScheduled:A TaskStarted:A TaskFailed:A:Busy ErrorCaught:A:Busy StateExited:A StateEntered:Z StateExited:Z ExecutionSucceeded`)
	if !slices.Equal(got, want) {
		t.Fatalf("the history is %v", got)
	}
	if delay := events[6].Time.Sub(events[5].Time); delay.Seconds() < 1 {
		t.Errorf("it retried after %v", delay)
	}
}

func TestWhatAnIntegrationMayReturn(t *testing.T) {
	t.Parallel()
	text := func(bytes int) []byte { return []byte(`"` + strings.Repeat("<", bytes-2) + `"`) }
	cases := map[string]struct {
		do    func() ([]byte, error)
		error string
	}{
		"nothing":    {func() ([]byte, error) { return nil, nil }, ""},
		"largest":    {func() ([]byte, error) { return text(maxPayload), nil }, ""},
		"too-large":  {func() ([]byte, error) { return text(maxPayload + 1), nil }, statesDataLimit},
		"not-json":   {func() ([]byte, error) { return []byte("{"), nil }, statesTaskFailed},
		"long-error": {func() ([]byte, error) { return nil, errors.New(string(text(maxPayload))) }, statesTaskFailed},
		"canceled":   {func() ([]byte, error) { return nil, context.Canceled }, statesTaskFailed},
		"panic":      {func() ([]byte, error) { panic("bug") }, statesTaskFailed},
	}
	e := serve(t, t.TempDir(), integrations{"work": {Start: func(_ context.Context, call Call) (json.RawMessage, error) {
		return cases[call.Execution].do()
	}}})
	for name, c := range cases {
		start(t, e, name, machine(`"A": {`+workTask+`, "End": true}`), "")
		if x := finished(t, e, name); x.Error != c.error || len(x.Cause) > maxCause {
			t.Errorf("%s: got %q with a cause of %d bytes", name, x.Error, len(x.Cause))
		}
	}
}

func TestACallIsCancelledWithItsTask(t *testing.T) {
	t.Parallel()
	work, started, cancelled := blocking()
	with := integrations{"work": work}
	dir := t.TempDir()
	e, other := serve(t, dir, with), open(t, dir, nil)
	start(t, e, "bystander", machine(`"A": {`+workTask+`, "End": true}`), "")
	receive(t, started)
	for _, c := range []struct {
		name, definition, status, error string
		then                            func() error
	}{
		{"timeout", machine(`"A": {` + workTask + `, "TimeoutSecondsPath": "$", "End": true}`), Failed, statesTimeout, nil},
		{"stop", machine(`"A": {` + workTask + `, "End": true}`), Aborted, "", func() error { return other.Stop(t.Context(), "stop", "enough") }},
		{"sibling", machine(`"A": {"Type": "Pass", "Result": [{"limit": 1}, {"limit": 9999}], "Next": "M"}, "M": {"Type": "Map", "End": true,
			"ItemProcessor": {"StartAt": "B", "States": {"B": {` + workTask + `, "TimeoutSecondsPath": "$.limit", "End": true}},
			"ProcessorConfig": {"Mode": "DISTRIBUTED", "ExecutionType": "STANDARD"}}}`),
			Failed, "States.ExceedToleratedFailureThreshold", func() error { receive(t, started); receive(t, cancelled); return nil }},
	} {
		start(t, e, c.name, c.definition, "1")
		receive(t, started)
		if c.then != nil {
			must(t, c.then())
		}
		if call := receive(t, cancelled); call.Execution != c.name {
			t.Errorf("%s cancelled %s", c.name, call.Execution)
		}
		ends(t, e, c.name, c.status, c.error)
		reaches(t, e, c.name, Activity{})
	}
	reaches(t, e, "bystander", Activity{Local: 1})
	reaches(t, other, "bystander", Activity{Elsewhere: 1})
}

func TestConcurrencyLimits(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		definition string
		limit      int
		want       Activity
	}{
		"Limit":       {mapOf(workTask, ""), 3, Activity{Local: 3, Runnable: 42}},
		"distributed": {mapOf(workTask, ""), 0, Activity{Local: 45}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gate := make(chan struct{})
			var active atomic.Int32
			e := serve(t, t.TempDir(), integrations{"work": {Limit: c.limit, Start: func(ctx context.Context, call Call) (json.RawMessage, error) {
				defer active.Add(-1)
				if n := int(active.Add(1)); n > c.want.Local {
					t.Errorf("%d calls at once", n)
				}
				select {
				case <-gate:
				case <-ctx.Done():
				}
				return echo(ctx, call)
			}}})
			start(t, e, "x", c.definition, sequence(45))
			reaches(t, e, "x", c.want)
			close(gate)
			succeeds(t, e, "x", sequence(45))
			events := history(t, e, "x")
			if !slices.ContainsFunc(events, func(e asltest.Event) bool { return e.Path == "A[44]" && e.State == "B" }) {
				t.Error("the history lacks the last child")
			}
		})
	}
}

func TestARefusedTaskWaitsAndBlocksNoOther(t *testing.T) {
	t.Parallel()
	var willing atomic.Bool
	e := serve(t, t.TempDir(), integrations{"work": {Start: echo, Limit: 1, Accept: func(call Call) bool {
		return call.Execution == "mine" || willing.Load()
	}}})
	start(t, e, "theirs", mapOf(workTask, ""), sequence(30))
	start(t, e, "mine", mapOf(workTask, ""), sequence(3))
	succeeds(t, e, "mine", sequence(3))
	reaches(t, e, "theirs", Activity{Runnable: 30})
	willing.Store(true)
	e.Wake()
	succeeds(t, e, "theirs", sequence(30))
}

func TestNamesAndInputs(t *testing.T) {
	t.Parallel()
	ctx, e := t.Context(), open(t, t.TempDir(), nil)
	def, err := Load([]byte(machine(`"A": {`+workTask+`, "End": true}`) + "\r\n"))
	must(t, err)
	must(t, e.Start(ctx, def, "x", []byte("1")))
	must(t, e.Start(ctx, def, "x", []byte("1")))
	reaches(t, e, "x", Activity{Runnable: 1})
	wantError(t, e.Start(ctx, def, "x", []byte("2")), ErrExecutionExists)
	must(t, e.Stop(ctx, "x", "first"))
	must(t, e.Stop(ctx, "x", "second"))
	if x := ends(t, e, "x", Aborted, ""); x.Cause != "first" || x.Stopped.Before(x.Started) {
		t.Errorf("got %+v", x)
	}
	wantError(t, e.Start(ctx, def, "x", []byte("1")), ErrExecutionExists)

	for name, input := range map[string]string{"": "1", "a b": "1", "y": "{", "z": "1" + strings.Repeat("0", maxPayload)} {
		if e.Start(ctx, def, name, []byte(input)) == nil {
			t.Errorf("%q started", name)
		}
	}
	_, err = e.Status(ctx, "y")
	wantError(t, err, ErrNoExecution)
	_, err = e.Activity(ctx, "y")
	wantError(t, err, ErrNoExecution)
	wantError(t, e.Stop(ctx, "y", ""), ErrNoExecution)
}
