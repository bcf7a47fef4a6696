// Package steps has the handlers that the state machine calls, and the sweep.
// The flow between them belongs to the state machine, and the rules to package run.
//
// Each loads records, asks a rule, commits, and then wakes whoever waits. It may
// die after its commit, or be called twice at once. So it wakes by what the
// records say, every time that it runs.
package steps

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/text"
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

// Steps moves one deployment's runs.
type Steps struct {
	DB      *records.DB
	Access  *access.Authorizer
	Machine Machine
	// Landed asks the forge what reached the branch after from, which may be
	// empty or gone, up to and including to. It may be nil.
	Landed func(ctx context.Context, repository, from, to string) ([]run.Change, error)
	// Neighbours returns the other repositories that may be this one, with true
	// for those that surely are. It is nil where there are no local runs.
	Neighbours func(ctx context.Context, repository string) (map[string]bool, error)
	// Judge evaluates policies. On AWS only the review function has one.
	Judge Judge
}

// Handle runs one of the state machine's steps.
func (p *Steps) Handle(ctx context.Context, request step.Request) (step.State, error) {
	in := request.State
	if in.Format > step.Format {
		return step.State{}, fmt.Errorf("the payload has format %d, from a newer Stepform", in.Format)
	}
	switch request.Step {
	case step.Begin:
		return p.checkout(ctx, in, 1)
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

func refOf(in step.State) run.Ref { return run.Ref{Run: in.Run, Index: in.Stack} }

// Execute starts a run's execution, unless it has one.
func (p *Steps) Execute(ctx context.Context, id string) error {
	input, err := json.Marshal(step.Input{Format: step.Format, Run: id})
	if err != nil {
		return err
	}
	return p.Machine.Start(ctx, id, input)
}

// Announce has the outside told that a deployment's run has moved. The two
// tasks are apart so that a forge's outage delays no email, nor the other way round.
func (p *Steps) Announce(tx records.Tx, r run.Run) {
	if p.Access.Config == nil || r.Local() {
		return
	}
	if p.hasForge(r) && (r.Origin.Pull != nil || r.Request.Kind == run.Deploy) {
		tx.Enqueue(outbox.Report, r.ID, nil)
	}
	if p.Access.Config.Notifies() && (r.Request.Kind == run.Deploy || r.Request.Kind.TendsState()) {
		tx.Enqueue(outbox.Notify, r.ID, nil)
	}
}

// resumeFollower is for a run that has selected its stacks, or has ended without. The follower
// waits for its own runs to get so far. A person's deploy may have seen a commit that came and went.
func (p *Steps) resumeFollower(tx records.Tx, r run.Run) {
	if r.Request.Kind == run.Publish && r.Status.Ended() {
		tx.Enqueue(outbox.Tags, r.Request.Repository, nil)
	} else if r.Request.Kind == run.Deploy && (r.Origin.Pushed != "" || p.hasForge(r)) {
		tx.Enqueue(outbox.Branch, r.Request.Repository, nil)
	}
}

func (p *Steps) hasForge(r run.Run) bool {
	if !p.Access.Deploys(r.Request.Repository) {
		return false
	}
	repository, _ := p.Access.Config.Repository(r.Request.Repository)
	return repository.Provider != deployment.ProviderGit
}

func (p *Steps) states() state.Store  { return state.Store{DB: p.DB} }
func (p *Steps) drift() drift.Tracker { return drift.Tracker{DB: p.DB, Access: p.Access} }

// describe words a task's failure. The cause of a build or task is its whole
// description, environment included, so only its reasons are taken.
func describe(failure *step.Failure) string {
	if failure == nil {
		return "its process ended without a result"
	}
	var cause struct {
		ErrorMessage  string
		StoppedReason string
		Build         struct {
			BuildStatus string
			Phases      []struct{ Contexts []struct{ Message string } }
		}
	}
	message := failure.Cause
	if json.Unmarshal([]byte(message), &cause) == nil {
		parts := []string{cause.ErrorMessage, cause.StoppedReason, cause.Build.BuildStatus}
		for _, phase := range cause.Build.Phases {
			for _, context := range phase.Contexts {
				parts = append(parts, context.Message)
			}
		}
		message = strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
	}
	if message == "" {
		return failure.Error
	}
	if failure.Error != "States.TaskFailed" {
		message = failure.Error + ": " + message
	}
	return text.Cut(message, 2000)
}
