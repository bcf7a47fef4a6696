package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/samber/lo"
)

// maxAttempts bounds a transaction that keeps meeting others.
const maxAttempts = 200

// Tx collects one commit. Every record that it gets is checked in that commit,
// so read elsewhere what many transactions share. A query is not checked, and
// does not see the transaction's own writes. It is for one goroutine.
type Tx struct {
	records Records
	entries []*entry
	after   []func()
	err     error
}

// entry is a record as the transaction has it, and as it was read.
type entry struct {
	Op
	read []byte
}

// Transact commits what do has put and deleted. After a conflict, which do may
// also report itself, it calls do again. So do must be safe to repeat.
func Transact(ctx context.Context, records Records, do func(*Tx) error) error {
	for attempt := 1; ; attempt++ {
		tx := &Tx{records: records}
		err := do(tx)
		if err == nil {
			err = tx.commit(ctx)
		}
		if !errors.Is(err, ErrConflict) || attempt == maxAttempts {
			return err
		}
		// Unlike math/rand, this source can be seeded by a test. It never fails.
		pause, _ := rand.Int(rand.Reader, big.NewInt(int64(time.Millisecond)<<min(attempt-1, 7)))
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Duration(pause.Int64())):
		}
	}
}

func (tx *Tx) commit(ctx context.Context) error {
	if tx.err != nil {
		return tx.err
	}
	ops := lo.Map(tx.entries, func(e *entry, _ int) Op { return e.Op })
	if slices.ContainsFunc(ops, func(op Op) bool { return op.Verb != Check }) {
		if err := tx.records.Commit(ctx, ops...); err != nil {
			return err
		}
	}
	for _, do := range tx.after {
		do()
	}
	return nil
}

func (tx *Tx) find(key Key) *entry {
	return lo.FindOrElse(tx.entries, nil, func(e *entry) bool { return e.Key == key })
}

func (tx *Tx) add(key Key, version int64, read []byte) *entry {
	e := &entry{Op: Op{Verb: Check, Key: key, Version: version}, read: read}
	tx.entries = append(tx.entries, e)
	return e
}

// Get sees the transaction's own writes.
func (tx *Tx) Get(ctx context.Context, key Key) (Record, error) {
	e := tx.find(key)
	if e == nil {
		record, err := tx.records.Get(ctx, key)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return Record{}, err
		}
		e = tx.add(key, record.Version, record.Value)
	}
	switch {
	case e.Verb == Put:
		return Record{Key: key, Version: e.Version + 1, Value: e.Value}, nil
	case e.Verb == Delete || e.Version == 0:
		return Record{}, ErrNotFound
	}
	return Record{Key: key, Version: e.Version, Value: e.read}, nil
}

func (tx *Tx) Query(ctx context.Context, q Query) ([]Record, error) { return tx.records.Query(ctx, q) }

// Put writes value as JSON, unless the record has it already. A record that the
// transaction has not read must be new.
func (tx *Tx) Put(key Key, value any) {
	raw, err := json.Marshal(value)
	if err != nil {
		tx.err = fmt.Errorf("encoding the record %v: %w", key, err)
	}
	e := tx.find(key)
	if e == nil {
		e = tx.add(key, 0, nil)
	}
	if e.Verb, e.Value = Put, raw; bytes.Equal(raw, e.read) {
		e.Verb, e.Value = Check, nil
	}
}

// Delete removes a record, if there is one.
func (tx *Tx) Delete(key Key) {
	e := tx.find(key)
	if e == nil {
		e = tx.add(key, AnyVersion, nil)
	}
	if e.Verb, e.Value = Delete, nil; e.Version == 0 {
		e.Verb = Check
	}
}

// After has do called once the transaction is committed.
func (tx *Tx) After(do func()) { tx.after = append(tx.after, do) }
