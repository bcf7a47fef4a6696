// Package pipeline is the control plane: the handlers that the state machine
// calls, and the operations that people ask for. The flow between the handlers
// belongs to the state machine, and the rules to package run.
//
// Any function here may die between two writes and be called again, or be
// called twice at once. So each writes the deciding record first, by a
// conditional write, and does what follows from it every time that it runs.
package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/kept"
)

// Machine is the engine that executes the state machine.
type Machine interface {
	// Start begins an execution. One that already exists is no error.
	Start(ctx context.Context, name string, input []byte) error
	// Wake answers a task token. A dead or used one gives ErrTokenGone.
	Wake(ctx context.Context, token string, output []byte) error
	// Running gives ErrNoExecution for an execution that was never started.
	Running(ctx context.Context, name string) (bool, error)
}

// Errors that a Machine translates its own into.
var (
	ErrTokenGone   = errors.New("the task token is no longer waiting")
	ErrNoExecution = errors.New("no such execution")
)

// Pipeline holds no state of its own, so any number may share one store.
type Pipeline struct {
	Records store.Records
	Objects store.Objects
	Machine Machine
	// Config is nil where there is no deployment, and only local runs exist.
	Config *deployment.Config
	// Chores takes what must be told to the outside. It may be nil.
	Chores *outbox.Queue
	// Landed asks the forge what reached the branch after from, which may be
	// empty or gone, up to and including to. It may be nil.
	Landed func(ctx context.Context, repository, from, to string) ([]run.Change, error)
	// LookAgain has Look called by whoever can read a repository's sources. It may be nil.
	LookAgain func(ctx context.Context, repository string) error
	// Judge evaluates policies. On AWS only the review function has one.
	Judge Judge
	Log   *slog.Logger
	// Supervised says that a runner's death is always seen, so that a silent
	// one, as on a laptop that slept, is never taken for lost.
	Supervised bool
	// Clock is time.Now when nil.
	Clock func() time.Time

	hashKey atomic.Pointer[HashKey]
}

// Now is the pipeline's time.
func (p *Pipeline) Now() time.Time {
	if p.Clock != nil {
		return p.Clock()
	}
	return time.Now().UTC()
}

// Logger is never nil.
func (p *Pipeline) Logger() *slog.Logger {
	if p.Log != nil {
		return p.Log
	}
	return slog.Default()
}

// Kept returns the keeper of kept state.
func (p *Pipeline) Kept() kept.Keeper { return kept.Keeper{Records: p.Records, Objects: p.Objects} }

// Handle runs one of the state machine's steps.
func (p *Pipeline) Handle(ctx context.Context, request step.Request) (step.State, error) {
	in := request.State
	if in.Format > step.Format {
		return step.State{}, fmt.Errorf("the payload has format %d, from a newer Stepform", in.Format)
	}
	switch request.Step {
	case step.Begin:
		return p.begin(ctx, in)
	case step.Select:
		return p.selectStacks(ctx, in)
	case step.Turn:
		return p.wait(ctx, in, step.ToTurn, request.Token)
	case step.Approval:
		return p.wait(ctx, in, step.ToApproval, request.Token)
	case step.Review:
		return p.review(ctx, in)
	case step.Settle:
		return p.settle(ctx, in)
	case step.Finish:
		return p.finish(ctx, in)
	}
	return step.State{}, fmt.Errorf("unknown step %q", request.Step)
}

// to starts a step's result. It leaves behind the job and failure of its input.
func to(in step.State, next step.Next) step.State {
	return step.State{Format: step.Format, Run: in.Run, Stack: in.Stack, Next: next}
}

// Reason says what kind of refusal an operation met.
type Reason int

// The reasons for a refusal.
const (
	Invalid Reason = iota
	Forbidden
	NotFound
	Conflict
)

// Refusal is an error that the caller can put right, and may be shown.
type Refusal struct {
	Reason  Reason
	Message string
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a Refusal.
func Refuse(reason Reason, format string, args ...any) error {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}
