package asl

import (
	"encoding/json"
	"fmt"
	"sync"
	"time"
)

// phase says what a thread is waiting for.
type phase string

const (
	queued   phase = "queued"   // its turn within MaxConcurrency
	entering phase = "entering" // nothing: no transaction leaves it so
	ready    phase = "ready"    // a process to start its task
	running  phase = "running"  // its owner's call to return
	orphaned phase = "orphaned" // a process to recover its task
	parked   phase = "parked"   // its token
	sleeping phase = "sleeping" // the end of a Wait
	retrying phase = "retrying" // the end of a Retry's delay
	joining  phase = "joining"  // its children
	ended    phase = "ended"    // its siblings
)

// A thread is one line of control: an execution's top level, a branch of a
// Parallel or an item of a Map. An event reads and writes only its own thread.
type thread struct {
	id        int64
	execution *execution
	// parent is 0 at the top level.
	parent   int64
	position int
	// scope is the first thread of the execution as the context object sees
	// it: the top level, or the nearest child of a Distributed Map.
	scope int64
	path  string

	state   *state
	phase   phase
	entered int64
	// due is when the thread's timer fires.
	due int64
	// data is the state's input, or the thread's output once it has ended.
	data []byte
	// failure is why the thread ended, if it failed. It is not stored.
	failure *Error

	attempt    string
	owner      string
	parameters []byte
	progress
}

// progress is the part of a thread that no query reads.
type progress struct {
	// Retries counts the uses of each retrier since the state was entered.
	Retries map[int]int `json:"retries,omitempty"`
	// Timeout and Heartbeat are in seconds, and run from the task's start.
	Timeout   float64 `json:"timeout,omitempty"`
	Heartbeat float64 `json:"heartbeat,omitempty"`
	Deadline  int64   `json:"deadline,omitempty"`
	Token     string  `json:"token,omitempty"`
	// Answer is the answer to a token that came before the call returned.
	Answer *outcome `json:"answer,omitempty"`
}

// An outcome is a task's result or its failure.
type outcome struct {
	Output []byte `json:"output,omitempty"`
	Error  *Error `json:"error,omitempty"`
}

// execution holds what the threads of a running execution share.
type execution struct {
	id         int64
	name       string
	definition *Definition
	due        int64
}

func (t *txn) execution(id int64) *execution {
	if x := t.executions[id]; x != nil {
		return x
	}
	x := &execution{id: id}
	var hash string
	t.one(into(&x.name, &hash, &x.due), "SELECT name, definition, due FROM executions WHERE id = ?", id)
	var err error
	x.definition, err = t.engine.definitions.get(hash, func(hash string) (*Definition, error) {
		var text []byte
		t.one(into(&text), "SELECT text FROM definitions WHERE hash = ?", hash)
		return Load(text)
	})
	if err != nil {
		t.ok(fmt.Errorf("execution %s: %w", x.name, err))
	}
	t.executions[id] = x
	return x
}

// thread returns nil for one that has gone, with its execution or a failed sibling.
func (t *txn) thread(id int64) *thread {
	var (
		th        thread
		execution int64
		state     string
		progress  []byte
	)
	found := t.one(
		into(&th.id, &execution, &th.parent, &th.position, &th.scope, &th.path, &state, &th.phase,
			&th.entered, &th.due, &th.attempt, &th.owner, &progress, &th.parameters, &th.data),
		`SELECT id, execution, coalesce(parent, 0), position, coalesce(scope, id), path, state, phase,
			entered, due, attempt, owner, progress, parameters, data FROM threads WHERE id = ?`, id)
	if !found {
		return nil
	}
	th.execution = t.execution(execution)
	if !t.ok(json.Unmarshal(progress, &th.progress)) {
		return nil
	}
	th.state = th.execution.definition.states[state]
	return &th
}

func (t *txn) save(th *thread) {
	progress, err := json.Marshal(th.progress)
	t.ok(err)
	t.exec(`UPDATE threads SET state = ?, phase = ?, entered = ?, due = ?, resource = ?, attempt = ?, owner = ?,
			progress = ?, parameters = ?, data = ? WHERE id = ?`,
		th.state.name, string(th.phase), th.entered, th.due, th.state.resource, th.attempt, th.owner,
		progress, th.parameters, th.data, th.id)
}

// await moves the thread to a phase outside any attempt at a task.
func (th *thread) await(p phase, due int64) {
	th.phase, th.due = p, due
	th.attempt, th.owner, th.parameters = "", "", nil
	th.progress = progress{Retries: th.Retries}
}

// A scope is an execution as the context object and the history limit see it.
type scope struct {
	machine, name string
	started       int64
	input         []byte
}

const (
	machineName = "embedded"
	arnPrefix   = "arn:aws:states:local:000000000000:"
)

func (s scope) arn() string { return arnPrefix + "execution:" + s.machine + ":" + s.name }

func (t *txn) openScope(th *thread, machine, name string) {
	t.exec("INSERT INTO scopes (thread, machine, name, started, input) VALUES (?, ?, ?, ?, ?)", th.id, machine, name, t.now, th.data)
}

func (t *txn) scope(th *thread) (s scope) {
	t.one(into(&s.machine, &s.name, &s.started, &s.input), "SELECT machine, name, started, input FROM scopes WHERE thread = ?", th.scope)
	return s
}

// environment returns the state's raw input and its context object.
func (t *txn) environment(th *thread) environment {
	return environment{input: t.decode(th.data), context: sync.OnceValue(func() value {
		s := t.scope(th)
		var retries int64
		for _, n := range th.Retries {
			retries += int64(n)
		}
		context := newObject(
			member{"Execution", newObject(
				member{"Id", s.arn()},
				member{"Input", t.decode(s.input)},
				member{"Name", s.name},
				member{"RoleArn", "arn:aws:iam::000000000000:role/" + machineName},
				member{"StartTime", timestamp(s.started)},
				member{"RedriveCount", number(0)},
			)},
			member{"StateMachine", newObject(member{"Id", arnPrefix + "stateMachine:" + s.machine}, member{"Name", s.machine})},
			member{"State", newObject(
				member{"Name", th.state.name},
				member{"EnteredTime", timestamp(th.entered)},
				member{"RetryCount", number(retries)},
			)},
		)
		if th.Token != "" {
			context.set("Task", newObject(member{"Token", th.Token}))
		}
		return context
	})}
}

func timestamp(milliseconds int64) string {
	return time.UnixMilli(milliseconds).UTC().Format("2006-01-02T15:04:05.000Z")
}
