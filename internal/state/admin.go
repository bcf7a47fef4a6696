package state

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// Handle is an admin's hold on one stack's kept state.
type Handle struct {
	store Store
	actor access.Actor
	name  string
	id    ID
	// backend is the stack's own, if it last ran with one.
	backend string
}

// Open returns a stack's kept state, which need not exist yet.
func (k Store) Open(ctx context.Context, rules *access.Authorizer, actor access.Actor, repository, name string) (*Handle, error) {
	clean := stack.CleanName(name)
	if strings.TrimSpace(name) == "" || len(clean) > 1000 || strings.HasPrefix(clean+"/", "../") {
		return nil, access.Refuse(access.Invalid, "%q is not a stack's name", name)
	}
	if rules.Require(actor, deployment.Admin, repository, clean) != nil {
		return nil, access.Refuse(access.Forbidden, "state holds secrets in clear, so only the admins of %s may touch it", clean)
	}
	ledger, err := k.DB.Ledger(ctx, repository, clean)
	s := &Handle{store: k, actor: actor, name: clean, id: ID{Repository: repository, State: ledger.StateID(clean)}}
	if ledger.Last != nil && !ledger.Last.Spec.State.Kept {
		s.backend = ledger.Last.Spec.State.Backend
	} else if !ledger.KeepsState() {
		s.backend = "generated"
	}
	return s, err
}

func (s *Handle) event(action, detail string) audit.Event {
	return audit.Event{Action: action, Repository: s.id.Repository, Stack: s.name, Detail: detail}
}

// History returns the state and its versions, newest first.
func (s *Handle) History(ctx context.Context) (Head, []Version, error) {
	return s.store.History(ctx, s.id)
}

// Pull returns the object key of a version. Version 0 is the current one.
func (s *Handle) Pull(ctx context.Context, number int) (string, error) {
	head, versions, err := s.History(ctx)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(versions, func(v Version) bool { return number == 0 || v.Number == number })
	switch {
	case len(versions) == 0 && s.backend != "":
		return "", access.Refuse(access.NotFound, "%s keeps its state in its own %s backend", s.name, s.backend)
	case len(versions) == 0:
		return "", s.none()
	case i < 0:
		return "", access.Refuse(access.NotFound, "the state of %s has versions 1 to %d, and no %d", s.name, versions[0].Number, number)
	case versions[i].Number <= head.Purged:
		return "", access.Refuse(access.NotFound, "the content of version %d of the state of %s has been purged", number, s.name)
	}
	return versions[i].Object, s.pulled(ctx, versions[i].Number, s.event("state-pull", fmt.Sprintf("version %d", versions[i].Number)))
}

func uploadKey(upload string) string { return records.UploadPrefix + upload }

// Upload returns a name for Push, and the link to put a file at first.
func (s *Handle) Upload(ctx context.Context) (upload, link string, err error) {
	upload = NewUpload()
	link, err = s.store.DB.Objects.Link(ctx, http.MethodPut, uploadKey(upload), records.LinkLife)
	return upload, link, err
}

// Push makes an upload the current state. Earlier versions stay.
func (s *Handle) Push(ctx context.Context, upload string, force bool) (Version, error) {
	raw, err := []byte(nil), store.ErrNotFound
	if IsUpload(upload) {
		raw, err = store.Read(ctx, s.store.DB.Objects, uploadKey(upload))
	}
	if errors.Is(err, store.ErrNotFound) {
		return Version{}, access.Refuse(access.Invalid, "nothing was uploaded as %q", upload)
	} else if err != nil {
		return Version{}, err
	}
	raw = text.Decode(raw)
	header, err := plan.ParseState(raw)
	if err != nil {
		return Version{}, access.Refuse(access.Invalid, "%s", err)
	}
	head, err := s.idle(ctx)
	if err != nil {
		return Version{}, err
	}
	if same, err := s.holds(ctx, head, header, raw); err != nil || same {
		return head.Current, err
	}
	if !force && head.Current.Number > 0 {
		if err := s.mayReplace(ctx, head, header, raw); err != nil {
			return Version{}, err
		}
	}
	// It writes a copy, because the upload's link can still write.
	return s.write(ctx, head.Current, raw, "push", fmt.Sprintf("serial %d of lineage %s, force %t", header.Serial, header.Lineage, force))
}

func (s *Handle) holds(ctx context.Context, head Head, header plan.StateHeader, raw []byte) (bool, error) {
	if current := head.Current; current.Number == 0 || current.Lineage != header.Lineage || current.Serial != header.Serial {
		return false, nil
	}
	current, err := store.Read(ctx, s.store.DB.Objects, head.Current.Object)
	return slices.Equal(current, raw), err
}

func (s *Handle) mayReplace(ctx context.Context, head Head, header plan.StateHeader, raw []byte) error {
	switch current := head.Current; {
	case current.Lineage != header.Lineage:
		return access.Refuse(access.Conflict, "the file has lineage %s, and the state of %s has %s: it may be another stack's; --force replaces it", header.Lineage, s.name, current.Lineage)
	case header.Serial <= current.Serial:
		refusal := fmt.Sprintf("the file has serial %d, and the state of %s is already at %d", header.Serial, s.name, current.Serial)
		if undoes, ok := errors.AsType[*access.Refusal](s.keepsLaterWrites(ctx, head, raw)); ok {
			return access.Refuse(access.Conflict, "%s; %s", refusal, undoes.Message)
		}
		return access.Refuse(access.Conflict, "%s: --force replaces it", refusal)
	}
	return s.keepsLaterWrites(ctx, head, raw)
}

// Unlock removes and returns the lock of an apply that has ended.
func (s *Handle) Unlock(ctx context.Context, lockID string) (removed *job.LockHolder, err error) {
	err = s.store.DB.Transact(ctx, func(tx records.Tx) error {
		head, err := store.GetOrZero[Head](ctx, tx, s.id.head())
		lock := head.Lock
		switch removed = head.Holder(); {
		case err != nil:
			return err
		case lock == nil && s.backend != "":
			return access.Refuse(access.Conflict, "%s is locked, if at all, in its own %s backend: give the lock's id with --id", s.name, s.backend)
		case lock == nil:
			return nil
		case lockID != "" && lockID != lock.ID:
			return access.Refuse(access.Conflict, "the lock on %s has the id %s, not %s", s.name, lock.ID, lockID)
		}
		if holder, err := s.store.DB.Job(ctx, lock.Job); err != nil {
			return err
		} else if holder.Result == nil {
			return s.stillApplying(lock.Run)
		}
		head.Lock = nil
		tx.Put(s.id.head(), head)
		tx.Audit(s.actor, s.event("state-unlock", fmt.Sprintf("lock %s of run %s", lock.ID, lock.Run)))
		return nil
	})
	return removed, err
}

// Errored returns the key of the state that the stack's apply in some run could not write.
func (s *Handle) Errored(ctx context.Context, in run.Stack) (string, error) {
	// The job's own word is not asked for: its runner may have died after the upload.
	key := run.ObjectKey(in.Ref, len(in.Jobs), job.ObjectErroredState)
	body, err := s.store.DB.Objects.Open(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return "", access.Refuse(access.NotFound, "run %s left no errored state for %s", in.Run, s.name)
	} else if err != nil {
		return "", err
	}
	body.Close()
	// It follows the last version that there was when its apply ended.
	_, versions, err := s.History(ctx)
	if err != nil {
		return "", err
	}
	ended := in.Job().Ended
	follows, _ := lo.Find(versions, func(v Version) bool { return v.Run == in.Run || ended.IsZero() || v.Created.Before(ended) })
	return key, s.pulled(ctx, follows.Number, audit.About(in, "state-pull", "errored state"))
}
