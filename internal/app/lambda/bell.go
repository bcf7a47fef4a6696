package lambda

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/stepform/stepform/internal/store"
)

const (
	// choresMessage asks the events function to do the chores that are due. They
	// are in the table, so one that is lost only waits for the next tick.
	choresMessage = `{"chores":true}`
	// ringLimit leaves Slack its answer within three seconds.
	ringLimit = 1500 * time.Millisecond
)

// alarmKey is the record of the time for which a delayed message is on its way.
var alarmKey = store.Key{Partition: "cloud", Sort: "chore-alarm"}

// bell wakes the events function through its queue.
type bell struct {
	client  *sqs.Client
	queue   string
	records store.Records
	// added says that a chore has been stored since the last ring.
	added atomic.Bool
}

// kick only takes note, so that all the chores of one invocation share a message.
func (b *bell) kick(context.Context) error {
	b.added.Store(true)
	return nil
}

// flush ends every invocation, because a sandbox is frozen once it has answered.
func (b *bell) flush(ctx context.Context) {
	if !b.added.Swap(false) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ringLimit)
	defer cancel()
	if err := b.ring(ctx, 0); err != nil {
		slog.Warn("chores are left for the next tick", "error", err)
	}
}

// ringAt has the events function called when a chore is due, unless a tick or
// another message comes first. Whatever does come first calls ringAt again, so
// any number of invocations leave one message between them.
func (b *bell) ringAt(ctx context.Context, due, now time.Time) error {
	if due.IsZero() || due.Sub(now) > tickEvery {
		return nil
	}
	delay := max(due.Sub(now), 0).Truncate(time.Second) + time.Second
	mine := false
	_, err := store.Upsert(ctx, b.records, alarmKey, func(at *time.Time) error {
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
	return b.ring(ctx, delay)
}

func (b *bell) ring(ctx context.Context, delay time.Duration) error {
	_, err := b.client.SendMessage(ctx, &sqs.SendMessageInput{QueueUrl: &b.queue, MessageBody: new(choresMessage), DelaySeconds: int32(delay.Seconds())})
	if err != nil {
		return fmt.Errorf("waking the events function: %w", err)
	}
	return nil
}
