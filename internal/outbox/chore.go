// Package outbox is a durable queue for work that talks to the outside: webhook
// events, comments, email and chat. Adding a chore is one write, so the
// pipeline never waits for another service, and a chore that fails is tried
// again until it succeeds.
//
// Chores of one kind and key are done one call at a time, and those that have
// piled up are done together. A chore may be done twice, so a handler works
// from the current facts and treats its payloads as hints.
package outbox

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepform/stepform/internal/store"
)

const (
	// Limit is how long a handler has. Its lease lasts a little longer.
	Limit = 90 * time.Second
	lease = Limit + 30*time.Second
	batch = 100
	stamp = "20060102T150405.000000000"
	// mostBackoff is the longest pause between two tries.
	mostBackoff = 15 * time.Minute
)

// Queue holds chores in the records.
type Queue struct {
	Records store.Records
	// Kick gets Work called soon. It is nil where a write does that already.
	Kick func(context.Context) error
	// Sole says that no other process works, so that a lease is a dead one's.
	Sole  bool
	Clock func() time.Time
	Log   *slog.Logger

	// added has a channel for each kind that Added was asked about.
	added sync.Map
}

// Added returns a channel, for one receiver, that has a value once this process has added a chore of the kind.
func (q *Queue) Added(kind string) <-chan struct{} {
	signal, _ := q.added.LoadOrStore(kind, make(chan struct{}, 1))
	return signal.(chan struct{})
}

// Handler does the chores of one key, oldest first.
type Handler func(ctx context.Context, key string, payloads []json.RawMessage) error

// Later is a handler's error that names the pause before the next try, as
// Retry-After does. Without Err it is no failure, and only puts the chore off.
type Later struct {
	After time.Duration
	Err   error
}

func (l *Later) Error() string { return fmt.Sprintf("put off for %s: %v", l.After, l.Err) }
func (l *Later) Unwrap() error { return l.Err }

// RetryAfter is the pause.
func (l *Later) RetryAfter() time.Duration { return l.After }

// throttled is any error that names the least pause before the next try, such as an adapter's rate limit.
type throttled interface {
	error
	RetryAfter() time.Duration
}

type item struct {
	ID      string          `json:"id"`
	Kind    string          `json:"kind"`
	Key     string          `json:"key"`
	Due     time.Time       `json:"due,omitzero"`
	Payload json.RawMessage `json:"payload,omitempty"`
}

// turn is a key's lease while a handler runs, and its backoff afterwards.
type turn struct {
	Holder   string    `json:"holder,omitempty"`
	Until    time.Time `json:"until"`
	Failures int       `json:"failures,omitempty"`
}

func items(kind string) string { return "chores/" + kind }

func group(kind, key string) string {
	sum := sha256.Sum256([]byte(kind + "\n" + key))
	return hex.EncodeToString(sum[:12]) + "/"
}

func (q *Queue) now() time.Time {
	if q.Clock != nil {
		return q.Clock()
	}
	return time.Now()
}

func (q *Queue) logger() *slog.Logger {
	if q.Log != nil {
		return q.Log
	}
	return slog.Default()
}

// Add stores a chore. The payload may be nil.
func (q *Queue) Add(ctx context.Context, kind, key string, payload json.RawMessage) error {
	id := group(kind, key) + q.now().UTC().Format(stamp) + rand.Text()[:8]
	return q.put(ctx, item{ID: id, Kind: kind, Key: key, Payload: payload})
}

// AddAt stores a chore for later. Asking twice for the same time stores one.
func (q *Queue) AddAt(ctx context.Context, kind, key string, due time.Time) error {
	return q.put(ctx, item{ID: group(kind, key) + "at" + due.UTC().Format(stamp), Kind: kind, Key: key, Due: due})
}

// Every adds a chore unless it has done so within the interval.
func (q *Queue) Every(ctx context.Context, kind, key string, interval time.Duration) error {
	due, now := false, q.now()
	_, err := store.Upsert(ctx, q.Records, store.Key{Partition: "chore-times", Sort: group(kind, key)}, func(last *time.Time) error {
		// Ticks are never exact, and one that comes a little early must count.
		if due = now.Sub(*last) >= interval*9/10 || now.Before(*last); !due {
			return store.ErrKeep
		}
		*last = now
		return nil
	})
	if err != nil || !due {
		return err
	}
	return q.put(ctx, item{ID: group(kind, key) + "every", Kind: kind, Key: key})
}

func (q *Queue) put(ctx context.Context, it item) error {
	if err := store.Ensure(ctx, q.Records, store.Key{Partition: items(it.Kind), Sort: it.ID}, it); err != nil {
		return fmt.Errorf("queueing a %s chore: %w", it.Kind, err)
	}
	if signal, ok := q.added.Load(it.Kind); ok {
		select {
		case signal.(chan struct{}) <- struct{}{}:
		default:
		}
	}
	if q.Kick != nil && !it.Due.After(q.now()) {
		if err := q.Kick(ctx); err != nil {
			q.logger().Warn("the chore is left for the sweep", "kind", it.Kind, "error", err)
		}
	}
	return nil
}

// Work does the chores that are due, until none is or ctx ends. It returns when
// the next one will be, or the zero time. A handler's failure is logged and put
// off: only the store's is returned.
func (q *Queue) Work(ctx context.Context, handlers map[string]Handler) (time.Time, error) {
	for {
		var all []item
		for kind := range handlers {
			some, err := store.List[item](ctx, q.Records, store.Query{Partition: items(kind)})
			if err != nil {
				return time.Time{}, err
			}
			all = append(all, some...)
		}
		var (
			workers errgroup.Group
			mu      sync.Mutex
			next    time.Time
			worked  bool
		)
		note := func(at time.Time, did bool) {
			mu.Lock()
			defer mu.Unlock()
			if worked = worked || did; !at.IsZero() && (next.IsZero() || at.Before(next)) {
				next = at
			}
		}
		workers.SetLimit(4)
		seen := map[string]bool{}
		for _, it := range all {
			switch name := group(it.Kind, it.Key); {
			case seen[name]:
			case it.Due.After(q.now()):
				note(it.Due, false)
			default:
				seen[name] = true
				workers.Go(func() error {
					busyUntil, err := q.work(ctx, it, handlers[it.Kind])
					note(busyUntil, busyUntil.IsZero())
					return err
				})
			}
		}
		if err := workers.Wait(); err != nil || !worked {
			return next, err
		}
	}
}

// work takes the turn of an item's key, or returns until when it cannot be had.
func (q *Queue) work(ctx context.Context, first item, handle Handler) (time.Time, error) {
	if err := ctx.Err(); err != nil {
		return time.Time{}, err
	}
	name, me := group(first.Kind, first.Key), rand.Text()
	key := store.Key{Partition: "chore-turns", Sort: name}
	leased := true
	t, err := store.Upsert(ctx, q.Records, key, func(t *turn) error {
		// A sole worker has nobody to keep out, and saves two writes.
		if leased = !q.Sole || *t != (turn{}); !leased || t.Until.After(q.now()) && (t.Holder == "" || !q.Sole) {
			return store.ErrKeep
		}
		t.Holder, t.Until = me, q.now().Add(lease)
		return nil
	})
	if err != nil || leased && t.Holder != me {
		return t.Until, err
	}
	failure := q.do(ctx, first, name, handle)
	stopped := ctx.Err() != nil
	ctx = context.WithoutCancel(ctx)
	if failure == nil && !leased {
		return time.Time{}, nil
	} else if failure == nil {
		return time.Time{}, q.Records.Delete(ctx, key)
	}
	pause := min(2*time.Second<<min(t.Failures, 10), mostBackoff)
	later, named := errors.AsType[*Later](failure)
	switch {
	case stopped:
		pause = 0
	case named && later.Err == nil:
		pause = later.After
	default:
		t.Failures++
		if limit, ok := errors.AsType[throttled](failure); ok {
			pause = max(pause, limit.RetryAfter())
		}
		q.logger().Warn("a chore failed and will be tried again", "kind", first.Kind, "key", first.Key, "failures", t.Failures, "pause", pause, "error", failure)
	}
	t.Holder, t.Until = "", q.now().Add(pause)
	_, err = store.Upsert(ctx, q.Records, key, func(stored *turn) error {
		if leased && stored.Holder != me {
			return store.ErrKeep
		}
		*stored = t
		return nil
	})
	return t.Until, err
}

// do lists again under the lease, and deletes only what the handler has seen.
func (q *Queue) do(ctx context.Context, first item, name string, handle Handler) error {
	// Most keys have one chore or two, and the query cannot stop at the key's end.
	query := store.Query{Partition: items(first.Kind), After: name, Limit: 4}
	due, err := store.List[item](ctx, q.Records, query)
	if err == nil && len(due) == query.Limit && strings.HasPrefix(due[len(due)-1].ID, name) {
		query.Limit = batch
		due, err = store.List[item](ctx, q.Records, query)
	}
	due = slices.DeleteFunc(due, func(it item) bool { return !strings.HasPrefix(it.ID, name) || it.Due.After(q.now()) })
	if err != nil || len(due) == 0 {
		return err
	}
	var payloads []json.RawMessage
	for _, it := range due {
		if it.Payload != nil {
			payloads = append(payloads, it.Payload)
		}
	}
	limited, cancel := context.WithTimeout(ctx, Limit)
	defer cancel()
	if err := handle(limited, first.Key, payloads); err != nil {
		return err
	}
	for _, it := range due {
		if err := q.Records.Delete(context.WithoutCancel(ctx), store.Key{Partition: items(it.Kind), Sort: it.ID}); err != nil {
			return err
		}
	}
	return nil
}
