package store_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/files"
	"github.com/stepform/stepform/internal/store/sqlite"
)

var key = store.Key{Partition: "counters", Sort: "one"}

func open(t *testing.T) store.Records {
	records, err := sqlite.Open(filepath.Join(t.TempDir(), "records.db"), func() {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { records.Close() })
	return records
}

func increment(n *int) error { *n++; return nil }

func TestConcurrentUpdatesAreAllKept(t *testing.T) {
	records := open(t)
	var writers sync.WaitGroup
	for range 30 {
		writers.Go(func() {
			if _, err := store.Upsert(t.Context(), records, key, increment); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if n, err := store.Get[int](t.Context(), records, key); n != 30 {
		t.Errorf("the counter is %d, %v", n, err)
	}
}

func TestWhatLeavesARecordAlone(t *testing.T) {
	ctx, records, refusal := t.Context(), open(t), errors.New("no")
	if _, err := store.Update(ctx, records, key, increment); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("Update of nothing: %v", err)
	}
	if n, err := store.GetOrZero[int](ctx, records, key); n != 0 || err != nil {
		t.Errorf("GetOrZero of nothing: %d, %v", n, err)
	}
	if err := errors.Join(store.Ensure(ctx, records, key, 7), store.Ensure(ctx, records, key, 8)); err != nil {
		t.Fatal(err)
	}
	if n, err := store.Update(ctx, records, key, func(*int) error { return store.ErrKeep }); n != 7 || err != nil {
		t.Errorf("ErrKeep: %d, %v", n, err)
	}
	if _, err := store.Update(ctx, records, key, func(n *int) error { *n = 9; return refusal }); !errors.Is(err, refusal) {
		t.Errorf("a refusal: %v", err)
	}
	if record, _ := records.Get(ctx, key); record.Version != 1 || string(record.Value) != "7" {
		t.Errorf("the record is %s at version %d", record.Value, record.Version)
	}
}

func TestAnUpdateThatKeepsLosingEndsWithItsContext(t *testing.T) {
	records := open(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := store.Upsert(ctx, records, key, func(n *int) error {
		if *n == 3 {
			cancel()
		}
		*n = -1
		_, err := store.Upsert(t.Context(), records, key, increment)
		return err
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestWhatDoesNotParseIsNamedAndNeverOverwritten(t *testing.T) {
	ctx, records, objects := t.Context(), open(t), files.New(t.TempDir(), "")
	if err := errors.Join(records.Commit(ctx, store.Op{Verb: store.Put, Key: key, Value: []byte("{")}), objects.Put(ctx, "counters/one", []byte("{"))); err != nil {
		t.Fatal(err)
	}
	_, get := store.GetOrZero[int](ctx, records, key)
	_, list := store.List[int](ctx, records, store.Query{Partition: key.Partition})
	_, upsert := store.Upsert(ctx, records, key, increment)
	_, read := store.ReadJSON[int](ctx, objects, "counters/one")
	for i, err := range []error{get, list, upsert, read} {
		if err == nil || !strings.Contains(err.Error(), "counters") {
			t.Errorf("call %d: %v", i, err)
		}
	}
	if _, err := store.ReadJSON[int](ctx, objects, "missing"); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("a missing object: %v", err)
	}
}

func TestATransactionChecksWhatItOnlyRead(t *testing.T) {
	ctx, records, copied := t.Context(), open(t), store.Key{Partition: "counters", Sort: "copy"}
	tries, afters := 0, 0
	err := store.Transact(ctx, records, func(tx *store.Tx) error {
		n, err := store.GetOrZero[int](ctx, tx, key)
		tx.Put(copied, n)
		tx.After(func() { afters++ })
		if tries++; tries == 1 {
			err = store.Set(ctx, records, key, 5)
		}
		return err
	})
	if n, _ := store.Get[int](ctx, records, copied); n != 5 || tries != 2 || afters != 1 || err != nil {
		t.Errorf("copied %d in %d tries, with %d calls afterwards: %v", n, tries, afters, err)
	}
}
