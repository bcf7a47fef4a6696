package state

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store/files"
	"github.com/stepform/stepform/internal/store/sqlite"
)

var prod = ID{Repository: "acme/infra", State: "envs/prod"}

func open(t *testing.T) Store {
	dir := t.TempDir()
	table, err := sqlite.Open(filepath.Join(dir, "records.db"), func() {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { table.Close() })
	return Store{records.New(table, files.New(filepath.Join(dir, "objects"), ""), nil)}
}

func allowed(records.Tx, Head) error { return nil }

func commit(t *testing.T, k Store, id ID, objects ...string) {
	t.Helper()
	for _, object := range objects {
		if _, err := k.Commit(t.Context(), id, Version{Object: object}, allowed); err != nil {
			t.Error(err)
		}
	}
}

// history lists the objects of a state's versions, which must be numbered down to 1.
func history(t *testing.T, k Store, id ID) (objects []string) {
	t.Helper()
	_, versions, err := k.History(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	for i, v := range versions {
		if v.Number != len(versions)-i {
			t.Errorf("version %d of %d is numbered %d", len(versions)-i, len(versions), v.Number)
		}
		objects = append(objects, v.Object)
	}
	return objects
}

func TestEachStateHasItsOwnHistory(t *testing.T) {
	k, lookalike := open(t), ID{Repository: "acme", State: "infra/envs/prod"}
	commit(t, k, prod, "a", "b", "b", "c")
	commit(t, k, lookalike, "x", "y")
	refusal := errors.New("no")
	if _, err := k.Commit(t.Context(), prod, Version{Object: "d"}, func(records.Tx, Head) error { return refusal }); !errors.Is(err, refusal) {
		t.Errorf("a refused commit: %v", err)
	}
	for id, want := range map[ID]string{prod: "c b a", lookalike: "y x", {Repository: "acme", State: "other"}: ""} {
		if got := strings.Join(history(t, k, id), " "); got != want {
			t.Errorf("%v has %q, want %q", id, got, want)
		}
	}
	if heads, err := k.Heads(t.Context(), "acme"); len(heads) != 1 || heads[0].State != lookalike.State {
		t.Errorf("acme has %v, %v", heads, err)
	}
}

func TestConcurrentCommitsLoseNoVersion(t *testing.T) {
	k := open(t)
	var want []string
	var writers sync.WaitGroup
	for i := range 25 {
		object := fmt.Sprintf("%02d", i)
		want = append(want, object)
		writers.Go(func() { commit(t, k, prod, object) })
	}
	writers.Wait()
	if got := slices.Sorted(slices.Values(history(t, k, prod))); !slices.Equal(got, want) {
		t.Errorf("the history has %v", got)
	}
}

func TestOneJobHasTheLockUntilItLetsGo(t *testing.T) {
	ctx, k := t.Context(), open(t)
	lock := func(id string) *job.LockHolder {
		holder, err := k.Lock(ctx, prod, Lock{LockHolder: job.LockHolder{ID: id}, Job: id})
		if err != nil {
			t.Error(err)
		}
		return holder
	}
	if err := k.Unlock(ctx, prod, "nobody"); err != nil {
		t.Errorf("unlocking a state that does not exist: %v", err)
	}
	var winners atomic.Int64
	var jobs sync.WaitGroup
	for i := range 20 {
		jobs.Go(func() {
			if lock(fmt.Sprint(i)) == nil {
				winners.Add(1)
			}
		})
	}
	jobs.Wait()
	winner := lock("late").ID
	if winners.Load() != 1 || lock(winner) != nil {
		t.Errorf("%d jobs got the lock, or its holder cannot ask again", winners.Load())
	}
	commit(t, k, prod, "a")
	if err := k.Unlock(ctx, prod, "late"); err != nil || lock("late") == nil {
		t.Errorf("a commit, or another job, removed the lock: %v", err)
	}
	if err := k.Unlock(ctx, prod, winner); err != nil || lock("late") != nil {
		t.Errorf("the lock stays after its holder let go: %v", err)
	}
}

func TestAnyStackHasAKeyThatTheStoreTakes(t *testing.T) {
	k, upload := open(t), NewUpload()
	for _, state := range []string{".", "envs/prod@eu", "équipe infra/ré seau", "old#7", strings.Repeat("long/", 200) + "x", strings.Repeat("é", 400)} {
		key := Store{DB: &records.DB{}}.Key(ID{Repository: "infra~abc", State: state}, upload)
		if err := k.DB.Objects.Put(t.Context(), key, nil); err != nil || !strings.HasPrefix(key, "state/infra_abc/") {
			t.Errorf("%q has the key %q: %v", state, key, err)
		}
	}
	for name, want := range map[string]bool{upload: true, "../" + upload: false, upload + "\n": false, "": false} {
		if IsUpload(name) != want {
			t.Errorf("IsUpload(%q) = %t", name, !want)
		}
	}
}

func TestAPushLeavesAnErroredStateOfFormat1Blocking(t *testing.T) {
	k := open(t)
	apply := run.Begun{Ref: run.Ref{Run: "run-1"}, Attempt: 2}
	ledger := run.Ledger{Name: prod.State, Dirty: true, Apply: &apply, Last: &run.Source{Spec: stack.Stack{State: stack.State{Kept: true}}}}
	err := k.DB.Transact(t.Context(), func(tx records.Tx) error {
		tx.Put(records.LedgerKey(prod.Repository, prod.State), ledger)
		return nil
	})
	if err == nil {
		_, err = (&Handle{store: k, name: prod.State, id: prod}).write(t.Context(), Version{}, []byte(`{"version": 4, "serial": 1, "lineage": "other"}`), "push", "")
	}
	if err != nil {
		t.Fatal(err)
	}
	if home, err := k.DB.Home(t.Context(), prod.Repository, prod.State); err != nil || home.Unfinished != (run.Attempt{Ref: apply.Ref, Number: 2}) {
		t.Errorf("the home is %+v, %v", home, err)
	}
}
