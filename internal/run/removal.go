package run

import (
	"slices"

	"github.com/stepform/stepform/internal/stack"
)

// former returns the code of a stack that the commit no longer has: what was
// last applied, or else what the base had.
func (s *survey) former(name string) *Source {
	if _, listed := s.specs[name]; listed {
		return nil
	}
	source := s.Ledgers[name].Last
	// The base's code still names the backend that a state has moved away from.
	moved := s.Ledgers[name].KeptAs != ""
	if i := slices.IndexFunc(s.Findings.Former, func(spec stack.Stack) bool { return spec.Name == name }); source == nil && i >= 0 && s.Findings.Former[i].Held == "" && !moved {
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
func (s *survey) lastSource(name string) *Source {
	if _, moved := s.moves[name]; moved {
		return nil
	}
	source := s.former(name)
	if source != nil && s.Findings.Catalog.Parked(source.Spec) != "" {
		return nil
	}
	return source
}
