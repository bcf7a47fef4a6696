package records

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/identity"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// directory knows which identity each repository of deployment.yaml has.
type directory struct {
	// table has repositories by id.
	table   store.Records
	entries atomic.Pointer[[]identity.Entry]
	last    atomic.Pointer[names]
}

func (d *directory) listed() []identity.Entry { return lo.FromPtr(d.entries.Load()) }

// names reads the register every time while a repository is held, since another process may end that.
func (d *directory) names(ctx context.Context) (*names, error) {
	if n := d.last.Load(); len(d.listed()) == 0 || n != nil && n.settled {
		return d.current(), nil
	}
	_, err := d.resolve(ctx, d.table)
	return d.current(), err
}

func (d *directory) current() *names {
	if n := d.last.Load(); n != nil {
		return n
	}
	return &names{}
}

func (d *directory) resolve(ctx context.Context, from store.Reader) (identity.Resolution, error) {
	register, err := store.GetOrZero[identity.Register](ctx, from, IdentitiesKey)
	if err == nil {
		err = d.addDeployed(ctx, &register)
	}
	if err != nil {
		return identity.Resolution{}, fmt.Errorf("reading the repositories' identities: %w", err)
	}
	resolution := identity.Resolve(d.listed(), register)
	if last := d.last.Load(); last == nil || !last.settled {
		d.last.CompareAndSwap(last, namesOf(resolution))
	}
	return resolution, nil
}

// addDeployed also finds the repositories from before there was a register, whose name is their id.
func (d *directory) addDeployed(ctx context.Context, register *identity.Register) error {
	found, err := d.table.Query(ctx, All(RepositoryKey("")))
	for _, record := range found {
		var repository run.Repository
		if err := json.Unmarshal(record.Value, &repository); err != nil {
			return err
		}
		id := record.Key.Sort
		if repository.Head == "" || strings.Contains(id, access.LocalMark) {
			continue
		}
		if i := slices.IndexFunc(register.Known, func(k identity.Identity) bool { return k.ID == id }); i >= 0 {
			register.Known[i].Deployed = true
		} else {
			register.Known = append(register.Known, identity.Identity{ID: id, Name: id, Deployed: true})
		}
	}
	return err
}

// Deploy tells a DB from Open of the deployment's repositories. It calls nothing.
func (db *DB) Deploy(repositories []deployment.Repository) {
	db.directory.entries.Store(new(lo.Map(repositories, func(r deployment.Repository, _ int) identity.Entry { return identity.EntryOf(r) })))
	db.directory.last.Store(nil)
}

// RepositoryID is for what must outlast a rename and is no record: an object's
// key, a hash, a job's directory, a token. Some record must have been read first.
func (db *DB) RepositoryID(name string) string { return db.directory.current().id(name) }

// RepositoryName is the inverse of RepositoryID.
func (db *DB) RepositoryName(id string) string { return db.directory.current().name(id) }

// Identities says which repository each of the deployment's is, or why it is held.
func (db *DB) Identities(ctx context.Context) (identity.Resolution, error) {
	if len(db.directory.listed()) == 0 {
		return identity.Resolution{}, nil
	}
	return db.directory.resolve(ctx, db.directory.table)
}

// Held refuses a repository whose identity is in doubt, and one that has left and may be that one.
func (db *DB) Held(ctx context.Context, name string) error {
	if len(db.directory.listed()) == 0 {
		return nil
	}
	// Only a sight can put a settled repository in doubt.
	register, err := store.GetOrZero[identity.Register](ctx, db.Records, IdentitiesKey)
	if err != nil || db.directory.current().settled && len(register.Sights) == 0 {
		return err
	}
	r, err := db.Identities(ctx)
	if err != nil || r.IDs[name] != "" {
		return err
	}
	for _, held := range append([]string{name}, slices.Sorted(maps.Keys(r.Holds))...) {
		if hold, ok := r.Holds[held]; ok && (held == name || slices.Contains(hold.Candidates, db.RepositoryID(name))) {
			return access.Refuse(access.Conflict, "%s", hold.Message)
		}
	}
	return nil
}

// NoteSights keeps what was found at some repositories' addresses, and forgets those of names that have left.
func (db *DB) NoteSights(ctx context.Context, sights map[string]identity.Sight) error {
	_, err := store.Upsert(ctx, db.Records, IdentitiesKey, func(r *identity.Register) error {
		r.Sights = lo.PickByKeys(lo.Assign(r.Sights, sights), lo.Map(db.directory.listed(), func(e identity.Entry, _ int) string { return e.Name }))
		return nil
	})
	return err
}

// RecordIdentity records an entry, unless it is held or on record. It returns
// what was known of its identity before, and what had been found at its address.
func (tx Tx) RecordIdentity(ctx context.Context, e identity.Entry) (before identity.Identity, sight identity.Sight, err error) {
	r, err := tx.db.directory.resolve(ctx, tx)
	if id := r.IDs[e.Name]; err == nil && id != "" && !r.Recorded(e, id) {
		before, sight = r.Find(id), r.Sight(e)
		r.Record(e, id)
		tx.Put(IdentitiesKey, r.Register)
	}
	return before, sight, err
}
