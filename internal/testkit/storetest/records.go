// Package storetest is the contract that every implementation of the two ports passes.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stepform/stepform/internal/store"
)

// Records checks an empty table.
func Records(t *testing.T, r store.Records) {
	t.Run("writes are conditional", func(t *testing.T) { conditionalWrites(t, r) })
	t.Run("a commit is whole or nothing", func(t *testing.T) { wholeCommits(t, r) })
	t.Run("a commit has limits", func(t *testing.T) { limits(t, r) })
	t.Run("concurrent transactions keep a sum", func(t *testing.T) { transfers(t, r) })
	t.Run("queries are ordered and paged", func(t *testing.T) { queries(t, r) })
	t.Run("large records", func(t *testing.T) { largeRecords(t, r) })
	t.Run("concurrent updates lose nothing", func(t *testing.T) { concurrentUpdates(t, r) })
}

func put(ctx context.Context, r store.Records, key store.Key, version int64, value []byte) error {
	return r.Commit(ctx, store.Op{Verb: store.Put, Key: key, Version: version, Value: value})
}

func want(t *testing.T, what string, got, wanted error) {
	t.Helper()
	if !errors.Is(got, wanted) {
		t.Fatalf("%s: got %v, want %v", what, got, wanted)
	}
}

func conditionalWrites(t *testing.T, r store.Records) {
	ctx, key := t.Context(), store.Key{Partition: "writes/é", Sort: "a b"}
	_, err := r.Get(ctx, key)
	want(t, "reading what is missing", err, store.ErrNotFound)
	want(t, "updating what is missing", put(ctx, r, key, 1, []byte("x")), store.ErrConflict)
	want(t, "creating", put(ctx, r, key, 0, []byte("one")), nil)
	want(t, "creating again", put(ctx, r, key, 0, []byte("one")), store.ErrConflict)
	want(t, "updating", put(ctx, r, key, 1, []byte("\x00\xfftwo")), nil)
	want(t, "updating an old version", put(ctx, r, key, 1, []byte("x")), store.ErrConflict)
	got, err := r.Get(ctx, key)
	if err != nil || got.Key != key || got.Version != 2 || string(got.Value) != "\x00\xfftwo" {
		t.Fatalf("got %+v, %v", got, err)
	}
	want(t, "deleting", r.Commit(ctx, store.Op{Verb: store.Delete, Key: key, Version: store.AnyVersion}), nil)
	want(t, "deleting again", r.Commit(ctx, store.Op{Verb: store.Delete, Key: key, Version: store.AnyVersion}), nil)
	want(t, "creating after a delete", put(ctx, r, key, 0, []byte("three")), nil)
}

func queries(t *testing.T, r store.Records) {
	for _, sort := range []string{"b", "é", "B", "10", "a/b", "9", "a"} {
		want(t, sort, put(t.Context(), r, store.Key{Partition: "order", Sort: sort}, 0, []byte(sort)), nil)
	}
	want(t, "a neighbour", put(t.Context(), r, store.Key{Partition: "order/x", Sort: "a"}, 0, []byte("x")), nil)
	for _, c := range []struct {
		query store.Query
		want  []string
	}{
		{store.Query{}, []string{"10", "9", "B", "a", "a/b", "b", "é"}},
		{store.Query{After: "B", Limit: 2}, []string{"a", "a/b"}},
		{store.Query{After: "aa"}, []string{"b", "é"}},
		{store.Query{Descending: true, Limit: 2}, []string{"é", "b"}},
		{store.Query{Descending: true, After: "B"}, []string{"9", "10"}},
		{store.Query{After: "é"}, nil},
	} {
		c.query.Partition = "order"
		records, err := r.Query(t.Context(), c.query)
		want(t, "querying", err, nil)
		var got []string
		for _, record := range records {
			if record.Version != 1 || string(record.Value) != record.Key.Sort || record.Key.Partition != "order" {
				t.Errorf("got %+v", record)
			}
			got = append(got, record.Key.Sort)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %q, want %q", c.query, got, c.want)
		}
	}
}

// largeRecords fills more than one of DynamoDB's 1 MB pages.
func largeRecords(t *testing.T, r store.Records) {
	value := bytes.Repeat([]byte("x"), store.MaxRecord*2/3)
	for i := range 8 {
		want(t, "writing", put(t.Context(), r, store.Key{Partition: "large", Sort: fmt.Sprint(i)}, 0, value), nil)
	}
	for limit, count := range map[int]int{0: 8, 7: 7} {
		records, err := r.Query(t.Context(), store.Query{Partition: "large", Limit: limit})
		if err != nil || len(records) != count {
			t.Fatalf("limit %d: got %d records, %v", limit, len(records), err)
		}
	}
	if put(t.Context(), r, store.Key{Partition: "large", Sort: "over"}, 0, make([]byte, store.MaxRecord+1)) == nil {
		t.Fatal("a record over the limit was accepted")
	}
}

func concurrentUpdates(t *testing.T, r store.Records) {
	key := store.Key{Partition: "race", Sort: "count"}
	var group sync.WaitGroup
	for range 20 {
		group.Go(func() {
			if _, err := store.Upsert(t.Context(), r, key, func(n *int) error { *n++; return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if n, err := store.Get[int](t.Context(), r, key); n != 20 || err != nil {
		t.Fatalf("got %d, %v", n, err)
	}
}
