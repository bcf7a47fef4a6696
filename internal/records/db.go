// Package records owns where each record lives, and reads and writes those of
// the control plane by type. docs/records.md has their invariants.
package records

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/store"
)

// LinkLife is how long a link to an object lasts.
const LinkLife = 15 * time.Minute

// DB is a deployment's stores. It holds no facts itself, so any number may share them.
type DB struct {
	Reader
	Records store.Records
	Objects store.Objects
	Outbox  *outbox.Outbox
	// Clock is time.Now when nil, and Log the default logger.
	Clock func() time.Time
	Log   *slog.Logger

	directory directory
	hashKey   atomic.Pointer[HashKey]
	catalog   atomic.Pointer[storedCatalog]
}

// New is for stores that are known to have today's format. Open is for any.
func New(records store.Records, objects store.Objects, log *slog.Logger) *DB {
	return (&DB{Objects: objects, Log: log}).over(records)
}

func (db *DB) over(records store.Records) *DB {
	db.Reader, db.Records = Reader{records}, records
	db.Outbox = &outbox.Outbox{Records: records, Clock: db.Now, Log: db.Logger(), ID: db.RepositoryID, Name: db.RepositoryName}
	return db
}

// Now is the deployment's time.
func (db *DB) Now() time.Time {
	if db.Clock != nil {
		return db.Clock()
	}
	return time.Now().UTC()
}

// Logger is never nil.
func (db *DB) Logger() *slog.Logger {
	if db.Log != nil {
		return db.Log
	}
	return slog.Default()
}

// Tx is a transaction. Its commit checks every record that it has read by key.
type Tx struct {
	*store.Tx
	Reader
	db *DB
}

// Transact is store.Transact.
func (db *DB) Transact(ctx context.Context, do func(Tx) error) error {
	return store.Transact(ctx, db.Records, func(tx *store.Tx) error { return do(Tx{tx, Reader{tx}, db}) })
}

// Audit records what an actor does in this transaction.
func (tx Tx) Audit(actor access.Actor, event audit.Event) {
	event.Actor, event.Channel, event.Time = actor.Name, actor.Channel, tx.db.Now()
	audit.Append(tx.Tx, event)
}

// Audit records something that changes no record, such as a download.
func (db *DB) Audit(ctx context.Context, actor access.Actor, event audit.Event) error {
	return db.Transact(ctx, func(tx Tx) error { tx.Audit(actor, event); return nil })
}

// Trail returns the audit trail, for someone to search.
func Trail(db *DB, actor access.Actor) audit.Trail {
	return audit.Trail{Records: db.Records, Actor: actor, CommitOf: func(ctx context.Context, id string) (string, error) {
		r, err := db.FindRun(ctx, id)
		return cmp.Or(r.Commit, r.Origin.Pushed), err
	}}
}

// Enqueue has outside work follow this transaction. The payload may be nil.
func (tx Tx) Enqueue(kind outbox.Kind, key string, payload json.RawMessage) {
	tx.db.Outbox.Put(tx.Tx, kind, key, payload)
}

// SigningKey returns the deployment's own random key for one purpose, such as
// links or cookies. It is made at its first use, and kept with the records.
func (db *DB) SigningKey(ctx context.Context, purpose string) ([]byte, error) {
	return store.Upsert(ctx, db.Records, signingKey(purpose), func(key *[]byte) error {
		if len(*key) > 0 {
			return store.ErrKeep
		}
		*key = make([]byte, 32)
		_, err := rand.Read(*key)
		return err
	})
}
