package state

import (
	"cmp"
	"context"
	"errors"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state/tfstate"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// maxDetail keeps an audit entry well inside a record.
const maxDetail = 64 << 10

// write is every write by a person. It makes raw the version after over, which
// the caller has read and judged. command is push, mv or rm.
func (s *Handle) write(ctx context.Context, over Version, raw []byte, command, detail string, moved ...tfstate.Moved) (Version, error) {
	header, err := plan.ParseState(raw)
	if err != nil {
		return Version{}, err
	}
	version := Version{Serial: header.Serial, Lineage: header.Lineage, Object: s.store.Key(s.id, NewUpload()), Actor: s.actor.Name, Command: command}
	if err := s.store.DB.Objects.Put(ctx, version.Object, raw); err != nil {
		return Version{}, err
	}
	mark := plan.MarkOf(raw)
	written, err := s.store.Commit(ctx, s.id, version, func(tx records.Tx, head Head) error {
		ledger, err := s.atRest(ctx, tx.Reader, head, over)
		// The code no longer says what the state holds, so the next run must plan.
		ledger.Name, ledger.Applied = s.name, ""
		for _, m := range moved {
			ledger.SecretPaths = ledger.SecretPaths.Moved(m.From, m.To)
		}
		tx.Put(records.LedgerKey(s.id.Repository, s.name), ledger)
		tx.Audit(s.actor, s.event("state-"+command, text.Cut(detail, maxDetail)))
		if err == nil && command == "push" {
			// Their file is now a copy of this version, which they may edit and push again.
			err = s.notePull(ctx, tx, over.Number+1)
		}
		return cmp.Or(err, tx.UpdateHome(ctx, s.id.Repository, s.id.State, func(home *run.Home) {
			// An edit of a copy that the stack has left does not bring the stack back to it.
			if known := home.Or(ledger); command == "push" || known.Place == run.PlaceKept {
				*home = known
				home.Write(mark, s.store.DB.Now())
			}
		}))
	})
	if _, refused := errors.AsType[*access.Refusal](err); refused {
		s.discard(ctx, version)
	}
	return written, err
}

// discard blanks a refused write, which no purge would find. A commit whose answer was lost may have taken it after all.
func (s *Handle) discard(ctx context.Context, refused Version) {
	_, versions, err := s.store.History(ctx, s.id)
	for _, v := range versions {
		if v.Object == refused.Object {
			return
		}
	}
	if err == nil {
		_ = s.store.DB.Objects.Put(ctx, refused.Object, []byte(tombstone)) // The caller needs the refusal more.
	}
}

// tombstone is not empty, since the engines take an empty file for a state with nothing in it.
const tombstone = "Stepform has deleted the content of this file.\n"

// idle returns the state, unless something else may be writing it.
func (s *Handle) idle(ctx context.Context) (Head, error) {
	head, err := s.store.Head(ctx, s.id)
	if err == nil {
		_, err = s.atRest(ctx, s.store.DB.Reader, head, head.Current)
	}
	return head, err
}

// atRest returns the stack's ledger if its state is still the version that was read, and no apply is at work.
func (s *Handle) atRest(ctx context.Context, from records.Reader, head Head, read Version) (run.Ledger, error) {
	ledger, err := from.Ledger(ctx, s.id.Repository, s.name)
	if err == nil && ledger.Apply != nil {
		err = s.ended(ctx, *ledger.Apply)
	}
	switch {
	case err != nil:
	case head.Lock != nil:
		err = access.Refuse(access.Conflict, "%s", run.LockAdvice(s.name, head.Lock.LockHolder))
	case head.Current.Number != read.Number || ledger.StateID(s.name) != s.id.State:
		err = access.Refuse(access.Conflict, "the state of %s changed while this command ran, so nothing was done: look at it again, and repeat the command", s.name)
	}
	return ledger, err
}

// ended covers the time before an apply takes the lock, and its scripts after it.
func (s *Handle) ended(ctx context.Context, apply run.Begun) error {
	in, err := store.GetOrZero[run.Stack](ctx, s.store.DB.Records, records.StackKey(apply.Ref))
	if err != nil || !in.Status.InJob() || len(in.Jobs) != apply.Attempt {
		return err
	}
	return s.stillApplying(apply.Run)
}

func (s *Handle) stillApplying(runID string) error {
	return access.Refuse(access.Conflict, "run %s is still applying %s: stop it with `stepform cancel %[1]s`, or `stepform resume %[1]s` if its process has died", runID, s.name)
}
