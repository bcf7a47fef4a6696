package run

import (
	"fmt"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/stack"
)

// Standing says how a stack's code and its state relate.
type Standing string

// The standings.
const (
	StandsApplied    Standing = "applied"
	StandsUnapplied  Standing = "unapplied"
	StandsUnverified Standing = "unverified"
	StandsRemoved    Standing = "removed"
)

// Clean reports whether the stack's code is applied, or is taken to be.
func (s Standing) Clean() bool { return s == StandsApplied || s == StandsUnverified }

// Catalog has each stack at a repository's head. It is nil
// until a deploy has recorded one, and what was last attempted then stands in.
type Catalog map[string]Listing

// Listing is a stack's fingerprint, its upstreams and the signals that it waits for.
type Listing struct {
	Fingerprint string   `json:"fingerprint"`
	After       []string `json:"after,omitempty"`
	Signals     []string `json:"signals,omitempty"`
	// Reads names the stacks whose kept state it reads.
	Reads []string `json:"reads,omitempty"`
}

// CatalogOf lists what a checkout found.
func CatalogOf(found stack.Catalog) Catalog {
	catalog := Catalog{}
	for _, spec := range found.Stacks {
		catalog[spec.Name] = Listing{spec.Fingerprint, spec.After, flow.Signals(spec.WaitFor), spec.ReadStacks()}
	}
	return catalog
}

// Standing is empty for a stack that is no longer the pipeline's concern.
func (l Ledger) Standing(catalog Catalog) Standing {
	fingerprint := catalog[l.Name].Fingerprint
	if catalog == nil && l.Attempted != Gone {
		fingerprint = l.Attempted
	}
	switch {
	case fingerprint == "" && (l.Attempted == "" || l.Last == nil):
		return ""
	case fingerprint == "":
		return StandsRemoved
	case l.Applied != fingerprint || !l.Values.Matches(l.AttemptedValues):
		return StandsUnapplied
	case l.Unverified:
		return StandsUnverified
	}
	return StandsApplied
}

// Standings also counts as unapplied a stack whose upstreams' outputs have moved since its last plan.
func Standings(catalog Catalog, ledgers []Ledger) map[string]Standing {
	byName, standings := map[string]Ledger{}, map[string]Standing{}
	for _, l := range ledgers {
		byName[l.Name] = l
	}
	for _, l := range ledgers {
		standings[l.Name] = l.Standing(catalog)
		if standings[l.Name].Clean() && l.Trails(l.After, func(name string) Ledger { return byName[name] }) {
			standings[l.Name] = StandsUnapplied
		}
	}
	return standings
}

// UpstreamCaution tells a dependant's approver why the stack is not applied.
func (l Ledger) UpstreamCaution() string {
	switch {
	case l.FailedScripts.Pending():
		return fmt.Sprintf("it comes after %s, whose scripts have yet to pass after its apply in run %s", l.Name, l.FailedScripts.Run)
	case l.Stopped != nil:
		return fmt.Sprintf("it comes after %s, which ended as %s in run %s and is not applied", l.Name, l.Stopped.Status, l.Stopped.Run)
	}
	return fmt.Sprintf("it comes after %s, which has unapplied changes", l.Name)
}
