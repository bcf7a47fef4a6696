// Package asl is a durable interpreter of Amazon States Language on SQLite.
//
// It runs the part of the language that Stepform's workflow uses, and Load refuses
// the rest. Several processes may share a directory, and any may die at any moment.
//
// Nothing about an execution lives in memory. Each event (a start, a task's
// result, a token's answer, a timer) is one transaction, which carries its
// thread of control through every state that needs no waiting. Run claims the
// tasks that this leaves, and commits each claim before it makes the call.
package asl

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/stepform/stepform/internal/store/sqlite"
)

// Call is one attempt at a Task state.
type Call struct {
	// ID is unique to the attempt. Recover sees the ID that Start saw.
	ID string
	// Execution is the name of the top-level execution.
	Execution  string
	State      string
	Resource   string
	Parameters json.RawMessage
}

// Integration carries out the tasks of one Resource. An error that is not an
// *Error fails the task with States.TaskFailed.
type Integration struct {
	// Start runs the task. For .waitForTaskToken its result is ignored, and
	// the task then waits for its token.
	Start func(ctx context.Context, call Call) (json.RawMessage, error)
	// Recover is called instead of Start for a task whose process died or shut
	// down after recording its start. If nil, the task fails with States.TaskFailed.
	Recover func(ctx context.Context, call Call) (json.RawMessage, error)
	// Accept says whether this process may take a task, which another may
	// still take first. A refused task is offered again after any wakeup.
	// It runs outside any transaction, and should be quick. If nil, all are taken.
	Accept func(call Call) bool
	// Limit is the most calls at once in this process. 0 is no limit.
	Limit int
}

type Options struct {
	// Dir is an absolute path. It holds the database, the owners' locks and the wakeup directory "bell".
	Dir string
	// Integrations are keyed by Resource, as the definition has it. The tasks
	// of any other Resource are left to other processes.
	Integrations map[string]Integration
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Engine runs the executions of one directory. It is safe for concurrent use.
type Engine struct {
	db           *sqlite.DB
	tokenKey     string
	wakeupDir    string
	owners       owners
	integrations map[string]Integration
	logger       *slog.Logger

	// definitions has each *Definition that has been loaded, by its hash.
	definitions sync.Map

	writing chan struct{}
	woken   chan struct{}
	// running is held by Run, and owner is its name meanwhile.
	running sync.Mutex
	owner   atomic.Value
	closed  context.Context
	close   context.CancelFunc
}

// Open opens the directory, creating it if need be. Tasks and timers wait for Run.
func Open(opts Options) (*Engine, error) {
	path := filepath.Join(opts.Dir, "engine.db")
	db, err := sqlite.OpenDB(path)
	if err != nil {
		return nil, err
	}
	key, err := prepareDatabase(db)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening database %s: %w", path, err), db.Close())
	}
	e := &Engine{
		db:           db,
		tokenKey:     key,
		wakeupDir:    filepath.Join(opts.Dir, "bell"),
		owners:       owners(filepath.Join(opts.Dir, "owners")),
		integrations: maps.Clone(opts.Integrations),
		logger:       cmp.Or(opts.Logger, slog.Default()),
		writing:      make(chan struct{}, 1),
		woken:        make(chan struct{}, 1),
	}
	e.closed, e.close = context.WithCancel(context.Background())
	return e, nil
}

// Close ends Run as its context would, waits for it, and closes the database.
func (e *Engine) Close() error {
	e.close()
	e.running.Lock()
	defer e.running.Unlock()
	return e.db.Close()
}

// Wake makes Run look for work, and offer the refused tasks again.
func (e *Engine) Wake() {
	select {
	case e.woken <- struct{}{}:
	default:
	}
}

func during(action string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", action, err)
	}
	return nil
}
