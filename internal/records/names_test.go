package records

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/identity"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/sqlite"
)

// A key that names.go lacks would orphan its records at a rename.
func TestEveryKeyWithARepositoryIsMapped(t *testing.T) {
	source, err := os.ReadFile("keys.go")
	keys := regexp.MustCompile(`func (\w+)\([^)]*\brepository\b[^)]*\) store.Key {\s*return key\("([\w-]+)(/?)"`).FindAllStringSubmatch(string(source), -1)
	if all := regexp.MustCompile(`func \w+\([^)]*\brepository\b`).FindAll(source, -1); err != nil || len(keys) != len(all) || len(keys) == 0 {
		t.Fatalf("understood %d of %d keys: %v", len(keys), len(all), err)
	}
	for _, k := range keys {
		if list := map[string][]string{"/": slices.Concat(inPartition, inPath), "": inSort}[k[3]]; !slices.Contains(list, k[2]) {
			t.Errorf("add %q to names.go, for %s", k[2], k[1])
		}
	}
}

func TestRecordsFollowTheirRepositoryAndNotItsName(t *testing.T) {
	ctx := t.Context()
	ok := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	table, err := sqlite.Open(filepath.Join(t.TempDir(), "records.db"), func() {})
	ok(err)
	defer table.Close()
	deploy := func(repositories ...deployment.Repository) *DB {
		db := Open(table, nil, nil)
		db.Deploy(repositories)
		for _, r := range repositories {
			ok(db.Transact(ctx, func(tx Tx) error { _, _, err := tx.RecordIdentity(ctx, identity.EntryOf(r)); return err }))
		}
		return db
	}
	const old, renamed = "acme/infra", "acme/platform"
	db := deploy(deployment.Repository{Name: old, URL: "/one"})
	keys := func(name string) []store.Key {
		return []store.Key{LedgerKey(name, "app"), StateVersionKey(name, "envs/app", 1), SettledTagsKey(name), SettledTagKey(name, "v1")}
	}
	r := run.New(db.Now(), "ana", run.Request{Repository: old}, run.Origin{})
	s, freeze := run.Stack{Ref: run.Ref{Run: r.ID}, Repository: old}, run.Freeze{Repository: old, Pattern: "**", Actor: "ana"}
	s.Source.Spec.Variables = map[string]string{"repository": old}
	ok(db.Transact(ctx, func(tx Tx) error {
		for _, key := range keys(old) {
			tx.Put(key, 1)
		}
		tx.PutRun(r)
		tx.Put(StackKey(s.Ref), s)
		tx.Enqueue(outbox.Show, old+"#7", nil)
		tx.Enqueue(outbox.Notify, outbox.NewsKey+old, nil)
		return tx.SetFreeze(ctx, freeze, true)
	}))

	newcomer := deployment.Repository{Name: old, ID: old + "-2", URL: "/two"}
	if got, err := deploy(newcomer).Run(ctx, r.ID); err != nil || got.Request.Repository != old+formerMark {
		t.Errorf("a run of the repository that left is of %q: %v", got.Request.Repository, err)
	}
	db = deploy(deployment.Repository{Name: renamed, URL: "/one"}, newcomer)
	for name, want := range map[string]int{renamed: 1, old: 0} {
		for _, key := range keys(name) {
			if got, err := store.GetOrZero[int](ctx, db.Records, key); err != nil || got != want {
				t.Errorf("%v has %d: %v", key, got, err)
			}
		}
		if freezes, err := db.FreezesOf(ctx, name); err != nil || len(freezes) != want {
			t.Errorf("%s has the freezes %v: %v", name, freezes, err)
		}
	}
	_, err = db.UpdateRun(ctx, r.ID, func(r *run.Run) error { r.Subject = "written again"; return nil })
	ok(err)
	if got, err := db.Run(ctx, r.ID); err != nil || got.Request.Repository != renamed {
		t.Errorf("the run is of %q: %v", got.Request.Repository, err)
	}
	if got, err := db.Stack(ctx, s.Ref); err != nil || got.Repository != renamed || got.Source.Spec.Variables["repository"] != old {
		t.Errorf("the stack is %+v: %v", got, err)
	}
	freeze.Repository = renamed
	ok(db.Transact(ctx, func(tx Tx) error { return tx.SetFreeze(ctx, freeze, false) }))
	if left, err := db.Freezes(ctx); err != nil || len(left) > 0 {
		t.Errorf("these freezes are left: %v, %v", left, err)
	}
	for kind, want := range map[outbox.Kind]string{outbox.Show: renamed + "#7", outbox.Notify: outbox.NewsKey + renamed} {
		var got string
		_, err := db.Outbox.Work(ctx, map[outbox.Kind]outbox.Handler{kind: func(_ context.Context, key string, _ []json.RawMessage) error { got = key; return nil }})
		if err != nil || got != want {
			t.Errorf("the task is for %q, want %q: %v", got, want, err)
		}
	}
}
