package retention

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/records"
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
	for name, racing := range map[string]func(Trees, func()) Trees{
		"after the last hold was counted": func(s Trees, do func()) Trees {
			return Trees{records.New(afterQuery{s.DB.Records, do}, s.DB.Objects, nil)}
		},
		"just before it is deleted": func(s Trees, do func()) Trees {
			return Trees{records.New(s.DB.Records, beforePrune{s.DB.Objects, do}, nil)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			table, err := sqlite.Open(filepath.Join(t.TempDir(), "records.db"), func() {})
			must(err)
			defer table.Close()
			ctx, s := t.Context(), Trees{records.New(table, files.New(t.TempDir(), ""), nil)}
			stored := func() bool {
				key, err := s.Key(ctx, digest)
				must(err)
				_, err = store.Read(ctx, s.DB.Objects, key)
				return !errors.Is(err, store.ErrNotFound)
			}
			checkout := func(run string) {
				var key string
				err := s.DB.Transact(ctx, func(tx records.Tx) (err error) { key, err = s.Hold(ctx, tx, digest, run); return err })
				if must(err); !stored() {
					must(s.DB.Objects.Put(ctx, key, []byte("tree")))
				}
			}
			checkout("old")
			must(racing(s, sync.OnceFunc(func() { checkout("new") })).Release(ctx, digest, "old"))
			if must(s.Release(ctx, digest, "old")); !stored() {
				t.Error("the tree is gone while a run holds it")
			}
			if must(s.Release(ctx, digest, "new")); stored() {
				t.Error("the tree outlived its last hold")
			}
		})
	}
}
