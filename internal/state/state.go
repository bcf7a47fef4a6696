// Package state keeps the state of stacks that have no backend of their own.
// Every write is a new object, and one record points at the current one and
// holds the lock, so no write can destroy an earlier version.
package state

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// Store keeps states.
type Store struct{ DB *records.DB }

// ID identifies a state.
type ID struct {
	Repository, State string
}

// Head is a state as it is now.
type Head struct {
	State string `json:"state"`
	// Current has number 0 until the first write.
	Current Version `json:"current"`
	Lock    *Lock   `json:"lock,omitempty"`
	// Purged is the last version whose content was deleted, with that of all before it.
	Purged int `json:"purged,omitempty"`
}

// Version is one write.
type Version struct {
	Number  int       `json:"number"`
	Serial  uint64    `json:"serial"`
	Lineage string    `json:"lineage"`
	Object  string    `json:"object"`
	Created time.Time `json:"created"`
	Run     string    `json:"run,omitempty"`
	Actor   string    `json:"actor,omitempty"`
	// Command is the actor's: push, mv or rm. Format 1 has none, and means push.
	Command string `json:"command,omitempty"`
}

// Lock is an apply's hold on a state.
type Lock struct {
	job.LockHolder
	Job string `json:"job"`
}

// Holder returns who has the lock, if anyone.
func (h Head) Holder() *job.LockHolder {
	if h.Lock == nil {
		return nil
	}
	return &h.Lock.LockHolder
}

// LockedBy reports whether that job has the lock.
func (h Head) LockedBy(jobID string) bool { return h.Lock != nil && h.Lock.Job == jobID }

func (v Version) header() plan.StateHeader {
	return plan.StateHeader{Lineage: v.Lineage, Serial: v.Serial}
}

// Follows reports whether an apply may write v over current.
func (v Version) Follows(current Version) bool {
	return current.Number == 0 || v.Lineage == current.Lineage && v.Serial >= current.Serial
}

var (
	unsafeInKey = regexp.MustCompile(`[^A-Za-z0-9@_/-]`)
	uploadName  = regexp.MustCompile(`^\d{8}T\d{6}\.\d{3}Z-[A-Z2-7]{12}$`)
)

// NewUpload names a version that is about to be written. Names sort by time.
func NewUpload() string {
	return time.Now().UTC().Format("20060102T150405.000Z") + "-" + rand.Text()[:12]
}

// IsUpload reports whether NewUpload could have returned name.
func IsUpload(name string) bool { return uploadName.MatchString(name) }

// Key locates an upload where a person can find it with Stepform down.
func (k Store) Key(id ID, upload string) string {
	dir := unsafeInKey.ReplaceAllString(k.DB.RepositoryID(id.Repository)+"/"+id.State, "_")
	return fmt.Sprintf("state/%s/%s.tfstate", strings.TrimRight(dir[:min(len(dir), 240)], "/"), upload)
}

// IDOf identifies a stack's kept state.
func IDOf(s run.Stack) ID { return ID{Repository: s.Repository, State: s.StateID} }

func (id ID) head() store.Key { return records.StateKey(id.Repository, id.State) }

// Head returns a state, which is empty if it was never written.
func (k Store) Head(ctx context.Context, id ID) (Head, error) {
	return store.GetOrZero[Head](ctx, k.DB.Records, id.head())
}

// HeadOf is empty for a stack with a backend of its own.
func (k Store) HeadOf(ctx context.Context, s run.Stack) (Head, error) {
	if !s.Source.Spec.State.Kept {
		return Head{}, nil
	}
	return k.Head(ctx, IDOf(s))
}

// Heads returns all of a repository's states.
func (k Store) Heads(ctx context.Context, repository string) ([]Head, error) {
	return store.List[Head](ctx, k.DB.Records, records.All(records.StateKey(repository, "")))
}

// History returns a state and its versions, newest first.
func (k Store) History(ctx context.Context, id ID) (Head, []Version, error) {
	head, err := k.Head(ctx, id)
	if err != nil || head.Current.Number == 0 {
		return head, nil, err
	}
	current := records.StateVersionKey(id.Repository, id.State, head.Current.Number)
	older, err := store.List[Version](ctx, k.DB.Records, store.Query{Partition: current.Partition, After: current.Sort, Descending: true})
	return head, append([]Version{head.Current}, older...), err
}

// Commit makes v, whose object is stored, the current version if allow agrees.
// allow may add to the transaction. Repeating a commit changes nothing.
func (k Store) Commit(ctx context.Context, id ID, v Version, allow func(records.Tx, Head) error) (Version, error) {
	err := k.DB.Transact(ctx, func(tx records.Tx) error {
		head, err := store.GetOrZero[Head](ctx, tx, id.head())
		if err != nil {
			return err
		} else if head.Current.Object == v.Object {
			v = head.Current
			return nil
		}
		if err := allow(tx, head); err != nil {
			return err
		}
		if old := head.Current; old.Number > 0 {
			// Format 1 may have it already, from a commit that then lost its race.
			err = store.Create(ctx, tx.Tx, records.StateVersionKey(id.Repository, id.State, old.Number), old)
		}
		v.Number, v.Created = head.Current.Number+1, k.DB.Now()
		head.State, head.Current = id.State, v
		tx.Put(id.head(), head)
		return err
	})
	return v, err
}

// Lock takes the lock, or returns who else has it.
func (k Store) Lock(ctx context.Context, id ID, lock Lock) (*job.LockHolder, error) {
	head, err := store.Upsert(ctx, k.DB.Records, id.head(), func(head *Head) error {
		if head.Lock == nil || head.LockedBy(lock.Job) {
			head.State, head.Lock = id.State, &lock
		}
		return nil
	})
	if err != nil || head.LockedBy(lock.Job) {
		return nil, err
	}
	return head.Holder(), nil
}

// Unlock removes the lock if that job has it.
func (k Store) Unlock(ctx context.Context, id ID, jobID string) error {
	_, err := store.Upsert(ctx, k.DB.Records, id.head(), func(head *Head) error {
		if !head.LockedBy(jobID) {
			return store.ErrKeep
		}
		head.Lock = nil
		return nil
	})
	return err
}
