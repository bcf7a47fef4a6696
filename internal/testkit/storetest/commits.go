package storetest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stepform/stepform/internal/store"
)

func wholeCommits(t *testing.T, r store.Records) {
	ctx := t.Context()
	key := func(name string) store.Key { return store.Key{Partition: "commits/" + name, Sort: "x"} }
	for _, name := range []string{"changed", "deleted", "checked"} {
		want(t, name, put(ctx, r, key(name), 0, []byte("old")), nil)
	}
	good := []store.Op{
		{Verb: store.Put, Key: key("changed"), Version: 1, Value: []byte("new")},
		{Verb: store.Put, Key: key("created"), Value: []byte("new")},
		{Verb: store.Delete, Key: key("deleted"), Version: 1},
		{Verb: store.Check, Key: key("checked"), Version: 1},
		{Verb: store.Check, Key: key("absent")},
	}
	holds := func(wanted string) {
		t.Helper()
		var got []string
		for _, op := range good {
			record, err := r.Get(ctx, op.Key)
			if !errors.Is(err, store.ErrNotFound) {
				want(t, "reading", err, nil)
			}
			got = append(got, fmt.Sprint(string(record.Value), record.Version))
		}
		if strings.Join(got, " ") != wanted {
			t.Fatalf("the records are %q, want %q", got, wanted)
		}
	}
	for i, op := range good {
		for _, version := range []int64{1 - op.Version, 2} {
			bad := slices.Clone(good)
			bad[i].Version = version
			want(t, fmt.Sprint(op.Key, " at version ", version), r.Commit(ctx, bad...), store.ErrConflict)
			holds("old1 0 old1 old1 0")
		}
	}
	want(t, "committing", r.Commit(ctx, good...), nil)
	holds("new2 new1 0 old1 0")
}

func limits(t *testing.T, r store.Records) {
	var ops []store.Op
	for i := range store.MaxOps + 1 {
		ops = append(ops, store.Op{Verb: store.Put, Key: store.Key{Partition: "limits", Sort: fmt.Sprint(i)}, Value: []byte("x")})
	}
	for name, bad := range map[string][]store.Op{"too many": ops, "one record twice": {ops[0], {Verb: store.Check, Key: ops[0].Key}}} {
		if err := r.Commit(t.Context(), bad...); err == nil || errors.Is(err, store.ErrConflict) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	want(t, "the most", r.Commit(t.Context(), ops[:store.MaxOps]...), nil)
}

func transfers(t *testing.T, r store.Records) {
	account := func(n int) store.Key { return store.Key{Partition: "accounts", Sort: fmt.Sprint(n % 3)} }
	var group sync.WaitGroup
	for i := range 12 {
		group.Go(func() {
			err := store.Transact(t.Context(), r, func(tx *store.Tx) error {
				from, fromErr := store.GetOrZero[int](t.Context(), tx, account(i))
				to, toErr := store.GetOrZero[int](t.Context(), tx, account(i+1))
				tx.Put(account(i), from-i)
				tx.Put(account(i+1), to+i)
				return errors.Join(fromErr, toErr)
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if got, err := store.List[int](t.Context(), r, store.Query{Partition: "accounts"}); !slices.Equal(got, []int{8, -4, -4}) {
		t.Fatalf("got %v, %v", got, err)
	}
}
