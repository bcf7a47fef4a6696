package steps

import (
	"context"
	"time"

	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
)

// ChangeStack is the one way in which a stack's record changes. What follows from
// the change goes in the same commit: its slot, its ledger, its drift record, the
// audit trail and the outbox. change replaces a gate or a wait, and never edits one.
func (p *Steps) ChangeStack(ctx context.Context, ref run.Ref, change func(records.Tx, *run.Stack) error) (s run.Stack, err error) {
	err = p.DB.Transact(ctx, func(tx records.Tx) error {
		before, err := tx.Stack(ctx, ref)
		if s = before; err == nil {
			err = change(tx, &s)
		}
		if err != nil {
			return err
		}
		tx.Put(records.StackKey(ref), s)
		return p.follow(ctx, tx, before, s)
	})
	return s, err
}

func (p *Steps) follow(ctx context.Context, tx records.Tx, before, s run.Stack) error {
	for _, d := range s.Gate.DecisionsSince(before.Gate) {
		audit.Append(tx.Tx, audit.Decided(s, d))
	}
	ended := s.Status.Ended() && !before.Status.Ended()
	if s.Kind == run.Deploy && (ended || s.CanceledBy != before.CanceledBy) {
		if err := recordEnd(ctx, tx, s, p.DB.Now()); err != nil {
			return err
		}
	}
	if s.Status == before.Status && s.Wait == before.Wait && s.Gate == before.Gate {
		return nil
	}
	// Every stack shares the run, so no commit checks it.
	r, err := p.DB.Run(ctx, s.Run)
	if err == nil && ended {
		err = p.drift().StackEnded(ctx, tx, r, s)
	}
	if !s.Status.InJob() {
		p.Announce(tx, r)
	}
	if err != nil || s.Status.InJob() == before.Status.InJob() {
		return err
	}
	// The slots are the most contended record, so they are read last.
	return p.poolOf(r).move(ctx, tx, s)
}

// recordEnd keeps a change that failed or was stopped from being applied unasked.
func recordEnd(ctx context.Context, tx records.Tx, s run.Stack, now time.Time) error {
	ledger, err := tx.Ledger(ctx, s.Repository, s.Name())
	switch {
	case !s.Status.Ended(), s.Status == run.Skipped && s.CanceledBy != "":
		ledger.Stop(s, run.Canceled, now)
	case s.Status.Stopped():
		ledger.Stop(s, s.Status, now)
	case s.Status == run.Unchanged:
		ledger.Revert(s)
	}
	if ledger.Owner == s.Ref {
		ledger.Refused = s.Status.Refused()
	}
	tx.Put(records.LedgerKey(s.Repository, s.Name()), ledger)
	return err
}
