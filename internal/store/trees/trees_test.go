package trees

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/files"
	"github.com/stepform/stepform/internal/store/sqlite"
)

// afterQuery and beforePrune let another caller in where a release could go wrong.
type afterQuery struct {
	store.Records
	do func()
}

func (r afterQuery) Query(ctx context.Context, q store.Query) ([]store.Record, error) {
	defer r.do()
	return r.Records.Query(ctx, q)
}

type beforePrune struct {
	store.Objects
	do func()
}

func (o beforePrune) Prune(ctx context.Context, prefix string, before time.Time) error {
	o.do()
	return o.Objects.Prune(ctx, prefix, before)
}

func TestATreeThatIsHeldDuringItsReleaseIsNotLost(t *testing.T) {
	const digest = "sha256:abc"
	for name, racing := range map[string]func(Store, func()) Store{
		"after the last hold was counted": func(s Store, do func()) Store { return Store{afterQuery{s.Records, do}, s.Objects} },
		"just before it is deleted":       func(s Store, do func()) Store { return Store{s.Records, beforePrune{s.Objects, do}} },
	} {
		t.Run(name, func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			records, err := sqlite.Open(filepath.Join(t.TempDir(), "records.db"), func() {})
			must(err)
			defer records.Close()
			ctx, s := t.Context(), Store{records, files.New(t.TempDir(), "")}
			stored := func() bool {
				key, err := s.Key(ctx, digest)
				must(err)
				_, err = store.Read(ctx, s.Objects, key)
				return !errors.Is(err, store.ErrNotFound)
			}
			checkout := func(run string) {
				key, err := s.Hold(ctx, digest, run)
				if must(err); !stored() {
					must(s.Objects.Put(ctx, key, []byte("tree")))
				}
			}
			checkout("old")
			must(racing(s, func() { checkout("new") }).Release(ctx, digest, "old"))
			if must(s.Release(ctx, digest, "old")); !stored() {
				t.Error("the tree is gone while a run holds it")
			}
			if must(s.Release(ctx, digest, "new")); stored() {
				t.Error("the tree outlived its last hold")
			}
		})
	}
}
