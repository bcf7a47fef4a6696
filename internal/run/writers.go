package run

import (
	"slices"

	"github.com/samber/lo"
)

// A writer is an address that a commit gives for its author, committer or co-author,
// or the account that a forge ties to one. Anyone can write any address, so a writer
// is only ever kept from approving, and is never shown or trusted as an author.

// writersOf lists the writers of all that a deploy of the stack would bring: its
// new commits, what earlier deploys left unapplied, and the same of its upstreams.
func (s *selector) writersOf(entry *Stack) []string {
	name, ledger := entry.Name(), s.ledger(entry.Name())
	if known, done := s.writers[name]; done {
		return known
	}
	s.writers[name] = nil // This ends a cycle.
	var all []string
	if ledger.Attempted != entry.Target() {
		own, told := s.Findings.Writers.Stacks[name]
		all = lo.Without(lo.Ternary(told, own, s.Findings.Writers.All), s.mergers()...)
		// A squash leaves out the commits of its pull request.
		for _, change := range s.Landed {
			if change.Stacks == nil || slices.Contains(change.Stacks, name) {
				all = append(all, change.Writers...)
			}
		}
	}
	if s.pending(ledger) {
		all = append(all, ledger.Writers...)
	}
	if ledger.Attempted == "" {
		all = append(all, s.orphanedWriters()...)
	}
	for _, upstream := range entry.Source.Spec.After {
		if picked := s.picked[upstream]; picked != nil {
			all = append(all, s.writersOf(picked)...)
		}
		if ledger.Trails([]string{upstream}, s.ledger) && ledger.Upstream[upstream] != s.ledger(upstream).Outputs {
			all = append(all, s.ledger(upstream).Writers...)
		}
	}
	if all = lo.Uniq(all); s.Trim != nil {
		all = s.Trim(all)
	}
	s.writers[name] = all
	return all
}

// orphanedWriters lists those of the unapplied changes whose stacks have just gone. A new
// stack may be one of them renamed, and one that was never applied has no state to show that.
func (s *selector) orphanedWriters() (all []string) {
	for name, ledger := range s.Ledgers {
		_, listed := s.specs[name]
		if _, moved := s.moves[name]; !listed && !moved && ledger.Attempted != "" && ledger.Attempted != Gone && s.pending(ledger) {
			all = append(all, ledger.Writers...)
		}
	}
	slices.Sort(all)
	return all
}

// mergers wrote nothing, unless a pull request's own commits say so. After a direct push they may have.
func (s *selector) mergers() []string {
	if slices.ContainsFunc(s.Landed, func(c Change) bool { return c.Number == "" }) {
		return nil
	}
	return lo.FlatMap(s.Landed, func(c Change, _ int) []string { return c.Mergers })
}

// pending reports whether an earlier deploy has left a change of the stack unapplied.
func (s *selector) pending(ledger Ledger) bool {
	return !ledger.Current(ledger.Attempted, ledger.AttemptedValues, OutputsOf(ledger.After, s.ledger)) || s.Unended[ledger.Owner]
}
