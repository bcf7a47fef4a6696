package steps

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

// maxHandoverCautions keeps a stack's record small.
const maxHandoverCautions = 5

// pendingPeer returns a peer that is about to have a plan, if any. Such a peer
// waits for nothing in the run, so waiting for it cannot deadlock.
func pendingPeer(ctx context.Context, db *records.DB, r run.Run, s run.Stack) (*run.Ref, error) {
	read := func(ref run.Ref) (run.Stack, error) { return db.Stack(ctx, ref) }
	for _, ref := range slices.Backward(r.Peers(s)) {
		peer, err := read(ref)
		if err != nil {
			return nil, err
		} else if !run.PlansSoon(peer) {
			continue
		}
		if blocker, err := run.Blocker(peer.Waits, read); err != nil || blocker == nil {
			return &ref, err
		}
	}
	return nil, nil
}

// handoverCautions compares a plan with those of its peers.
func handoverCautions(ctx context.Context, db *records.DB, r run.Run, s run.Stack) (cautions []string, _ error) {
	read := func(s run.Stack) (plan.Handover, error) {
		document, err := db.PlanJSON(ctx, s)
		if err != nil {
			return plan.Handover{}, err
		}
		return plan.ReadHandover(document)
	}
	ours, counts := sync.OnceValues(func() (plan.Handover, error) { return read(s) }), s.Plan.Facts.Counts
	for _, ref := range r.Peers(s) {
		peer, err := db.Stack(ctx, ref)
		switch {
		case err != nil:
		case peer.Plan == nil && counts.Destroy > 0:
			var ledger run.Ledger
			ledger, err = db.Ledger(ctx, peer.Repository, peer.Name())
			cautions = append(cautions, run.UnplannedCaution(peer, ledger))
		case peer.Plan != nil && counts.Destroy*peer.Plan.Facts.Counts.Import+counts.Import*peer.Plan.Facts.Counts.Destroy > 0:
			own, ownErr := ours()
			theirs, theirErr := read(peer)
			cautions, err = append(cautions, run.HandoverCautions(own, peer.Name(), theirs)...), cmp.Or(ownErr, theirErr)
		}
		if err != nil {
			return nil, err
		}
	}
	return text.First(lo.Compact(cautions), maxHandoverCautions), nil
}

// openAwaitedGate opens the gate of a plan that was waiting for its peers, if it still is and they are ready.
func (p *Steps) openAwaitedGate(ctx context.Context, ref run.Ref) (run.Stack, error) {
	return p.ChangeStack(ctx, ref, func(tx records.Tx, s *run.Stack) error {
		if !s.AwaitsPeers() {
			return nil
		}
		facts, factsErr := Standing(ctx, p.DB, tx.Reader, *s)
		head, err := p.states().HeadOf(ctx, *s)
		if stop, _ := facts.Stop(*s); factsErr != nil || err != nil || stop != "" {
			return cmp.Or(factsErr, err)
		}
		s.Detail = ""
		return p.openGate(ctx, s, run.GateFacts{Facts: facts, Lock: head.Holder()})
	})
}
