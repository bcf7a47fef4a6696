package asl

import (
	"encoding/json"
)

// phase says what a thread is waiting for.
type phase string

const (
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

// A thread is one line of control: an execution's top level, or an item of
// a Map. An event reads and writes only its own thread.
type thread struct {
	id        int64
	execution *execution
	// parent is 0 at the top level.
	parent int64
	path   string

	state *state
	phase phase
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
	// Events is the length of the thread's own history.
	Events int `json:"events,omitempty"`
	// Timeout is in seconds, and runs from the task's start.
	Timeout int    `json:"timeout,omitempty"`
	Token   string `json:"token,omitempty"`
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
}

func (t *txn) execution(id int64) *execution {
	if x := t.executions[id]; x != nil {
		return x
	}
	x := &execution{id: id}
	var hash string
	t.one(into(&x.name, &hash), "SELECT name, definition FROM executions WHERE id = ?", id)
	if known, ok := t.engine.definitions.Load(hash); ok {
		x.definition = known.(*Definition)
	} else {
		var text []byte
		t.one(into(&text), "SELECT text FROM definitions WHERE hash = ?", hash)
		var err error
		if x.definition, err = Load(text); t.ok(during("execution "+x.name, err)) {
			t.engine.definitions.Store(hash, x.definition)
		}
	}
	t.executions[id] = x
	return x
}

// addThread stores a thread that is about to enter its first state, and returns its id.
func (t *txn) addThread(execution int64, parent *int64, position int, path, state string, input []byte) int64 {
	return t.exec("INSERT INTO threads (execution, parent, position, path, state, phase, data) VALUES (?, ?, ?, ?, ?, ?, ?)",
		execution, parent, position, path, state, string(entering), input)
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
		into(&th.id, &execution, &th.parent, &th.path, &state, &th.phase,
			&th.due, &th.attempt, &th.owner, &progress, &th.parameters, &th.data),
		`SELECT id, execution, coalesce(parent, 0), path, state, phase,
			due, attempt, owner, progress, parameters, data FROM threads WHERE id = ?`, id)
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
	t.exec(`UPDATE threads SET state = ?, phase = ?, due = ?, resource = ?, attempt = ?, owner = ?,
			progress = ?, parameters = ?, data = ? WHERE id = ?`,
		th.state.name, string(th.phase), th.due, th.state.Resource, th.attempt, th.owner,
		progress, th.parameters, th.data, th.id)
}

// await moves the thread to a phase outside any attempt at a task.
func (th *thread) await(p phase, due int64) {
	th.phase, th.due = p, due
	th.attempt, th.owner, th.parameters = "", "", nil
	th.progress = progress{Retries: th.Retries, Events: th.Events}
}
