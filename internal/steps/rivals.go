package steps

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
)

// gatherStates gives a selection every state that Stepform holds for the repository, or may.
func (p *Steps) gatherStates(ctx context.Context, in *run.Inputs) (err error) {
	repository := in.Run.Request.Repository
	if in.States, err = p.states().Kept(ctx, repository); err != nil {
		return err
	}
	if in.Homes, err = p.DB.Homes(ctx, repository); err != nil || p.Neighbours == nil {
		return err
	}
	neighbours, err := p.Neighbours(ctx, repository)
	if err != nil {
		return err
	}
	for _, home := range in.Homes {
		if home.HandedTo != "" {
			neighbours[p.DB.RepositoryName(home.HandedTo)] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(neighbours)) {
		live, err := p.states().Live(ctx, name)
		if err != nil {
			return err
		}
		for _, l := range live {
			twin := run.Twin{
				Repository: name, Name: l.Name, State: l.StateID(l.Name), KeptState: l.KeptState,
				Migrations: l.Home.Migrations, Handed: l.Home.HandedTo != "", Sure: neighbours[name],
			}
			if l.Last != nil {
				twin.Spec = l.Last.Spec
			}
			in.Twins = append(in.Twins, twin)
		}
	}
	return nil
}

// checkState holds a new plan to what is known of its state. Only the engine
// can say which state a configuration leads to, so this cannot come sooner.
func (p *Steps) checkState(ctx context.Context, tx records.Tx, s *run.Stack, facts run.Facts) error {
	own := tx.Reader
	if s.Kind != run.Deploy {
		own = p.DB.Reader
	}
	home, err := own.Home(ctx, s.Repository, s.StateID)
	if err != nil {
		return err
	}
	if s.Kind == run.Deploy && home.Migrations != s.Basis.Migrations {
		s.Replan("the state was migrated")
		return nil
	}
	for _, c := range s.Suspicions {
		if c.Blocks && c.Witness == s.Ref && c.Confirmed(*s) {
			c.Block(s, facts.Run)
			return nil
		}
	}
	if home = home.Or(facts.Ledger); home.Place == run.PlaceKept && run.PlaceOf(s.Source.Spec, s.Plan.State) != run.PlaceKept {
		head, err := p.states().Head(ctx, state.IDOf(*s))
		if err != nil {
			return err
		} else if head.Current.Number == 0 {
			// Nothing was ever written there.
			home.Place = ""
		}
	}
	errored, err := p.states().ErroredMark(ctx, home)
	rival := home.Rival(*s, facts.Ledger.Last, errored)
	if err == nil && rival.Why == "" && len(home.Unsaved) > 0 {
		var summary plan.Summary
		summary, err = p.DB.Summary(ctx, *s)
		rival = home.Duplicate(summary)
	}
	if rival.Why != "" {
		rival.Block(s, facts.Run)
	}
	return err
}

// blockByWitness blocks a stack if the plan of the other side of a move bears that move out.
func blockByWitness(ctx context.Context, db *records.DB, r run.Run, s *run.Stack) error {
	for _, c := range s.Suspicions {
		if c.Witness == s.Ref {
			continue
		}
		witness, err := db.Stack(ctx, c.Witness)
		if err != nil {
			return err
		} else if c.Confirmed(witness) {
			c.Block(s, r)
			return nil
		}
	}
	return nil
}

// endMigration records where a migration's job has put the state.
func (p *Steps) endMigration(ctx context.Context, tx records.Tx, s *run.Stack, j run.Job) error {
	if j.Result.Outcome != job.Succeeded {
		return nil
	}
	ledger, ledgerErr := tx.Ledger(ctx, s.Repository, s.Name())
	err := tx.UpdateHome(ctx, s.Repository, s.StateID, func(home *run.Home) { home.EndMigration(s, &ledger, *j.Result, p.DB.Now()) })
	if err := cmp.Or(ledgerErr, err); err != nil || s.Status != run.Unchanged {
		return err
	}
	tx.Put(records.LedgerKey(s.Repository, s.Name()), ledger)
	tx.Audit(access.Itself, audit.About(*s, "state-migrate", s.Detail))
	if m := s.Migration; m.TwinRepository != "" {
		return tx.UpdateHome(ctx, m.TwinRepository, m.TwinState, func(home *run.Home) { home.HandedTo = p.DB.RepositoryID(s.Repository) })
	}
	return nil
}
