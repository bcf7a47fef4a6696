package lambda

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sfn"
	"github.com/aws/aws-sdk-go-v2/service/sfn/types"
	"github.com/aws/smithy-go"

	"github.com/stepform/stepform/internal/steps"
)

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
