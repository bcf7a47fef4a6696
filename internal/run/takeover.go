package run

import (
	"fmt"
	"maps"
	"slices"

	"github.com/stepform/stepform/internal/stack"
)

// Takeover is a deploy's change to one ledger.
type Takeover struct {
	Name      string   `json:"name"`
	Attempted string   `json:"wanted,omitempty"`
	Values    Values   `json:"given,omitzero"`
	Owner     Ref      `json:"owner,omitzero"`
	After     []string `json:"after,omitempty"`
	Held      string   `json:"held,omitempty"`
	Changes   []Change `json:"changes,omitempty"`
	Writers   []string `json:"writers,omitempty"`
	// Refused is true when the selection itself has failed or blocked the owner.
	Refused bool `json:"refused,omitempty"`
	// Previous is the owner that this one supersedes.
	Previous Ref `json:"previous,omitzero"`
	// Canceled is the deploy that was to bring this change, and was canceled before it knew that.
	Canceled string `json:"canceled,omitempty"`
	// Baseline is code that is taken as applied, unseen.
	Baseline *Source `json:"baseline,omitempty"`
	// Inherit is the ledger that the stack had before it moved.
	Inherit *Ledger `json:"inherit,omitempty"`
	// Vacate is true for a stack that has moved away.
	Vacate bool `json:"vacate,omitempty"`
	// Unused is true for a stack that has gone, and had never begun an apply when it was read.
	Unused bool `json:"unused,omitempty"`
	// ValuesOnly does nothing but put Values on record, for a stack that was applied before that was kept.
	ValuesOnly bool `json:"given_only,omitempty"`
}

// Apply changes the ledger, unless this deploy or a later one already has.
func (t Takeover) Apply(l *Ledger, order int64) bool {
	if l.Order >= order {
		return false
	}
	adopts := l.lacksValues(t.Attempted, t.Values)
	if adopts {
		l.Values, l.AttemptedValues = t.Values, t.Values
	}
	if t.ValuesOnly {
		return adopts
	}
	l.Returned = l.Returned || l.Attempted == Gone && t.Attempted != Gone && l.Last != nil
	l.Name, l.Order, l.Attempted, l.Owner, l.After, l.Held = t.Name, order, t.Attempted, t.Owner, t.After, t.Held
	l.Changes, l.Writers, l.AttemptedValues, l.Refused = t.Changes, t.Writers, t.Values, t.Refused
	if t.Canceled != "" {
		l.Stopped = &Stop{Run: t.Canceled, Status: Canceled, Fingerprint: t.Attempted}
	}
	switch old := t.Inherit; {
	case t.Baseline != nil:
		l.Applied, l.Values, l.Unverified, l.Last = t.Attempted, t.Values, true, t.Baseline
	case old != nil:
		l.Inherit(*old)
	case t.Vacate:
		l.Vacate(order)
	case t.Unused && l.Last != nil:
		// Its first apply has begun since, so there is something to destroy after all.
		l.Attempted = Gone
	}
	return true
}

func (s *selector) takeovers(names []string) []Takeover {
	var all []Takeover
	add := func(t Takeover) {
		if owner := s.Ledgers[t.Name].Owner; s.Unended[owner] {
			t.Previous = owner
		}
		all = append(all, t)
	}
	for _, name := range names {
		entry := s.picked[name]
		spec := entry.Source.Spec
		t := Takeover{Name: name, Attempted: entry.Target(), Values: entry.Values, Owner: entry.Ref, After: spec.After, Held: spec.Held, Changes: entry.Changes, Writers: entry.Writers}
		t.Refused = entry.Status.Refused()
		if !s.ledger(name).Tried(entry.Target(), entry.Values) {
			t.Canceled = s.Repository.Canceled
		}
		if old, moved := s.Ledgers[entry.MovedFrom]; moved {
			t.Inherit = &old
		}
		add(t)
	}
	for _, spec := range s.Findings.Catalog.Stacks {
		if s.picked[spec.Name] == nil && s.baselines(spec.Name) {
			source := &Source{Spec: spec, Commit: s.Findings.Catalog.Commit, Clone: s.Clone}
			add(Takeover{Name: spec.Name, Attempted: spec.Fingerprint, Values: s.given(spec.Name, Deploy), After: spec.After, Held: spec.Held, Baseline: source})
		} else if given := s.given(spec.Name, Deploy); s.picked[spec.Name] == nil && s.Ledgers[spec.Name].lacksValues(spec.Fingerprint, given) {
			all = append(all, Takeover{Name: spec.Name, Attempted: spec.Fingerprint, Values: given, ValuesOnly: true})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Ledgers)) {
		if _, listed := s.specs[name]; listed || s.picked[name] != nil {
			continue
		}
		to, moved := s.moves[name]
		ledger := s.Ledgers[name]
		switch {
		case moved && (s.picked[to] != nil || s.heirs[to] != name):
			add(Takeover{Name: name, Vacate: true})
		case ledger.Attempted != "" && s.lastSource(name) == nil && s.covers(name):
			// It was never applied, or is excluded now: only its waiting plan must go.
			add(Takeover{Name: name, Unused: ledger.Last == nil})
			if ledger.Last != nil {
				_, why := s.Findings.Catalog.Find(name)
				s.warnings = append(s.warnings, fmt.Sprintf("%s no longer runs, and its resources stay as they are: %v", name, why))
			}
		}
	}
	return all
}

// covers reports whether the selection speaks for a stack that is not listed.
func (s *selector) covers(name string) bool {
	for _, change := range s.Findings.Changes {
		if change.Name == name {
			return true
		}
	}
	return s.whole()
}

// attemptsAll reports whether the takeovers leave every ledger at the commit's fingerprint.
func (s *selector) attemptsAll(takeovers []Takeover) bool {
	attempted := map[string]string{}
	for name, ledger := range s.Ledgers {
		attempted[name] = ledger.Attempted
	}
	for _, t := range takeovers {
		if !t.ValuesOnly {
			attempted[t.Name] = t.Attempted
		}
	}
	maps.DeleteFunc(attempted, func(_, fingerprint string) bool { return fingerprint == "" || fingerprint == Gone })
	return maps.EqualFunc(attempted, s.specs, func(fingerprint string, spec stack.Stack) bool { return fingerprint == spec.Fingerprint })
}
