package records

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/stepform/stepform/internal/store"
)

// Open is New for stores of any released format. Their first use brings them up
// to date, so nothing is called while a function starts.
func Open(records store.Records, objects store.Objects, log *slog.Logger) *DB {
	db := &DB{Objects: objects, Log: log}
	db.directory.table = &upgraded{Records: records, raw: New(records, objects, log)}
	return db.over(named{&db.directory})
}

// Peek is Open for a reader of kept state who must change nothing. Format 1 has that in today's records.
func Peek(records store.Records, objects store.Objects) *DB {
	db := &DB{Objects: objects}
	db.directory.table = records
	return db.over(named{&db.directory})
}

// upgraded lets nothing through until the records have today's format.
type upgraded struct {
	store.Records
	raw  *DB
	mu   sync.Mutex
	done bool
}

func (u *upgraded) ready(ctx context.Context) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.done {
		return nil
	}
	format, err := store.GetOrZero[int](ctx, u.Records, formatKey)
	if err == nil && format < store.Format {
		if err = u.raw.fromFormat1(ctx); err != nil && !errors.Is(err, errUpgraded) {
			return fmt.Errorf("upgrading the records from format 1: %w", err)
		}
		err = store.Set(ctx, u.Records, formatKey, store.Format)
	}
	u.done = err == nil
	return err
}

func (u *upgraded) Get(ctx context.Context, key store.Key) (store.Record, error) {
	if err := u.ready(ctx); err != nil {
		return store.Record{}, err
	}
	return u.Records.Get(ctx, key)
}

func (u *upgraded) Query(ctx context.Context, q store.Query) ([]store.Record, error) {
	if err := u.ready(ctx); err != nil {
		return nil, err
	}
	return u.Records.Query(ctx, q)
}

func (u *upgraded) Commit(ctx context.Context, ops ...store.Op) error {
	if err := u.ready(ctx); err != nil {
		return err
	}
	return u.Records.Commit(ctx, ops...)
}

// errUpgraded stops an upgrade that another process has finished.
var errUpgraded = errors.New("the records have been upgraded")

// upgrade commits one part of an upgrade. Any number of processes may make it at
// once, and each part may be repeated, until one of them has finished.
func (db *DB) upgrade(ctx context.Context, part func(Tx) error) error {
	return db.Transact(ctx, func(tx Tx) error {
		err := part(tx)
		// If this finds format 1, all that the part has read came before the end of the upgrade,
		// and its commit checks that. To check this record too would have all parts conflict.
		format, formatErr := store.GetOrZero[int](ctx, db.Records, formatKey)
		if format == store.Format {
			return errUpgraded
		}
		return cmp.Or(err, formatErr)
	})
}
