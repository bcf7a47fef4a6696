package steps

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/variables"
)

// maxUpstreamCautions keeps a stack's record small.
const maxUpstreamCautions = 3

// Standing reads the facts that say whether a stack is still wanted. A deploy's
// ledger comes from own, which may be a transaction's reader.
func Standing(ctx context.Context, db *records.DB, own records.Reader, s run.Stack) (facts run.Facts, err error) {
	facts.Now = db.Now()
	if facts.Run, err = db.Run(ctx, s.Run); err != nil {
		return facts, err
	}
	if s.Kind != run.Deploy {
		own = db.Reader
	}
	facts.Ledger, err = own.Ledger(ctx, s.Repository, s.Name())
	return facts, err
}

// facts reads all that run.Judge needs.
func (p *Steps) facts(ctx context.Context, tx records.Tx, s run.Stack) (run.Facts, error) {
	facts, err := Standing(ctx, p.DB, tx.Reader, s)
	if err == nil {
		facts.Signals, err = p.raised(ctx, s)
	}
	if err != nil || s.Kind != run.Deploy || s.Status == run.AwaitingApproval {
		return facts, err
	}
	if s.AwaitsPeers() {
		facts.Peer, err = pendingPeer(ctx, p.DB, facts.Run, s)
		return facts, err
	}
	facts.Blocker, err = run.Blocker(s.Ahead(facts.Ledger), func(ref run.Ref) (run.Stack, error) { return p.DB.Stack(ctx, ref) })
	if err != nil || facts.Blocker != nil {
		return facts, err
	}
	if s.Gate != nil {
		freezes, err := p.DB.FreezesOf(ctx, s.Repository)
		if facts.Freeze = s.Frozen(freezes); err == nil {
			facts.UnappliedUpstreams, err = unappliedUpstreams(ctx, p.DB, p.Access, s)
		}
		if err != nil {
			return facts, err
		}
	}
	if facts.Basis.Outputs, err = upstreamOutputs(ctx, p.DB, s); err != nil {
		return facts, err
	}
	head, headErr := p.states().HeadOf(ctx, s)
	home, err := p.DB.Home(ctx, s.Repository, s.StateID)
	facts.Basis.State, facts.Basis.Migrations = head.Current.Number, home.Migrations
	return facts, cmp.Or(headErr, err)
}

func upstreamOutputs(ctx context.Context, db *records.DB, s run.Stack) (map[string]string, error) {
	ledgers, err := db.NamedLedgers(ctx, s.Repository, s.Source.Spec.After)
	return run.OutputsOf(s.Source.Spec.After, func(name string) run.Ledger { return ledgers[name] }), err
}

// unappliedUpstreams looks through applied stacks too: a change can skip the one in the middle.
func unappliedUpstreams(ctx context.Context, db *records.DB, rules *access.Authorizer, s run.Stack) (cautions []string, _ error) {
	if s.Destroy || len(s.Source.Spec.After) == 0 {
		return nil, nil
	}
	catalog, err := db.Catalog(ctx, s.Repository)
	if err != nil {
		return nil, err
	}
	var ledgers []run.Ledger
	seen := map[string]bool{s.Name(): true}
	for names := slices.Clone(s.Source.Spec.After); len(names) > 0; names = names[1:] {
		if seen[names[0]] {
			continue
		}
		ledger, err := db.Ledger(ctx, s.Repository, names[0])
		if err != nil {
			return nil, err
		}
		after := ledger.After
		if ledger.Name, seen[names[0]] = names[0], true; catalog != nil {
			after = catalog[ledger.Name].After
		}
		ledgers, names = append(ledgers, ledger), append(names, after...)
	}
	standings, err := variables.Hasher{DB: db, Access: rules}.Standings(ctx, s.Repository, ledgers)
	for _, ledger := range ledgers {
		if standings[ledger.Name] == run.StandsUnapplied {
			cautions = append(cautions, ledger.UpstreamCaution())
		}
	}
	if len(cautions) > maxUpstreamCautions {
		cautions = append(cautions[:maxUpstreamCautions], "more of the stacks before it are not applied")
	}
	return cautions, err
}

// raised says when each of the signals that a stack needs was last raised.
func (p *Steps) raised(ctx context.Context, s run.Stack) (map[string]time.Time, error) {
	times := map[string]time.Time{}
	for _, name := range s.Signals() {
		raised, err := store.GetOrZero[records.Signal](ctx, p.DB.Records, records.SignalKey(s.Repository, name))
		if err != nil {
			return nil, err
		}
		times[name] = raised.RaisedFor(p.Access, s.Repository, s.Name())
	}
	return times, nil
}
