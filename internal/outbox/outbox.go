// Package outbox is a durable queue for work that talks to the outside: webhook
// events, comments, email and chat. A task joins the commit that causes it, so
// nothing waits for another service, and it is tried again until it succeeds.
//
// Tasks of one kind and key are done one call at a time, and those that have
// piled up are done together. A task may be done twice, so a handler works
// from the current facts and treats its payloads as hints.
package outbox

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stepform/stepform/internal/store"
)

// Kind says which handler does a task. Each kind that has one costs a query every minute.
type Kind string

// The kinds of task, by their keys.
const (
	// Events has one key, and lists of a forge's events as its payloads.
	Events Kind = "forge-events"
	Prune  Kind = "prune"

	// These are keyed by a repository.
	Branch    Kind = "branch"
	Reconcile Kind = "reconcile"
	Refresh   Kind = "refresh"
	Tags      Kind = "tags"
	Remediate Kind = "remediate"

	// These are keyed by a repository, "#" and a pull request.
	Pull Kind = "pull"
	Show Kind = "show"

	// These are about a run.
	Report Kind = "report"
	Notify Kind = "notify"
	Email  Kind = "email"
	Chat   Kind = "chat"
	Click  Kind = "click"
)

const stamp = "20060102T150405.000000000"

// Outbox holds tasks in the records.
type Outbox struct {
	Records store.Records
	Clock   func() time.Time
	Log     *slog.Logger
	// Wakeup gets Work called soon. It is nil where a write does that already.
	Wakeup func()
	// Sole says that no other process works, so that a lease is a dead one's.
	Sole bool
	// ID and Name map a repository's name to its id and back, so that a task outlasts a rename. They may be nil.
	ID, Name func(string) string

	// added has a channel for each kind that Added was asked about.
	added sync.Map
	// additions counts the tasks that this process has added.
	additions atomic.Int64
}

// Added returns a channel, for one receiver, that has a value once this process has added a task of the kind.
func (o *Outbox) Added(kind Kind) <-chan struct{} {
	signal, _ := o.added.LoadOrStore(kind, make(chan struct{}, 1))
	return signal.(chan struct{})
}

type task struct {
	ID      string          `json:"id"`
	Kind    Kind            `json:"kind"`
	Key     string          `json:"key"`
	Due     time.Time       `json:"due,omitzero"`
	Payload json.RawMessage `json:"payload,omitempty"`
}

func (t task) at() store.Key { return store.Key{Partition: "chores/" + string(t.Kind), Sort: t.ID} }

// group begins the id of every task with that kind and key.
func (t task) group() string {
	return fmt.Sprintf("%.12x/", sha256.Sum256([]byte(string(t.Kind)+"\n"+t.Key)))
}

// lane is the same for tasks that talk to the same service.
func (t task) lane() string {
	return string(t.Kind) + " " + t.Kind.Repository(t.Key)
}

// Repository is the one that a task's key begins with. It is empty for other kinds.
func (k Kind) Repository(key string) (repository string) {
	if slices.Contains([]Kind{Branch, Reconcile, Refresh, Tags, Remediate, Pull, Show}, k) {
		repository, _, _ = strings.Cut(key, "#")
	}
	return repository
}

// NewsKey, and then a repository, is the key of the Notify task for its drift.
const NewsKey = "drift "

// mapKey replaces the repository in a key that has one.
func mapKey(kind Kind, key string, to func(string) string) string {
	if to == nil {
		return key
	} else if repository := kind.Repository(key); repository != "" {
		return to(repository) + key[len(repository):]
	} else if repository, ok := strings.CutPrefix(key, NewsKey); ok && kind == Notify {
		return NewsKey + to(repository)
	}
	return key
}

// Put adds a task to a commit. The payload may be nil.
func (o *Outbox) Put(tx *store.Tx, kind Kind, key string, payload json.RawMessage) {
	t := task{Kind: kind, Key: mapKey(kind, key, o.ID), Payload: payload}
	t.ID = t.group() + o.Clock().UTC().Format(stamp) + rand.Text()[:8]
	tx.Put(t.at(), t)
	tx.After(func() { o.announce(t) })
}

// PutAt adds a task for later. Asking twice for the same time stores one.
func (o *Outbox) PutAt(ctx context.Context, tx *store.Tx, kind Kind, key string, due time.Time) error {
	return o.putOnce(ctx, tx, task{Kind: kind, Key: mapKey(kind, key, o.ID), Due: due}, "at"+due.UTC().Format(stamp))
}

func (o *Outbox) putOnce(ctx context.Context, tx *store.Tx, t task, name string) error {
	t.ID = t.group() + name
	// Many commits may ask for the one task, so those that find it do not check it.
	if _, err := o.Records.Get(ctx, t.at()); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	tx.Put(t.at(), t)
	tx.After(func() { o.announce(t) })
	return nil
}

func (o *Outbox) announce(t task) {
	o.additions.Add(1)
	if signal, ok := o.added.Load(t.Kind); ok {
		select {
		case signal.(chan struct{}) <- struct{}{}:
		default:
		}
	}
	if o.Wakeup != nil && !t.Due.After(o.Clock()) {
		o.Wakeup()
	}
}

// Add is Put in a commit of its own.
func (o *Outbox) Add(ctx context.Context, kind Kind, key string, payload json.RawMessage) error {
	return store.Transact(ctx, o.Records, func(tx *store.Tx) error { o.Put(tx, kind, key, payload); return nil })
}

// AddAt is PutAt in a commit of its own.
func (o *Outbox) AddAt(ctx context.Context, kind Kind, key string, due time.Time) error {
	return store.Transact(ctx, o.Records, func(tx *store.Tx) error { return o.PutAt(ctx, tx, kind, key, due) })
}

// Every adds a task unless it has done so within the interval.
func (o *Outbox) Every(ctx context.Context, kind Kind, key string, interval time.Duration) error {
	t, now := task{Kind: kind, Key: mapKey(kind, key, o.ID)}, o.Clock()
	at := store.Key{Partition: "chore-times", Sort: t.group()}
	return store.Transact(ctx, o.Records, func(tx *store.Tx) error {
		// Ticks are never exact, and one that comes a little early must count.
		if last, err := store.GetOrZero[time.Time](ctx, tx, at); err != nil || now.Sub(last) < interval/10*9 && !now.Before(last) {
			return err
		}
		tx.Put(at, now)
		return o.putOnce(ctx, tx, t, "every")
	})
}

// Decode reads a handler's payloads.
func Decode[T any](payloads []json.RawMessage) ([]T, error) {
	all := make([]T, len(payloads))
	for i, payload := range payloads {
		if err := json.Unmarshal(payload, &all[i]); err != nil {
			return nil, fmt.Errorf("reading a task: %w", err)
		}
	}
	return all, nil
}
