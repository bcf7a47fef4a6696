package records

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// LocalRepository is a working copy that has had local runs.
type LocalRepository struct {
	Name   string   `json:"name"`
	Dirs   []string `json:"dirs"`
	Origin string   `json:"origin,omitempty"`
	// Commits are some that it has had, by which it is known after a move.
	Commits []string `json:"commits,omitempty"`
}

// Locals lists the working copies that have had local runs.
func (rd Reader) Locals(ctx context.Context) ([]LocalRepository, error) {
	return store.GetOrZero[[]LocalRepository](ctx, rd.from, LocalsKey)
}

// Repository is zero for one that has had no deploy.
func (rd Reader) Repository(ctx context.Context, name string) (run.Repository, error) {
	return store.GetOrZero[run.Repository](ctx, rd.from, RepositoryKey(name))
}

// Catalog returns the fingerprints at a repository's head.
func (db *DB) Catalog(ctx context.Context, name string) (run.Catalog, error) {
	repository, err := db.Repository(ctx, name)
	if err != nil || repository.Catalog == "" {
		return nil, err
	}
	if last := db.catalog.Load(); last != nil && last.key == repository.Catalog {
		return last.Catalog, nil
	}
	catalog, err := store.ReadJSON[run.Catalog](ctx, db.Objects, repository.Catalog)
	if err == nil {
		db.catalog.Store(&storedCatalog{repository.Catalog, catalog})
	}
	return catalog, err
}

// storedCatalog is worth keeping, since it never changes and each of a run's stacks asks for it.
type storedCatalog struct {
	key string
	run.Catalog
}

// Ledgers returns what is remembered of a repository's stacks, by name.
func (rd Reader) Ledgers(ctx context.Context, repository string) ([]run.Ledger, error) {
	return store.List[run.Ledger](ctx, rd.from, All(LedgerKey(repository, "")))
}

// Ledger is zero for a stack that no deploy has taken.
func (rd Reader) Ledger(ctx context.Context, repository, name string) (run.Ledger, error) {
	return store.GetOrZero[run.Ledger](ctx, rd.from, LedgerKey(repository, name))
}

// NamedLedgers reads the ledgers of some stacks.
func (rd Reader) NamedLedgers(ctx context.Context, repository string, names []string) (ledgers map[string]run.Ledger, err error) {
	ledgers = map[string]run.Ledger{}
	for _, name := range names {
		if ledgers[name], err = rd.Ledger(ctx, repository, name); err != nil {
			return nil, err
		}
	}
	return ledgers, nil
}

// Freezes lists those of every repository, oldest first.
func (rd Reader) Freezes(ctx context.Context) ([]run.Freeze, error) {
	freezes, err := store.List[run.Freeze](ctx, rd.from, All(freezeKey(run.Freeze{})))
	slices.SortStableFunc(freezes, func(a, b run.Freeze) int { return a.Since.Compare(b.Since) })
	return freezes, err
}

// FreezesOf lists a repository's freezes. A transaction that calls it commits only if they are still so.
func (rd Reader) FreezesOf(ctx context.Context, repository string) ([]run.Freeze, error) {
	if edits, err := store.GetOrZero[int](ctx, rd.from, freezeEditsKey(repository)); err != nil || edits == 0 {
		return nil, err
	}
	freezes, err := rd.Freezes(ctx)
	return slices.DeleteFunc(freezes, func(f run.Freeze) bool { return f.Repository != repository }), err
}

// SetFreeze adds or lifts one person's freeze of one pattern.
func (tx Tx) SetFreeze(ctx context.Context, f run.Freeze, on bool) error {
	edits, err := store.GetOrZero[int](ctx, tx, freezeEditsKey(f.Repository))
	at := freezeKey(run.Freeze{Repository: tx.db.RepositoryID(f.Repository), Pattern: f.Pattern, Actor: f.Actor})
	if err == nil {
		_, err = store.GetOrZero[run.Freeze](ctx, tx, at)
	}
	if tx.Put(freezeEditsKey(f.Repository), edits+1); on {
		tx.Put(at, f)
	} else {
		tx.Delete(at)
	}
	return err
}

// Signal is a raised signal. It counts only for the stacks that one of its raisers may plan.
type Signal struct {
	run.Signal
	Raisers []Raiser `json:"raisers"`
}

// RaisedFor says when the signal was raised for a stack. The last word of someone who may plan the stack counts.
func (s Signal) RaisedFor(rules *access.Authorizer, repository, stackName string) (at time.Time) {
	for _, r := range s.Raisers {
		if r.Admin || rules.Role(access.Actor{Name: r.Name, Teams: r.Teams}, repository, stackName).Includes(deployment.Planner) {
			at = lo.Ternary(r.Cleared, time.Time{}, r.Time)
		}
	}
	return at
}

// Raiser is someone who has raised a signal, or has cleared it for their own stacks alone.
type Raiser struct {
	Name    string    `json:"name"`
	Teams   []string  `json:"teams,omitempty"`
	Admin   bool      `json:"admin,omitempty"`
	Time    time.Time `json:"time"`
	Cleared bool      `json:"cleared,omitempty"`
}
