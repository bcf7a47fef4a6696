package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/stepform/stepform/internal/asl"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/steps"
	"github.com/stepform/stepform/statemachine/definition"
)

var loadDefinition = sync.OnceValues(func() (*asl.Definition, error) { return asl.Load(definition.JSON) })

// machine implements steps.Machine.
type machine struct{ engine *asl.Engine }

func (m machine) Start(ctx context.Context, name string, input []byte) error {
	def, err := loadDefinition()
	if err != nil {
		return err
	}
	if err := m.engine.Start(ctx, def, name, input); !errors.Is(err, asl.ErrExecutionExists) {
		return err
	}
	return nil
}

func (m machine) Wake(ctx context.Context, token string, output []byte) error {
	err := m.engine.SendTaskSuccess(ctx, token, output)
	if errors.Is(err, asl.ErrTaskTimedOut) || errors.Is(err, asl.ErrInvalidToken) {
		return steps.ErrTokenGone
	}
	return err
}

func (m machine) Running(ctx context.Context, name string) (bool, error) {
	status, err := m.engine.Status(ctx, name)
	if errors.Is(err, asl.ErrNoExecution) {
		return false, steps.ErrNoExecution
	}
	return status == asl.Running, err
}

// stepsAtOnce is small because SQLite has one writer.
const stepsAtOnce = 4

// integrations stand in for the services that the definition calls. A step is
// safe to repeat, so recovering one is running it again. A job is not.
func (h *Host) integrations() map[string]asl.Integration {
	lambda := asl.Integration{Start: h.invoke, Recover: h.invoke, Limit: stepsAtOnce}
	return map[string]asl.Integration{
		"arn:aws:states:::lambda:invoke":                  lambda,
		"arn:aws:states:::lambda:invoke.waitForTaskToken": lambda,
		"arn:aws:states:::codebuild:startBuild.sync":      {Start: h.startJob, Recover: h.awaitJob, Accept: h.accept},
	}
}

func (h *Host) invoke(ctx context.Context, call asl.Call) (json.RawMessage, error) {
	var in struct{ Payload step.Request }
	if err := json.Unmarshal(call.Parameters, &in); err != nil {
		return nil, fmt.Errorf("reading the payload of %s: %w", call.State, err)
	}
	now, err := h.latest()
	if err != nil {
		return nil, err
	}
	// A step is short, and finishing it leaves less for the next process.
	state, err := now.control.Steps.Handle(context.WithoutCancel(ctx), in.Payload)
	if busy, ok := errors.AsType[*step.Busy](err); ok {
		return nil, &asl.Error{Name: "Busy", Cause: busy.Reason}
	} else if err != nil {
		h.db.Logger().Warn("a step failed", "run", call.Execution, "state", call.State, "error", err)
		return nil, err
	}
	return json.Marshal(struct{ Payload step.State }{state})
}
