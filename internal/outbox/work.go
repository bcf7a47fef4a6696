package outbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/store"
)

const (
	// Limit is how long a handler has. Its lease lasts a little longer.
	Limit    = 90 * time.Second
	leaseFor = Limit + 30*time.Second
	// batch leaves room in a commit for the lease.
	batch = store.MaxOps - 1
	// perLane is how many handlers may talk to one service at once.
	perLane = 4
	// lookEvery is how often Work looks for new tasks while a handler is slow.
	lookEvery = time.Second
	// mostBackoff is the longest pause between two tries.
	mostBackoff = 15 * time.Minute
)

// Handler does the tasks of one key, oldest first.
type Handler func(ctx context.Context, key string, payloads []json.RawMessage) error

// Later is a handler's error that only puts its tasks off.
type Later struct{ After time.Duration }

func (l *Later) Error() string { return "put off for " + l.After.String() }

// throttled is any error that names the least pause before the next try, such as an adapter's rate limit.
type throttled interface {
	error
	RetryAfter() time.Duration
}

// lease is a key's hold while a handler runs, and its backoff afterwards.
type lease struct {
	Holder   string    `json:"holder,omitempty"`
	Until    time.Time `json:"until"`
	Failures int       `json:"failures,omitempty"`
}

// outcome is the end of one handler's turn. until is zero if its tasks are done.
type outcome struct {
	task
	until time.Time
	err   error
}

// worker is one call of Work.
type worker struct {
	*Outbox
	handlers map[Kind]Handler
	ended    chan outcome
	// busy and putOff are by group, and lanes counts the busy ones.
	busy   map[string]bool
	putOff map[string]time.Time
	lanes  map[string]int
	// listed saves an idle deployment a query of every kind after each poll.
	listed map[Kind][]task
}

// Work does the tasks that are due, until none is or ctx ends. A slow handler holds
// up only its own lane. It returns when the next task will be due, or the zero time.
// A handler's failure is logged and put off: only the store's is returned.
func (o *Outbox) Work(ctx context.Context, handlers map[Kind]Handler) (next time.Time, err error) {
	w := worker{o, handlers, make(chan outcome), map[string]bool{}, map[string]time.Time{}, map[string]int{}, map[Kind][]task{}}
	for seen := int64(0); ; {
		if additions := o.additions.Load(); additions != seen {
			seen = additions
			clear(w.listed)
		}
		if err == nil {
			next, err = w.startDue(ctx)
		}
		if len(w.busy) == 0 {
			return next, err
		}
		select {
		case out := <-w.ended:
			delete(w.busy, out.group())
			delete(w.listed, out.Kind)
			w.lanes[out.lane()]--
			w.putOff[out.group()], err = out.until, cmp.Or(err, out.err)
		case <-time.After(lookEvery):
			clear(w.listed)
			maps.DeleteFunc(w.putOff, func(_ string, until time.Time) bool { return !until.After(o.Clock()) })
		}
	}
}

// startDue starts what it can, and returns when the next of the rest is due.
func (w worker) startDue(ctx context.Context) (next time.Time, err error) {
	for _, kind := range slices.Sorted(maps.Keys(w.handlers)) {
		if _, known := w.listed[kind]; !known {
			if w.listed[kind], err = store.List[task](ctx, w.Records, store.Query{Partition: task{Kind: kind}.at().Partition}); err != nil {
				return next, err
			}
		}
		for _, t := range w.listed[kind] {
			due := w.putOff[t.group()]
			if t.Due.After(w.Clock()) && t.Due.After(due) {
				due = t.Due
			}
			if !due.IsZero() && (next.IsZero() || due.Before(next)) {
				next = due
			}
			if !due.IsZero() || w.busy[t.group()] || w.lanes[t.lane()] == perLane {
				continue
			}
			w.busy[t.group()] = true
			w.lanes[t.lane()]++
			go func() {
				until, err := w.take(ctx, t, w.handlers[kind])
				w.ended <- outcome{t, until, err}
			}()
		}
	}
	return next, nil
}

// take leases a task's key and does its tasks, or returns until when that cannot be.
func (o *Outbox) take(ctx context.Context, first task, handle Handler) (time.Time, error) {
	key, me, leased := store.Key{Partition: "chore-turns", Sort: first.group()}, rand.Text(), true
	held, err := store.Upsert(ctx, o.Records, key, func(l *lease) error {
		// A sole worker has nobody to keep out, and saves a write.
		if leased = !o.Sole || *l != (lease{}); !leased || l.Until.After(o.Clock()) && (l.Holder == "" || !o.Sole) {
			return store.ErrKeep
		}
		l.Holder, l.Until = me, o.Clock().Add(leaseFor)
		return nil
	})
	if err != nil || leased && held.Holder != me {
		return held.Until, err
	}
	done, failure := o.do(ctx, first, handle)
	if failure == nil {
		return time.Time{}, store.Transact(context.WithoutCancel(ctx), o.Records, func(tx *store.Tx) error {
			for _, t := range done {
				tx.Delete(t.at())
			}
			tx.Delete(key)
			return nil
		})
	}
	var pause time.Duration
	if later, ok := errors.AsType[*Later](failure); ok {
		pause = later.After
	} else if ctx.Err() == nil {
		pause = min(2*time.Second<<min(held.Failures, 10), mostBackoff)
		if limit, ok := errors.AsType[throttled](failure); ok {
			pause = max(pause, limit.RetryAfter())
		}
		held.Failures++
		o.Log.Warn("a task failed and will be tried again", "kind", first.Kind, "key", first.Key, "failures", held.Failures, "pause", pause, "error", failure)
	}
	held.Holder, held.Until = "", o.Clock().Add(pause)
	_, err = store.Upsert(context.WithoutCancel(ctx), o.Records, key, func(stored *lease) error {
		if leased && stored.Holder != me {
			return store.ErrKeep
		}
		*stored = held
		return nil
	})
	return held.Until, err
}

// do lists again under the lease, and returns the tasks that the handler has seen.
func (o *Outbox) do(ctx context.Context, first task, handle Handler) ([]task, error) {
	// Most keys have one task or two, and the query cannot stop at the key's end.
	query := store.Query{Partition: first.at().Partition, After: first.group(), Limit: 4}
	due, err := store.List[task](ctx, o.Records, query)
	if err == nil && len(due) == query.Limit && due[len(due)-1].Key == first.Key {
		query.Limit = batch
		due, err = store.List[task](ctx, o.Records, query)
	}
	due = slices.DeleteFunc(due, func(t task) bool { return t.Key != first.Key || t.Due.After(o.Clock()) })
	if err != nil || len(due) == 0 {
		return nil, err
	}
	var payloads []json.RawMessage
	for _, t := range due {
		if t.Payload != nil {
			payloads = append(payloads, t.Payload)
		}
	}
	limited, cancel := context.WithTimeout(ctx, Limit)
	defer cancel()
	return due, handle(limited, mapKey(first.Kind, first.Key, o.Name), payloads)
}
