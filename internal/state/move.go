package state

import (
	"cmp"
	"context"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// side is one of the two names of a move.
type side struct {
	ledger run.Ledger
	home   run.Home
	head   Head
}

func (s *Handle) side(ctx context.Context, tx records.Tx) (side side, err error) {
	repository := s.id.Repository
	if side.ledger, err = tx.Ledger(ctx, repository, s.name); err != nil {
		return side, err
	}
	side.ledger.Name = s.name
	id := ID{Repository: repository, State: side.ledger.StateID(s.name)}
	home, homeErr := tx.Home(ctx, repository, id.State)
	side.home = home.Or(side.ledger)
	if side.head, err = store.GetOrZero[Head](ctx, tx, id.head()); err != nil || homeErr != nil || side.ledger.Apply == nil {
		return side, cmp.Or(err, homeErr)
	}
	applier, err := tx.Stack(ctx, side.ledger.Apply.Ref)
	if err == nil && applier.Status == run.Applying {
		err = access.Refuse(access.Conflict, "run %s is still applying %s: wait for it, or cancel it", applier.Run, s.name)
	}
	return side, err
}

func (s side) hasState() bool {
	return (s.head.Current.Number > 0 || s.home.Place != "" && s.home.Place != run.PlaceKept) && !s.ledger.Emptied(s.home)
}

// Move gives another stack this one's state, with its history, and with swap takes the other's. Plans that wait for
// either are superseded. It reports whether the state has yet to follow into another backend.
func (s *Handle) Move(ctx context.Context, to *Handle, swap bool) (migrate bool, err error) {
	repository := s.id.Repository
	err = s.store.DB.Transact(ctx, func(tx records.Tx) error {
		// A selection commits this record too, so none goes by the ledgers as they were.
		deploys, deploysErr := tx.Repository(ctx, repository)
		from, fromErr := s.side(ctx, tx)
		heir, err := to.side(ctx, tx)
		hadState := heir.hasState()
		// Whoever has copied the state by hand has only the old name to give up.
		copied := heir.head.Current.header().Continues(from.head.Current.header())
		switch err = cmp.Or(deploysErr, fromErr, err); {
		case err != nil:
			return err
		case s.name == to.name:
			return access.Refuse(access.Invalid, "a move needs two different stacks")
		case deploys.Pending != "":
			return access.Refuse(access.Conflict, "run %s is choosing its stacks: try again in a moment", deploys.Pending)
		case !from.hasState():
			return access.Refuse(access.NotFound, "Stepform knows of no state for the stack %s", s.name)
		case hadState && !copied && !swap:
			return access.Refuse(access.Conflict, "%s has a state of its own: --swap gives that one to %s, where it is offered for destroy unless a stack has that name", to.name, s.name)
		}
		displaced := heir.ledger
		if !copied {
			heir.ledger.Inherit(from.ledger)
		}
		if migrate = false; heir.ledger.Owner.Run != "" {
			blocked, err := s.store.DB.Stack(ctx, heir.ledger.Owner)
			if err != nil {
				return err
			}
			if migrate = !copied && from.home.Leaves(blocked.Source.Spec); migrate && hadState && heir.home.Occupies(blocked.Source.Spec, from.home) {
				return access.Refuse(access.Conflict, "the backend of %s holds another state, which the move would overwrite: give %[1]s another key, such as the one that %s had, commit, and run again", to.name, s.name)
			}
		}
		deploys.Order++
		detail := "to " + to.name
		if from.ledger.Vacate(deploys.Order); hadState && !copied {
			from.ledger.Inherit(displaced)
			detail += ", whose state it takes"
		}
		tx.Put(records.RepositoryKey(repository), deploys)
		for _, l := range []run.Ledger{from.ledger, heir.ledger} {
			l.Order, l.Owner, l.MovedByHand = deploys.Order, run.Ref{}, l.MovedFrom != ""
			tx.Put(records.LedgerKey(repository, l.Name), l)
		}
		tx.Audit(s.actor, s.event("state-move", detail))
		return nil
	})
	return migrate, err
}

// Dismiss records that the other states which blocked the stack in a run are not its own.
func (s *Handle) Dismiss(ctx context.Context, blocked run.Stack) error {
	if len(blocked.Rivals) == 0 {
		return access.Refuse(access.Conflict, "no other state blocked %s in run %s", s.name, blocked.Run)
	}
	return s.store.DB.Transact(ctx, func(tx records.Tx) error {
		tx.Audit(s.actor, audit.About(blocked, "state-dismiss", text.FirstLine(blocked.Detail)))
		return tx.UpdateHome(ctx, blocked.Repository, blocked.StateID, func(home *run.Home) { home.Dismiss(blocked.Rivals) })
	})
}
