package run

import (
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// Moving a resource between stacks with an import block, and no removed block in
// the stack that had it, destroys it. Neither plan shows that by itself.

// Importers lists the stacks that have import blocks, by index.
func (s Selection) Importers() (indexes []int) {
	for _, entry := range s.Stacks {
		if entry.Kind == Deploy && entry.Source.Spec.Imports && !entry.Destroy && len(s.Stacks) > 1 {
			indexes = append(indexes, entry.Index)
		}
	}
	return indexes
}

// Peers lists the other stacks of the run whose plans could undo that one's, or be undone by it.
func (r Run) Peers(s Stack) (peers []Ref) {
	switch counts := s.Plan.Facts.Counts; {
	case counts.Import > 0 && len(r.Importers) > 0:
		for i := range r.Stacks {
			peers = append(peers, Ref{Run: r.ID, Index: i})
		}
	case counts.Destroy > 0:
		for _, i := range r.Importers {
			peers = append(peers, Ref{Run: r.ID, Index: i})
		}
	}
	for _, c := range s.Suspicions {
		peers = append(peers, c.Witness)
	}
	return slices.DeleteFunc(peers, func(ref Ref) bool { return ref == s.Ref })
}

// AwaitPeers holds a new plan back from its gate until its peers have theirs.
func (s *Stack) AwaitPeers() {
	s.Status, s.Detail = Queued, "its plan waits to be compared with the other plans of the run"
}

// AwaitsPeers reports whether the stack has a plan and no gate yet.
func (s Stack) AwaitsPeers() bool { return s.Status == Queued && s.Plan != nil && s.Gate == nil }

// PlansSoon reports whether a stack whose upstreams are out of the way will have a plan without anyone's help.
func PlansSoon(s Stack) bool {
	return !s.Status.Ended() && s.Plan == nil && s.Wait == nil && len(s.Signals()) == 0
}

// HandoverCautions tells a stack's approver what a peer's plan does to the same objects.
func HandoverCautions(own plan.Handover, peer string, theirs plan.Handover) (cautions []string) {
	both := func(ours, theirs map[string]string, format string) {
		var addresses []string
		for id, address := range ours {
			if theirs[id] != "" {
				addresses = append(addresses, address)
			}
		}
		if slices.Sort(addresses); len(addresses) > 0 {
			cautions = append(cautions, fmt.Sprintf(format, text.Cut(text.List(slices.Compact(addresses), 3), 500), peer))
		}
	}
	both(own.Destroys, theirs.Imports, "the plan destroys %s, whose id %s imports in this run: to hand it over instead, use a removed block with destroy = false")
	both(own.Imports, theirs.Destroys, "the plan imports %s, whose id %s destroys in this run")
	return cautions
}

// UnplannedCaution is for the approver of a plan that destroys, about a peer that cannot be planned first.
func UnplannedCaution(s Stack, ledger Ledger) string {
	if !s.Source.Spec.Imports || s.Destroy || ledger.Applied == s.Source.Spec.Fingerprint {
		return ""
	}
	return fmt.Sprintf("the plan destroys resources, and %s, which has no plan yet, has import blocks that may name their ids", s.Name())
}
