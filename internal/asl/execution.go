package asl

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"sync"
)

var (
	// ErrExecutionExists means that the name is taken by an execution that has
	// ended or has another input.
	ErrExecutionExists = errors.New("an execution of that name already exists")
	// ErrNoExecution means that no execution has the name.
	ErrNoExecution = errors.New("no such execution")
)

const (
	Running   = "RUNNING"
	Succeeded = "SUCCEEDED"
	Failed    = "FAILED"
	Aborted   = "ABORTED"
)

// validName is compiled on first use, which spares every start of the program a millisecond.
var validName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile("^[^\\s\\pC?*<>{}\\[\\]:;,\\\\/|^~$#%&`\"]{1,80}$")
})

// Start begins an execution, which keeps def for its whole life. An empty
// input is {}. Repeating the name and input of a running execution does nothing.
func (e *Engine) Start(ctx context.Context, def *Definition, name string, input json.RawMessage) error {
	if !validName().MatchString(name) {
		return fmt.Errorf("starting execution %q: a name has 1 to 80 characters, with no spaces or special characters", name)
	}
	if len(input) == 0 {
		input = []byte("{}")
	}
	if err := checkPayload("the input", input); err != nil {
		return during("starting execution "+name, err)
	}
	e.definitions.Store(def.hash, def)
	return during("starting execution "+name, e.write(ctx, func(t *txn) {
		var status string
		var first []byte
		if t.one(into(&status, &first), "SELECT status, input FROM executions WHERE name = ?", name) {
			if status != Running || !bytes.Equal(first, input) {
				t.ok(ErrExecutionExists)
			}
			return
		}
		t.exec("INSERT OR IGNORE INTO definitions VALUES (?, ?)", def.hash, def.text)
		id := t.exec("INSERT INTO executions (name, definition, status, started, input) VALUES (?, ?, ?, ?, ?)",
			name, def.hash, Running, t.now, []byte(input))
		t.record(id, "ExecutionStarted", "", "", nil)
		t.starting = append(t.starting, t.addThread(id, nil, 0, "", def.startAt, input))
	}))
}

func checkPayload(what string, payload []byte) error {
	if !json.Valid(payload) {
		return fmt.Errorf("%s is not JSON", what)
	}
	return checkSize(what, payload)
}

// Stop aborts an execution: its calls are cancelled and its tokens are void.
// It does nothing to one that has ended.
func (e *Engine) Stop(ctx context.Context, name, cause string) error {
	return during("stopping execution "+name, e.write(ctx, named(name, func(t *txn, id int64) {
		if t.one(into(&id), "SELECT id FROM executions WHERE id = ? AND status = ?", id, Running) {
			t.close(id, Aborted, nil, Error{Cause: cause})
		}
	})))
}

// Forget deletes an execution that has ended, and its history. One that is running or unknown is left alone.
func (e *Engine) Forget(ctx context.Context, name string) error {
	return during("forgetting execution "+name, e.write(ctx, func(t *txn) {
		var id int64
		if t.one(into(&id), "SELECT id FROM executions WHERE name = ? AND status != ?", name, Running) {
			t.exec("DELETE FROM events WHERE execution = ?", id)
			t.exec("DELETE FROM executions WHERE id = ?", id)
		}
	}))
}

func (e *Engine) Status(ctx context.Context, name string) (status string, err error) {
	err = e.read(ctx, named(name, func(t *txn, id int64) {
		t.one(into(&status), "SELECT status FROM executions WHERE id = ?", id)
	}))
	return status, during("reading the status of execution "+name, err)
}

// named makes a transaction's body out of one that needs an execution's id.
func named(name string, body func(t *txn, id int64)) func(*txn) {
	return func(t *txn) {
		var id int64
		if !t.one(into(&id), "SELECT id FROM executions WHERE name = ?", name) {
			t.ok(ErrNoExecution)
			return
		}
		body(t, id)
	}
}

var closingEvents = map[string]string{
	Succeeded: "ExecutionSucceeded", Failed: "ExecutionFailed", Aborted: "ExecutionAborted",
}

func (t *txn) close(id int64, status string, output []byte, failure Error) {
	t.record(id, closingEvents[status], "", "", &failure)
	t.exec("UPDATE executions SET status = ?, stopped = ?, output = ?, error = ?, cause = ? WHERE id = ?",
		status, t.now, output, failure.Name, failure.Cause, id)
	t.exec("DELETE FROM threads WHERE execution = ?", id)
}

// Activity counts what an execution is doing. It is parked when all but Waiting are 0.
type Activity struct {
	// Local counts the tasks running in this engine.
	Local int
	// Elsewhere counts the tasks running in another live process.
	Elsewhere int
	// Recovering counts the tasks left by a process that has gone.
	Recovering int
	// Runnable counts the tasks that no process has taken, the retries to
	// come, and the timers that are due.
	Runnable int
	// Waiting counts the tokens and Wait states.
	Waiting int
}

// Activity returns what an execution is doing now. All is 0 once it has ended.
func (e *Engine) Activity(ctx context.Context, name string) (Activity, error) {
	var a Activity
	err := e.read(ctx, named(name, func(t *txn, id int64) {
		var (
			p      phase
			owner  string
			n, due int
		)
		t.each(into(&p, &owner, &n, &due), func() {
			switch {
			// Run names itself before it claims, so the name is read after the claims.
			case p == running && owner == e.owner.Load():
				a.Local += n
			case p == running && !e.owners.dead(owner):
				a.Elsewhere += n
			case p == running || p == orphaned:
				a.Recovering += n
			case p == ready || p == retrying:
				a.Runnable += n
			default:
				a.Runnable += due
				a.Waiting += n - due
			}
		}, `SELECT phase, owner, count(*), sum(due BETWEEN 1 AND ?) FROM threads
			WHERE execution = ? AND phase NOT IN ('joining', 'ended') GROUP BY phase, owner`, t.now, id)
	}))
	return a, during("reading the activity of execution "+name, err)
}

// record adds to an execution's history, which holds no payload and no token.
// path names a Map's child, as in "Outer[2]/Inner[0]", and is empty at the top level.
func (t *txn) record(execution int64, eventType, state, path string, failure *Error) {
	failure = cmp.Or(failure, &Error{})
	t.exec("INSERT INTO events (execution, time, type, state, path, error, cause) VALUES (?, ?, ?, ?, ?, ?, ?)",
		execution, t.now, eventType, state, path, failure.Name, failure.Cause)
}

// log records an event of the thread's state.
func (t *txn) log(th *thread, eventType string, failure *Error) {
	th.Events++
	t.record(th.execution.id, eventType, th.state.name, th.path, failure)
}
