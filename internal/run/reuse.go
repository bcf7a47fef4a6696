package run

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/stack"
)

// Recent is how long a preview's plan may stand in for a new one. The cloud
// itself can move unseen, so it is short.
const Recent = time.Hour

// maxBecause keeps records small.
const maxBecause = 5

// explain records which changed files selected the stack.
func (s *selector) explain(entry *Stack, change stack.Change) {
	entry.Because = change.Because[:min(len(change.Because), maxBecause)]
	entry.MoreBecause = len(change.Because) - len(entry.Because)
}

// reuse gives a preview's stack its earlier plan, if its code, its values,
// its state and its upstreams are all as they were.
func (s *selector) reuse(entry *Stack) {
	spec, ledger := entry.Source.Spec, s.ledger(entry.Name())
	var lastApply Begun
	if ledger.Apply != nil {
		lastApply = *ledger.Apply
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %t %s/%d %t %q %d %q", spec.Fingerprint, s.given(spec.Name, Deploy), s.Findings.Policies, entry.Flow, entry.Destroy,
		lastApply.Ref, lastApply.Attempt, ledger.Dirty, ledger.Outputs, s.States[entry.StateID].Version+s.Homes[entry.StateID].Migrations, OutputsOf(spec.After, s.ledger)))
	entry.Against = hex.EncodeToString(sum[:16])

	old, ok := s.Previous[spec.Name]
	if !ok || entry.Status != Queued || old.Against != entry.Against || old.Values != entry.Values || old.Plan == nil || old.Policy.Blocks() ||
		s.Now.Sub(old.Plan.Made) > Recent || slices.Contains(s.Run.Origin.Replan, spec.Name) {
		return
	}
	plan := *old.Plan
	if plan.From.Run == "" {
		plan.From = old.Ref
	}
	entry.Plan, entry.Policy, entry.Notes = &plan, old.Policy, old.Notes
	entry.End(old.Status, "kept from run "+plan.From.Run+", since nothing has moved")
}
