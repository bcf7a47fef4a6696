package lambda

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
)

const (
	// tasksMessage asks the events function to do the tasks that are due. They
	// are in the table, so one that is lost only waits for the next tick.
	tasksMessage = `{"chores":true}`
	// sendLimit leaves Slack its answer within three seconds.
	sendLimit = 1500 * time.Millisecond
)

// wakeup wakes the events function through its queue.
type wakeup struct {
	client  *sqs.Client
	queue   string
	records store.Records
	// added says that a task has been stored since the last message.
	added atomic.Bool
}

// request only takes note, so that all the tasks of one invocation share a message.
func (w *wakeup) request() { w.added.Store(true) }

// flush ends every invocation, because a sandbox is frozen once it has answered.
func (w *wakeup) flush(ctx context.Context) {
	if !w.added.Swap(false) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sendLimit)
	defer cancel()
	if err := w.send(ctx, 0); err != nil {
		slog.Warn("tasks are left for the next tick", "error", err)
	}
}

// wakeAt has the events function called when a task is due, unless a tick or
// another message comes first. Whatever does come first calls wakeAt again, so
// any number of invocations leave one message between them.
func (w *wakeup) wakeAt(ctx context.Context, due, now time.Time) error {
	if due.IsZero() || due.Sub(now) > tickEvery {
		return nil
	}
	delay := max(due.Sub(now), 0).Truncate(time.Second) + time.Second
	mine := false
	_, err := store.Upsert(ctx, w.records, records.AlarmKey, func(at *time.Time) error {
		// Delays have whole seconds, so an alarm up to one later is as good.
		if mine = !at.After(now) || at.After(now.Add(delay+time.Second)); !mine {
			return store.ErrKeep
		}
		*at = now.Add(delay)
		return nil
	})
	if err != nil || !mine {
		return err
	}
	return w.send(ctx, delay)
}

func (w *wakeup) send(ctx context.Context, delay time.Duration) error {
	_, err := w.client.SendMessage(ctx, &sqs.SendMessageInput{QueueUrl: &w.queue, MessageBody: new(tasksMessage), DelaySeconds: int32(delay.Seconds())})
	if err != nil {
		return fmt.Errorf("waking the events function: %w", err)
	}
	return nil
}
