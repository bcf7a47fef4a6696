// Package trees stores each commit's tree once for its content, for as long as
// any run holds it.
//
// A hold is a record of its own, since a tree can have any number. Both Hold and
// Release end with a conditional write of the tree's head, so whichever comes
// second sees the other. A tree that is released and then held again has a new
// generation, and so another key than the one being deleted.
package trees

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/store"
)

// Prefix starts the key of every tree.
const Prefix = "source/trees/"

// Store is the trees of a deployment, by their digests.
type Store struct {
	Records store.Records
	Objects store.Objects
}

type head struct {
	Generation int `json:"generation"`
}

func headKey(digest string) store.Key { return store.Key{Partition: "trees", Sort: digest} }

func holdKey(digest, run string) store.Key {
	return store.Key{Partition: "tree-holds/" + digest, Sort: run}
}

func directory(digest string, generation int) string {
	return fmt.Sprintf("%s%s/%d/", Prefix, strings.TrimPrefix(digest, "sha256:"), generation)
}

func (h head) key(digest string) string {
	return directory(digest, h.Generation) + string(job.ObjectTree)
}

// Hold keeps a tree for a run, and returns the key at which it is, or is to be, stored.
func (s Store) Hold(ctx context.Context, digest, run string) (string, error) {
	if err := store.Ensure(ctx, s.Records, holdKey(digest, run), run); err != nil {
		return "", err
	}
	h, err := store.Upsert(ctx, s.Records, headKey(digest), func(*head) error { return nil })
	return h.key(digest), err
}

// Key locates a tree that some run holds.
func (s Store) Key(ctx context.Context, digest string) (string, error) {
	h, err := store.GetOrZero[head](ctx, s.Records, headKey(digest))
	return h.key(digest), err
}

// Release ends a run's hold, and deletes the tree if that was the last. It may be repeated.
func (s Store) Release(ctx context.Context, digest, run string) error {
	hold := holdKey(digest, run)
	if err := s.Records.Delete(ctx, hold); err != nil {
		return err
	}
	h, err := store.Upsert(ctx, s.Records, headKey(digest), func(h *head) error {
		others, err := s.Records.Query(ctx, store.Query{Partition: hold.Partition, Limit: 1})
		if err == nil && len(others) > 0 {
			return store.ErrKeep
		}
		h.Generation++
		return err
	})
	// An earlier call may have ended before it deleted its generation.
	for generation := 0; err == nil && generation < h.Generation; generation++ {
		err = s.Objects.Prune(ctx, directory(digest, generation), time.Time{})
	}
	return err
}
