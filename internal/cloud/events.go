package cloud

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"

	"github.com/aws/aws-lambda-go/events"
)

// Event is the schedule's request for a sweep, or a batch from the queue.
type Event struct {
	Sweep bool `json:"sweep"`
	events.SQSEvent
}

// Events handles the events function. A message that fails is delivered again
// by itself, and in the end becomes a dead letter.
func Events(d *Deployment) func(context.Context, Event) (events.SQSEventResponse, error) {
	return func(ctx context.Context, event Event) (events.SQSEventResponse, error) {
		response := events.SQSEventResponse{BatchItemFailures: []events.SQSBatchItemFailure{}}
		if event.Sweep {
			return response, d.pipeline.Sweep(ctx)
		}
		for _, message := range event.Records {
			if err := d.statusChanged(ctx, message.Body); err != nil {
				slog.Error("handling an event", "message", message.MessageId, "error", err)
				response.BatchItemFailures = append(response.BatchItemFailures, events.SQSBatchItemFailure{ItemIdentifier: message.MessageId})
			}
		}
		return response, nil
	}
}

func (d *Deployment) statusChanged(ctx context.Context, body string) error {
	var event struct {
		Detail struct{ StateMachineARN, Name, Status string }
	}
	if err := json.Unmarshal([]byte(body), &event); err != nil {
		return fmt.Errorf("reading the message: %w", err)
	}
	switch execution := event.Detail; {
	case execution.Name == "" || execution.Status == "":
		return errors.New("the message is not an execution's status")
	// The machine of a Map's child has the Map's label after its name.
	case execution.StateMachineARN != d.own.StateMachine, execution.Status == "RUNNING", execution.Status == "PENDING_REDRIVE":
		return nil
	default:
		return d.pipeline.Ended(ctx, execution.Name)
	}
}
