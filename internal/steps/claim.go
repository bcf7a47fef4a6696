package steps

import (
	"cmp"
	"context"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
)

// Wanted reports whether a job should start, or go on.
func Wanted(ctx context.Context, db *records.DB, j run.Job) (bool, error) {
	return wanted(ctx, db, db.Reader, j)
}

func wanted(ctx context.Context, db *records.DB, own records.Reader, j run.Job) (bool, error) {
	if j.Result != nil || j.Contested {
		return false, nil
	}
	if j.Kind == job.Checkout {
		r, err := db.Run(ctx, j.Ref.Run)
		return r.WantsCheckout(db.Now()) && r.Abandoned == "", err
	}
	s, err := own.Stack(ctx, j.Ref)
	if err != nil || !s.Runs(j.ID) {
		return false, err
	}
	facts, err := Standing(ctx, db, own, s)
	stop, _ := facts.Stop(s)
	return stop == "", err
}

// Admit reports whether a job may be claimed in this transaction. An apply then
// begins in the same commit, after which a newer deploy waits for it instead of
// superseding it, and no freeze holds it.
func Admit(ctx context.Context, db *records.DB, rules *access.Authorizer, tx records.Tx, j run.Job) (bool, error) {
	if ok, err := wanted(ctx, db, tx.Reader, j); err != nil || !ok || j.Kind != job.Apply || j.Claimed() {
		return ok, err
	}
	s, stackErr := tx.Stack(ctx, j.Ref)
	ledger, ledgerErr := tx.Ledger(ctx, s.Repository, s.Name())
	upstreams, upstreamsErr := unappliedUpstreams(ctx, db, rules, s)
	home, homeErr := tx.Home(ctx, s.Repository, s.StateID)
	freezes, err := tx.FreezesOf(ctx, s.Repository)
	if err := cmp.Or(stackErr, ledgerErr, upstreamsErr, homeErr, err); err != nil {
		return false, err
	} else if s.Frozen(freezes) != nil || !s.Gate.Warned(upstreams) || home.Migrations != s.Basis.Migrations {
		return false, nil
	}
	home.BeginApply(s, db.Now())
	tx.Put(records.HomeKey(s.Repository, s.StateID), home)
	ledger.BeginApply(s)
	tx.Put(records.LedgerKey(s.Repository, s.Name()), ledger)
	return true, nil
}
