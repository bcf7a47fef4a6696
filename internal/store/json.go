package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/bounded"
)

// ErrKeep tells Update that the record needs no write.
var ErrKeep = errors.New("keep the record")

// Get reads a record that holds JSON.
func Get[T any](ctx context.Context, r Reader, key Key) (T, error) {
	record, err := r.Get(ctx, key)
	if err != nil {
		var zero T
		return zero, err
	}
	return decode[T](record)
}

// GetOrZero is Get for records whose absence means their zero value.
func GetOrZero[T any](ctx context.Context, r Reader, key Key) (T, error) {
	value, err := Get[T](ctx, r, key)
	if errors.Is(err, ErrNotFound) {
		return value, nil
	}
	return value, err
}

// Ensure creates a record, and leaves alone one that exists.
func Ensure[T any](ctx context.Context, r Records, key Key, value T) error {
	return Transact(ctx, r, func(tx *Tx) error { return Create(ctx, tx, key, value) })
}

// Create is Ensure within a transaction.
func Create[T any](ctx context.Context, tx *Tx, key Key, value T) error {
	if _, err := tx.Get(ctx, key); !errors.Is(err, ErrNotFound) {
		return err
	}
	tx.Put(key, value)
	return nil
}

// Remove deletes a record, if there is one.
func Remove(ctx context.Context, r Records, key Key) error {
	return Transact(ctx, r, func(tx *Tx) error { tx.Delete(key); return nil })
}

// Set writes a record, whatever it held.
func Set[T any](ctx context.Context, r Records, key Key, value T) error {
	return Transact(ctx, r, func(tx *Tx) error { return Replace(ctx, tx, key, value) })
}

// Replace is Set within a transaction.
func Replace[T any](ctx context.Context, tx *Tx, key Key, value T) error {
	if _, err := tx.Get(ctx, key); err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	tx.Put(key, value)
	return nil
}

// Update is a transaction that changes one record, which must exist, and returns it.
func Update[T any](ctx context.Context, r Records, key Key, change func(*T) error) (T, error) {
	return update(ctx, r, key, Get[T], change)
}

// Upsert is Update for records whose absence means their zero value.
func Upsert[T any](ctx context.Context, r Records, key Key, change func(*T) error) (T, error) {
	return update(ctx, r, key, GetOrZero[T], change)
}

func update[T any](ctx context.Context, r Records, key Key, get func(context.Context, Reader, Key) (T, error), change func(*T) error) (value T, err error) {
	err = Transact(ctx, r, func(tx *Tx) (err error) {
		if value, err = get(ctx, tx, key); err == nil {
			err = change(&value)
		}
		if err == nil {
			tx.Put(key, value)
		}
		return err
	})
	if errors.Is(err, ErrKeep) {
		return value, nil
	}
	return value, err
}

func List[T any](ctx context.Context, r Reader, q Query) ([]T, error) {
	records, err := r.Query(ctx, q)
	if err != nil {
		return nil, err
	}
	return lo.MapErr(records, func(record Record, _ int) (T, error) { return decode[T](record) })
}

func decode[T any](record Record) (T, error) {
	var value T
	if err := json.Unmarshal(record.Value, &value); err != nil {
		return value, fmt.Errorf("reading record %s %s: %w", record.Key.Partition, record.Key.Sort, err)
	}
	return value, nil
}

// MaxRead bounds an object that is read whole, such as a state.
const MaxRead = 512 << 20

// Read returns a whole object.
func Read(ctx context.Context, o Objects, key string) ([]byte, error) {
	body, err := o.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return bounded.ReadAll(body, MaxRead)
}

func ReadJSON[T any](ctx context.Context, o Objects, key string) (T, error) {
	var value T
	raw, err := Read(ctx, o, key)
	if err == nil {
		err = json.Unmarshal(raw, &value)
	}
	if err != nil {
		return value, fmt.Errorf("reading %s: %w", key, err)
	}
	return value, nil
}

func WriteJSON[T any](ctx context.Context, o Objects, key string, value T) error {
	raw, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("writing %s: %w", key, err)
	}
	return o.Put(ctx, key, raw)
}

// Each works on a few items at a time, since every one is a round trip on AWS.
// One failure stops none of the others, and the first is returned.
func Each[T any](items []T, do func(T) error) error { return cmp.Or(bounded.Map(8, items, do)...) }
