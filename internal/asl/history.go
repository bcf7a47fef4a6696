package asl

import (
	"context"
	"time"
)

// Event is one step in an execution's history. It holds no payload and no token.
type Event struct {
	Time time.Time
	// Type is such as StateEntered, TaskStarted or ExecutionSucceeded.
	Type  string
	State string
	// Path names the Map's child, as in "Outer[2]/Inner[0]".
	// It is empty at the top level.
	Path         string
	Error, Cause string
}

// History returns an execution's events in order, with those of its children.
func (e *Engine) History(ctx context.Context, name string) ([]Event, error) {
	var events []Event
	err := e.read(ctx, named(name, func(t *txn, id int64) {
		var event Event
		var when int64
		t.each(into(&when, &event.Type, &event.State, &event.Path, &event.Error, &event.Cause), func() {
			event.Time = time.UnixMilli(when)
			events = append(events, event)
		}, "SELECT time, type, state, path, error, cause FROM events WHERE execution = ? ORDER BY id", id)
	}))
	return events, during("reading the history of execution "+name, err)
}

func (t *txn) record(execution int64, event Event, failure *Error) {
	if failure != nil {
		event.Error, event.Cause = failure.Name, failure.Cause
	}
	t.exec("INSERT INTO events (execution, time, type, state, path, error, cause) VALUES (?, ?, ?, ?, ?, ?, ?)",
		execution, t.now, event.Type, event.State, event.Path, event.Error, event.Cause)
}

// log records an event of the thread's state.
func (t *txn) log(th *thread, eventType string, failure *Error) {
	th.Events++
	t.record(th.execution.id, Event{Type: eventType, State: th.state.name, Path: th.path}, failure)
}
