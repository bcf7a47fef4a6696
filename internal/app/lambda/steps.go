package lambda

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sfn"
	"github.com/aws/aws-sdk-go-v2/service/sfn/types"
	"github.com/aws/smithy-go"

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

// machine implements steps.Machine on Step Functions.
type machine struct {
	client *sfn.Client
	arn    string
}

func newMachine(cfg aws.Config, arn string) machine { return machine{sfn.NewFromConfig(cfg), arn} }

func hasCode(err error, codes ...string) bool {
	refusal, ok := errors.AsType[smithy.APIError](err)
	return ok && slices.Contains(codes, refusal.ErrorCode())
}

func (m machine) Start(ctx context.Context, name string, input []byte) error {
	_, err := m.client.StartExecution(ctx, &sfn.StartExecutionInput{StateMachineArn: &m.arn, Name: &name, Input: aws.String(string(input))})
	if err != nil && !hasCode(err, "ExecutionAlreadyExists") {
		return fmt.Errorf("starting the execution %s: %w", name, err)
	}
	return nil
}

func (m machine) Wake(ctx context.Context, token string, output []byte) error {
	_, err := m.client.SendTaskSuccess(ctx, &sfn.SendTaskSuccessInput{TaskToken: &token, Output: aws.String(string(output))})
	if hasCode(err, "TaskTimedOut", "TaskDoesNotExist", "InvalidToken") {
		return steps.ErrTokenGone
	}
	if err != nil {
		return fmt.Errorf("waking an execution: %w", err)
	}
	return nil
}

func (m machine) Running(ctx context.Context, name string) (bool, error) {
	execution := strings.Replace(m.arn, ":stateMachine:", ":execution:", 1) + ":" + name
	out, err := m.client.DescribeExecution(ctx, &sfn.DescribeExecutionInput{ExecutionArn: &execution})
	if hasCode(err, "ExecutionDoesNotExist") {
		return false, steps.ErrNoExecution
	}
	if err != nil {
		return false, fmt.Errorf("reading the execution %s: %w", name, err)
	}
	return out.Status == types.ExecutionStatusRunning || out.Status == types.ExecutionStatusPendingRedrive, nil
}
