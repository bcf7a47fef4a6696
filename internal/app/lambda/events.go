package lambda

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/service"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge/codecommit"
	"github.com/stepform/stepform/internal/outbox"
)

const (
	// tickEvery is how often the schedule calls: the shortest interval that it can have.
	tickEvery = time.Minute
	// margin is the end of an invocation, which is kept for tidying up.
	margin = 15 * time.Second
)

// Event is a schedule's request, a batch from the queue, or the web function's
// request for doctor's checks.
type Event struct {
	Sweep  bool `json:"sweep"`
	Tick   bool `json:"tick"`
	Doctor bool `json:"doctor"`
	// Drift comes from EventBridge Scheduler.
	Drift *DriftEvent `json:"drift"`
	events.SQSEvent
}

// EventAnswer names the messages to deliver again.
type EventAnswer struct {
	Checks []api.Check `json:"checks,omitempty"`
	events.SQSEventResponse
}

// Events handles the events function, which alone does tasks. A message that
// fails is delivered again by itself, and in the end becomes a dead letter.
func Events(d *Deployment) func(context.Context, Event) (EventAnswer, error) {
	// A poll would otherwise pay for reading its token every minute.
	d.service.Secrets = remember(d.service.Secrets, d.db.Now)
	handlers := inTime(d.service.Tasks())
	return func(ctx context.Context, event Event) (answer EventAnswer, err error) {
		answer.BatchItemFailures = []events.SQSBatchItemFailure{}
		if event.Doctor {
			answer.Checks = append(d.checkSecrets(ctx, "events"), service.CheckRepositories(ctx, d.access.Config.Repositories, (&service.Service{Secrets: awsutil.NewSecrets().Resolve}).Remote)...)
			return answer, nil
		}
		if end, ok := ctx.Deadline(); ok {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(context.WithValue(ctx, endKey{}, end.Add(-margin)), end.Add(-margin))
			defer cancel()
		}
		if event.Sweep {
			err = errors.Join(d.control.Steps.Sweep(ctx), api.WriteCloudWatch(ctx, d.control.Drift().Tracker, os.Stdout))
		}
		if event.Drift != nil {
			err = errors.Join(err, d.checkDrift(ctx, *event.Drift))
		}
		if event.Tick {
			err = errors.Join(err, d.service.Tick(ctx))
		}
		for _, message := range event.Records {
			if err := d.take(ctx, message.Body); err != nil {
				slog.Error("handling an event", "message", message.MessageId, "error", err)
				answer.BatchItemFailures = append(answer.BatchItemFailures, events.SQSBatchItemFailure{ItemIdentifier: message.MessageId})
			}
		}
		failure := d.work(ctx, handlers)
		if failure != nil && len(event.Records) > 0 {
			// The tasks are stored and the next tick tries them, so the batch need not come again.
			slog.Error("working the outbox", "error", failure)
			failure = nil
		}
		return answer, errors.Join(err, failure)
	}
}

// take turns a message into records, from which the tasks go on.
func (d *Deployment) take(ctx context.Context, body string) error {
	if body == tasksMessage {
		return nil
	}
	if !codecommit.IsEvent([]byte(body)) {
		return d.statusChanged(ctx, body)
	}
	err := d.service.CodeCommitEvent(ctx, codecommit.Home{Account: d.machine.AccountID, Region: d.machine.Region}, []byte(body))
	if errors.Is(err, codecommit.ErrMalformed) {
		slog.Warn("ignoring an event", "error", err)
		return nil
	}
	return err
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
		return d.control.Steps.Ended(ctx, execution.Name)
	}
}

// work does the tasks that are due, and sees to being called for the next.
func (d *Deployment) work(ctx context.Context, handlers map[outbox.Kind]outbox.Handler) error {
	for {
		d.wakeup.added.Store(false)
		next, err := d.db.Outbox.Work(ctx, handlers)
		switch {
		case ctx.Err() != nil:
			// The time is up, so another invocation carries on.
			d.wakeup.added.Store(true)
			return nil
		case err != nil:
			return err
		// Work does not look again after a handler that added a task and then failed.
		case !d.wakeup.added.Load():
			return d.wakeup.wakeAt(ctx, next, d.db.Now())
		}
	}
}

// endKey holds the time at which an invocation's work is cut short.
type endKey struct{}

// inTime puts off a task that could not have all of its time, since an email
// that is cut short may be sent twice.
func inTime(handlers map[outbox.Kind]outbox.Handler) map[outbox.Kind]outbox.Handler {
	for kind, handle := range handlers {
		handlers[kind] = func(ctx context.Context, key string, payloads []json.RawMessage) error {
			if end, ok := ctx.Value(endKey{}).(time.Time); ok && time.Until(end) < outbox.Limit {
				return &outbox.Later{}
			}
			return handle(ctx, key, payloads)
		}
	}
	return handlers
}

// DriftEvent is what a rule's schedule sends. Its time tells a repeat from the next one.
type DriftEvent struct {
	Repository string    `json:"repository"`
	Rule       string    `json:"rule"`
	Time       time.Time `json:"time"`
}

func (d *Deployment) checkDrift(ctx context.Context, event DriftEvent) error {
	err := d.control.Drift().Fire(ctx, event.Repository, event.Rule, event.Time)
	// CloudFormation removes a rule's schedule some time after it has updated the function.
	if refusal, ok := errors.AsType[*access.Refusal](err); ok && refusal.Reason == access.NotFound {
		slog.Warn("ignoring an event", "error", err)
		return nil
	}
	return err
}

// secretLife is how long the events function may go on using a rotated secret.
const secretLife = 5 * time.Minute

type resolver = func(context.Context, deployment.Secret) (string, error)

// remember keeps each value for secretLife, and no failure.
func remember(resolve resolver, now func() time.Time) resolver {
	var known bounded.Cache[deployment.Secret, string]
	return func(ctx context.Context, name deployment.Secret) (string, error) {
		return known.Get(name, now(), secretLife, func() (string, error) { return resolve(ctx, name) })
	}
}
