package pipelinetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/asl"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/steps"
	"github.com/stepform/stepform/statemachine/definition"
)

const (
	// again is the error with which a step asks to be repeated.
	again = "Again"
	// Retries is how often a failed step is repeated, as in the definition.
	Retries = 8
	pause   = 2 * time.Millisecond
)

// fields is an object of the definition, with its values left as they are.
type fields map[string]json.RawMessage

// hurry turns each step's Retry, whose shortest delay is a second, into a
// Catch that leads back to the step. A repeat gets a new token either way.
// Wait states take no time.
func hurry(machine json.RawMessage) (json.RawMessage, error) {
	var top fields
	var states map[string]fields
	err := json.Unmarshal(machine, &top)
	if err == nil {
		err = json.Unmarshal(top["States"], &states)
	}
	for name, state := range states {
		switch {
		case err != nil:
		case state["ItemProcessor"] != nil:
			state["ItemProcessor"], err = hurry(state["ItemProcessor"])
		case state["Seconds"] != nil:
			state["Seconds"] = json.RawMessage("0")
		case strings.Contains(string(state["Resource"]), "lambda:invoke"):
			var catchers []json.RawMessage
			if state["Catch"] != nil {
				err = json.Unmarshal(state["Catch"], &catchers)
			}
			loop := fmt.Appendf(nil, `{"ErrorEquals": [%q], "ResultPath": null, "Next": %q}`, again, name)
			state["Catch"], _ = json.Marshal(slices.Insert(catchers, 0, loop))
			delete(state, "Retry")
		}
	}
	if err != nil {
		return nil, err
	}
	top["States"], _ = json.Marshal(states)
	return json.Marshal(top)
}

var loadDefinition = sync.OnceValues(func() (*asl.Definition, error) {
	raw, err := hurry(definition.JSON)
	if err != nil {
		return nil, err
	}
	return asl.Load(raw)
})

type machine struct{ *Rig }

func (m machine) Start(ctx context.Context, name string, input []byte) error {
	def, err := loadDefinition()
	if err != nil {
		return err
	}
	return m.watch(ctx, Op{Verb: Start, Key: name, Value: input}, func() error {
		if err := m.Engine.Start(ctx, def, name, input); !errors.Is(err, asl.ErrExecutionExists) {
			return err
		}
		return nil
	})
}

func (m machine) Wake(ctx context.Context, token string, output []byte) error {
	return m.watch(ctx, Op{Verb: Wake, Key: token, Value: output}, func() error {
		err := m.Engine.SendTaskSuccess(ctx, token, output)
		if errors.Is(err, asl.ErrTaskTimedOut) || errors.Is(err, asl.ErrInvalidToken) {
			return steps.ErrTokenGone
		}
		return err
	})
}

func (m machine) Running(ctx context.Context, name string) (bool, error) {
	status, err := m.Engine.Status(ctx, name)
	if errors.Is(err, asl.ErrNoExecution) {
		return false, steps.ErrNoExecution
	}
	return status == asl.Running, err
}

func (r *Rig) integrations() map[string]asl.Integration {
	lambda := asl.Integration{Start: r.invoke, Limit: 4}
	return map[string]asl.Integration{
		"arn:aws:states:::lambda:invoke":                  lambda,
		"arn:aws:states:::lambda:invoke.waitForTaskToken": lambda,
		"arn:aws:states:::codebuild:startBuild.sync":      {Start: r.build},
	}
}

func (r *Rig) invoke(ctx context.Context, call asl.Call) (json.RawMessage, error) {
	var in struct{ Payload step.Request }
	if err := json.Unmarshal(call.Parameters, &in); err != nil {
		return nil, err
	}
	var out step.State
	err := r.watch(ctx, Op{Verb: Step, Key: string(in.Payload.Step), Value: call.Parameters}, func() (err error) {
		out, err = r.Steps.Handle(context.WithoutCancel(ctx), in.Payload)
		return err
	})
	key, repeat := fmt.Sprint(call.Execution, call.State, in.Payload.State.Stack), false
	_, busy := errors.AsType[*step.Busy](err)
	r.with(func() {
		if repeat = busy || err != nil && r.failures[key] < Retries; !repeat {
			delete(r.failures, key)
		} else if !busy {
			r.failures[key]++
		}
	})
	if err == nil {
		return json.Marshal(struct{ Payload step.State }{out})
	}
	if !busy {
		r.DB.Logger().Warn("a step failed", "run", call.Execution, "state", call.State, "error", err)
	}
	if !repeat {
		return nil, err
	}
	time.Sleep(pause)
	return nil, &asl.Error{Name: again}
}

// Abort stops a run's execution and tells nobody. Its runners carry on.
func (r *Rig) Abort(id string) {
	r.t.Helper()
	r.must(r.Engine.Stop(r.ctx, id, "stopped by hand"))
}

// TimeOut ends a stack's wait as its state's timeout would.
func (r *Rig) TimeOut(id, name string) {
	r.t.Helper()
	r.Until(name+" waits", func() bool {
		s, ok := r.find(id, name)
		return ok && s.Token != "" && r.Engine.SendTaskFailure(r.ctx, s.Token, "States.Timeout", "") == nil
	})
}
