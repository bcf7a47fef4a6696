package run

import (
	"fmt"
	"maps"
	"slices"

	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// former returns the code of a stack that the commit no longer has: what was
// last applied, or else what the base had.
func (s *selector) former(name string) *Source {
	if _, listed := s.specs[name]; listed {
		return nil
	}
	source := s.Ledgers[name].Last
	if i := slices.IndexFunc(s.Findings.Former, func(spec stack.Stack) bool { return spec.Name == name }); source == nil && i >= 0 && s.Findings.Former[i].Held == "" {
		source = &Source{Spec: s.Findings.Former[i], Commit: s.Findings.FormerCommit, Clone: s.FormerClone}
	}
	// The baseline of a held stack never ran, so it has nothing to destroy.
	if source == nil || source.Spec.Held != "" || !s.Findings.Catalog.Gone(name, source.Spec.Dir) {
		return nil
	}
	return source
}

// lastSource returns the code to destroy a removed stack with, or nil when
// there is nothing to destroy or the stack has only moved.
func (s *selector) lastSource(name string) *Source {
	if _, moved := s.moves[name]; moved {
		return nil
	}
	source := s.former(name)
	if source != nil && s.Findings.Catalog.Parked(source.Spec) != "" {
		return nil
	}
	return source
}

// findMoves pairs removed stacks with the listed ones that have their state.
// Mistaking a move for a removal would offer to destroy what is in use.
func (s *selector) findMoves() {
	s.moves, s.heirs = map[string]string{}, map[string]string{}
	names := slices.Collect(maps.Keys(s.Ledgers))
	for _, spec := range s.Findings.Former {
		names = append(names, spec.Name)
	}
	slices.Sort(names)

	byState := map[string]string{}
	for _, spec := range s.Findings.Catalog.Stacks {
		if identity := s.identity(spec); identity != "" {
			byState[identity] = spec.Name
		}
		if s.fresh(spec) {
			s.added = append(s.added, spec)
		}
	}
	var vanished []stack.Stack
	taken := map[string]bool{}
	for _, name := range slices.Compact(names) {
		source := s.former(name)
		if source == nil {
			continue
		}
		if to, ok := byState[s.identity(source.Spec)]; ok {
			s.move(name, to)
			taken[to] = true
		} else {
			vanished = append(vanished, source.Spec)
		}
	}
	s.added = slices.DeleteFunc(s.added, func(spec stack.Stack) bool { return taken[spec.Name] })
	for from, to := range s.Findings.Catalog.Moves(vanished, s.added) {
		s.move(from, to)
		taken[to] = true
	}
	s.added = slices.DeleteFunc(s.added, func(spec stack.Stack) bool { return taken[spec.Name] })
}

// identity is equal for two stacks that manage the same resources.
func (s *selector) identity(spec stack.Stack) string {
	if !spec.State.Kept {
		return spec.State.Key
	}
	if lineage := s.Lineages[s.Ledgers[spec.Name].StateID(spec.Name)]; lineage != "" {
		return "lineage " + lineage
	}
	return ""
}

// fresh reports whether a listed stack has no history of its own.
func (s *selector) fresh(spec stack.Stack) bool {
	return s.Ledgers[spec.Name].Last == nil && (!spec.State.Kept || s.identity(spec) == "")
}

func (s *selector) move(from, to string) {
	s.moves[from] = to
	if s.fresh(s.specs[to]) && s.Ledgers[from].Last != nil {
		s.heirs[to] = from
	}
}

// warnOfMissedMoves covers a kept state whose directory moved and was edited
// in one commit, which looks like one removal and one new stack.
func (s *selector) warnOfMissedMoves(names []string) {
	var removed, added string
	for _, name := range names {
		entry := s.picked[name]
		if spec := entry.Source.Spec; spec.State.Kept && entry.Removed {
			removed = name
		} else if spec.State.Kept && s.fresh(spec) && entry.MovedFrom == "" {
			added = name
		}
	}
	if removed != "" && added != "" {
		s.warnings = append(s.warnings, fmt.Sprintf(
			"if %s has moved to %s, reject both plans, run `stepform state pull %s | stepform state push %s -`, and run again",
			removed, added, text.ShellQuote(removed), text.ShellQuote(added)))
	}
}
