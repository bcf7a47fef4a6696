package pipeline

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/kept"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/tfstate"
)

// LinkLife is how long a link to an object lasts.
const LinkLife = 15 * time.Minute

// State is an admin's handle on one stack's kept state.
type State struct {
	p     *Pipeline
	actor Actor
	name  string
	id    kept.ID
	// backend is the stack's own, if it last ran with one.
	backend string
}

func (p *Pipeline) mayTouchState(actor Actor, repository, name string) error {
	if p.require(actor, deployment.Admin, repository, name) != nil {
		return Refuse(Forbidden, "state holds secrets in clear, so only the admins of %s may touch it", name)
	}
	return nil
}

// State opens a stack's kept state, which need not exist yet.
func (p *Pipeline) State(ctx context.Context, actor Actor, repository, name string) (*State, error) {
	repository, err := p.ResolveRepository(ctx, actor, repository)
	if err != nil {
		return nil, err
	}
	clean := stack.CleanName(name)
	if strings.TrimSpace(name) == "" || len(clean) > 1000 || strings.HasPrefix(clean+"/", "../") {
		return nil, Refuse(Invalid, "%q is not a stack's name", name)
	}
	if err := p.mayTouchState(actor, repository, clean); err != nil {
		return nil, err
	}
	ledger, err := p.ledger(ctx, repository, clean)
	s := &State{p: p, actor: actor, name: clean, id: kept.ID{Repository: repository, State: ledger.StateID(clean)}}
	if ledger.Last != nil && !ledger.Last.Spec.State.Kept {
		s.backend = ledger.Last.Spec.State.Backend
	}
	return s, err
}

func (s *State) audit(ctx context.Context, action, detail string) error {
	return s.p.Record(ctx, s.actor, run.Event{Action: action, Repository: s.id.Repository, Stack: s.name, Detail: detail})
}

// History returns the state and its versions, newest first.
func (s *State) History(ctx context.Context) (kept.Head, []kept.Version, error) {
	return s.p.Kept().History(ctx, s.id)
}

// Pull returns the object key of a version. Version 0 is the current one.
func (s *State) Pull(ctx context.Context, number int) (string, error) {
	_, versions, err := s.History(ctx)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(versions, func(v kept.Version) bool { return number == 0 || v.Number == number })
	switch {
	case len(versions) == 0 && s.backend != "":
		return "", Refuse(NotFound, "%s keeps its state in its own %s backend", s.name, s.backend)
	case len(versions) == 0:
		return "", Refuse(NotFound, "Stepform keeps no state for the stack %s", s.name)
	case i < 0:
		return "", Refuse(NotFound, "the state of %s has versions 1 to %d, and no %d", s.name, versions[0].Number, number)
	}
	return versions[i].Object, s.audit(ctx, "state-pull", fmt.Sprintf("version %d", versions[i].Number))
}

func uploadKey(upload string) string { return "runs/uploads/" + upload }

// Upload returns a name for Push, and the link to put a file at first.
func (s *State) Upload(ctx context.Context) (upload, link string, err error) {
	upload = kept.NewUpload()
	link, err = s.p.Objects.Link(ctx, http.MethodPut, uploadKey(upload), LinkLife)
	return upload, link, err
}

// Push makes an upload the current state. Earlier versions stay.
func (s *State) Push(ctx context.Context, upload string, force bool) (kept.Version, error) {
	raw, err := []byte(nil), store.ErrNotFound
	if kept.IsUpload(upload) {
		raw, err = store.Read(ctx, s.p.Objects, uploadKey(upload))
	}
	if errors.Is(err, store.ErrNotFound) {
		return kept.Version{}, Refuse(Invalid, "nothing was uploaded as %q", upload)
	} else if err != nil {
		return kept.Version{}, err
	}
	raw = text.Decode(raw)
	header, err := tfstate.Parse(raw)
	if err != nil {
		return kept.Version{}, Refuse(Invalid, "%s", err)
	}
	head, err := s.p.Kept().Head(ctx, s.id)
	if err != nil {
		return kept.Version{}, err
	}
	if same, err := s.holds(ctx, head, header, raw); err != nil || same {
		return head.Current, err
	}
	allow := func(head kept.Head) error { return s.mayReplace(head, header, force) }
	if err := allow(head); err != nil {
		return kept.Version{}, err
	}
	// A copy, because the upload's link can still write.
	version := kept.Version{Serial: header.Serial, Lineage: header.Lineage, Object: s.id.Key(kept.NewUpload()), Actor: s.actor.Name}
	if err := s.p.Objects.Put(ctx, version.Object, raw); err != nil {
		return version, err
	}
	if err := s.audit(ctx, "state-push", fmt.Sprintf("serial %d of lineage %s, force %t", header.Serial, header.Lineage, force)); err != nil {
		return version, err
	}
	// The code no longer says what the state holds, so the next run must plan.
	_, err = store.Upsert(ctx, s.p.Records, ledgerKey(s.id.Repository, s.name), func(l *run.Ledger) error {
		l.Name, l.Applied = s.name, ""
		return nil
	})
	if err != nil {
		return version, err
	}
	return s.p.Kept().Commit(ctx, s.id, version, allow)
}

func (s *State) holds(ctx context.Context, head kept.Head, header tfstate.Header, raw []byte) (bool, error) {
	if current := head.Current; current.Number == 0 || current.Lineage != header.Lineage || current.Serial != header.Serial {
		return false, nil
	}
	current, err := store.Read(ctx, s.p.Objects, head.Current.Object)
	return slices.Equal(current, raw), err
}

func (s *State) mayReplace(head kept.Head, header tfstate.Header, force bool) error {
	switch current := head.Current; {
	case head.Lock != nil:
		return Refuse(Conflict, "%s", run.LockAdvice(s.name, head.Lock.LockHolder))
	case force || current.Number == 0:
		return nil
	case current.Lineage != header.Lineage:
		return Refuse(Conflict, "the file has lineage %s, and the state of %s has %s: it may be another stack's; --force replaces it", header.Lineage, s.name, current.Lineage)
	case header.Serial <= current.Serial:
		return Refuse(Conflict, "the file has serial %d, and the state of %s is already at %d: --force replaces it", header.Serial, s.name, current.Serial)
	}
	return nil
}

// Unlock removes and returns the lock of an apply that has ended.
func (s *State) Unlock(ctx context.Context, lockID string) (*job.LockHolder, error) {
	head, err := s.p.Kept().Head(ctx, s.id)
	if err != nil {
		return nil, err
	}
	lock := head.Lock
	switch {
	case lock == nil && s.backend != "":
		return nil, Refuse(Conflict, "%s is locked, if at all, in its own %s backend: give the lock's id with --id", s.name, s.backend)
	case lock == nil:
		return nil, nil
	case lockID != "" && lockID != lock.ID:
		return nil, Refuse(Conflict, "the lock on %s has the id %s, not %s", s.name, lock.ID, lockID)
	}
	holder, err := s.p.Job(ctx, lock.Job)
	if err != nil {
		return nil, err
	}
	if holder.Result == nil {
		return nil, Refuse(Conflict, "run %s is still applying %s: stop it with `stepform cancel %[1]s`, or `stepform resume %[1]s` if its process has died", lock.Run, s.name)
	}
	if err := s.audit(ctx, "state-unlock", fmt.Sprintf("lock %s of run %s", lock.ID, lock.Run)); err != nil {
		return nil, err
	}
	return head.Holder(), s.p.Kept().Unlock(ctx, s.id, lock.Job)
}

// ErroredState returns the key of the state that a stack's apply could not write.
func (p *Pipeline) ErroredState(ctx context.Context, actor Actor, s run.Stack) (string, error) {
	if err := p.mayTouchState(actor, s.Repository, s.Name()); err != nil {
		return "", err
	}
	// The job's own word is not asked for: its runner may have died after the upload.
	key := run.ObjectKey(s.Ref, len(s.Jobs), job.ObjectErroredState)
	body, err := p.Objects.Open(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return "", Refuse(NotFound, "run %s left no errored state for %s", s.Run, s.Name())
	} else if err != nil {
		return "", err
	}
	body.Close()
	return key, p.Record(ctx, actor, run.Event{Action: "state-pull", Repository: s.Repository, Run: s.Run, Stack: s.Name(), Detail: "errored state"})
}
