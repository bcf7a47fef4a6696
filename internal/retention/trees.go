package retention

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
)

// TreePrefix starts the key of every tree.
const TreePrefix = "source/trees/"

// Trees stores each commit's tree once for its content. A tree that is released
// and then held again has a new generation, and so another key than the one being deleted.
type Trees struct{ DB *records.DB }

type tree struct {
	Generation int `json:"generation"`
	// Edits counts the changes to the tree's holds, since a commit cannot check a query.
	Edits int `json:"edits,omitempty"`
}

func directory(digest string, generation int) string {
	return fmt.Sprintf("%s%s/%d/", TreePrefix, strings.TrimPrefix(digest, "sha256:"), generation)
}

func (t tree) key(digest string) string {
	return directory(digest, t.Generation) + string(job.ObjectTree)
}

// Hold keeps a tree for a run, and returns the key at which it is, or is to be, stored.
func (Trees) Hold(ctx context.Context, tx records.Tx, digest, runID string) (string, error) {
	t, err := store.GetOrZero[tree](ctx, tx, records.TreeKey(digest))
	t.Edits++
	tx.Put(records.TreeKey(digest), t)
	return t.key(digest), cmp.Or(err, store.Create(ctx, tx.Tx, records.TreeHoldKey(digest, runID), runID))
}

// Key locates a tree that some run holds.
func (s Trees) Key(ctx context.Context, digest string) (string, error) {
	t, err := store.GetOrZero[tree](ctx, s.DB.Records, records.TreeKey(digest))
	return t.key(digest), err
}

// Release ends a run's hold, and deletes the tree if that was the last. It may be repeated.
func (s Trees) Release(ctx context.Context, digest, runID string) error {
	var t tree
	err := s.DB.Transact(ctx, func(tx records.Tx) (err error) {
		if t, err = store.GetOrZero[tree](ctx, tx, records.TreeKey(digest)); err != nil {
			return err
		}
		hold := records.TreeHoldKey(digest, runID)
		holders, err := store.List[string](ctx, tx, store.Query{Partition: hold.Partition, Limit: 2})
		if t.Edits++; slices.Equal(holders, []string{runID}) {
			t.Generation++
		}
		tx.Put(records.TreeKey(digest), t)
		tx.Delete(hold)
		return err
	})
	// An earlier call may have ended before it deleted its generation.
	for generation := 0; err == nil && generation < t.Generation; generation++ {
		err = s.DB.Objects.Prune(ctx, directory(digest, generation), time.Time{})
	}
	return err
}
