package lambda

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"sync"

	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/steps"
)

// Steps handles the state machine's tasks, in the steps and review functions.
func Steps(d *Deployment) func(context.Context, step.Request) (step.State, error) {
	return func(ctx context.Context, request step.Request) (step.State, error) {
		state, err := d.control.Steps.Handle(ctx, request)
		// Lambda names an error by its outermost type.
		if busy, ok := errors.AsType[*step.Busy](err); ok {
			return state, busy
		}
		return state, err
	}
}

// Review is Steps with an evaluator of policies, which the review function
// passes in so that no other function links one.
func Review(evaluate policy.Evaluator) func(*Deployment) func(context.Context, step.Request) (step.State, error) {
	return func(d *Deployment) func(context.Context, step.Request) (step.State, error) {
		// Garbage must be collected before Lambda kills the function for it.
		if megabytes, err := strconv.ParseInt(os.Getenv("AWS_LAMBDA_FUNCTION_MEMORY_SIZE"), 10, 64); err == nil {
			debug.SetMemoryLimit(megabytes << 20 * 3 / 4)
		}
		mandatory := sync.OnceValue(readMandatory)
		d.control.Steps.Judge = steps.Judge{Evaluate: evaluate, Mandatory: func([]string) policy.Set { return mandatory() }}
		return Steps(d)
	}
}

func readMandatory() (set policy.Set) {
	program, err := os.Executable()
	var raw []byte
	if err == nil {
		raw, err = os.ReadFile(filepath.Join(filepath.Dir(program), policy.MandatoryFile))
	}
	if err == nil {
		err = json.Unmarshal(raw, &set)
	}
	if set.Mandatory = true; err != nil {
		set.Error = "they did not reach the review function: " + err.Error()
	}
	return set
}
