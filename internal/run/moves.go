package run

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/stack"
)

// findMoves pairs removed stacks with the listed ones that have their state.
// Mistaking a move for a removal would offer to destroy what is in use.
func (s *survey) findMoves() {
	s.moves, s.heirs, s.forked = map[string]string{}, map[string]string{}, map[string]bool{}
	names := slices.Collect(maps.Keys(s.Ledgers))
	for _, spec := range s.Findings.Former {
		names = append(names, spec.Name)
	}
	slices.Sort(names)

	byState := map[string][]string{}
	for _, spec := range s.Findings.Catalog.Stacks {
		if identity := s.identity(spec); identity != "" {
			byState[identity] = append(byState[identity], spec.Name)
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
		related := byState[s.identity(source.Spec)]
		if to, ok := lo.Find(related, func(to string) bool { return !source.Spec.State.Kept || s.sameObjects(name, to) }); ok {
			s.move(name, to)
			taken[to] = true
		} else if len(related) > 0 {
			maps.Copy(s.forked, lo.SliceToMap(related, func(name string) (string, bool) { return name, true }))
		} else {
			vanished = append(vanished, source.Spec)
		}
	}
	s.added = slices.DeleteFunc(s.added, func(spec stack.Stack) bool { return taken[spec.Name] })
	for from, to := range s.Findings.Catalog.Moves(vanished, s.added) {
		if !s.Ledgers[from].MovedByHand && (!s.specs[to].State.Kept || s.getsValuesOf(to, from)) {
			s.move(from, to)
			taken[to] = true
		}
	}
	s.added = slices.DeleteFunc(s.added, func(spec stack.Stack) bool { return taken[spec.Name] })
}

// sameObjects reports whether a kept state holds just what the one that it was copied from does. After a split it does not.
func (s *survey) sameObjects(original, copied string) bool {
	if a, b := s.home(original).Mark.Objects, s.home(copied).Mark.Objects; a != "" && b != "" {
		return a == b
	}
	// Format 1 has no marks, nor has an encrypted state.
	state := s.States[s.stateID(copied)]
	return state.Version == 1 && state.StateHeader == s.States[s.stateID(original)].StateHeader
}

// getsValuesOf reports whether a stack's rule gives it what the other was applied with.
func (s *survey) getsValuesOf(name, other string) bool {
	if s.ValuesAs == nil {
		return true
	}
	return s.Ledgers[other].Values.Matches(s.ValuesAs(s.specs[name], other))
}

// identity is equal for two stacks that manage the same resources.
func (s *survey) identity(spec stack.Stack) string {
	if !spec.State.Kept {
		return spec.State.Key
	}
	if lineage := s.States[s.Ledgers[spec.Name].StateID(spec.Name)].Lineage; lineage != "" {
		return "lineage " + lineage
	}
	return ""
}

// fresh reports whether a listed stack has no history of its own.
func (s *survey) fresh(spec stack.Stack) bool {
	return s.Ledgers[spec.Name].Last == nil && !s.holdsState(spec.Name)
}

func (s *survey) move(from, to string) {
	s.moves[from] = to
	if s.fresh(s.specs[to]) && s.Ledgers[from].Last != nil {
		s.heirs[to] = from
	}
}

// Inherit gives the ledger the state that another had, and what is known of it.
func (l *Ledger) Inherit(old Ledger) {
	l.Applied, l.KeptAs, l.Last, l.Dirty, l.Outputs = "", old.StateID(old.Name), old.Last, old.Dirty, old.Outputs
	l.Exports, l.FailedScripts, l.Stopped = old.Exports, old.FailedScripts, cmp.Or(l.Stopped, old.Stopped)
	l.Unverified, l.Bindings, l.Engine, l.Destroyed, l.OwnBackend = old.Unverified, "", old.Engine, old.Destroyed, old.OwnBackend
	l.MovedFrom, l.MovedByHand, l.SecretPaths = old.Name, false, old.SecretPaths
	if old.Last != nil {
		// The code stays where it was, and now stands for this stack.
		l.Last = new(*old.Last)
		l.Last.Spec.Name = l.Name
	}
}

// Vacate forgets a state that has moved away, so that a later stack of the same name starts empty.
func (l *Ledger) Vacate(order int64) {
	l.Applied, l.KeptAs, l.Last, l.Dirty, l.Outputs = "", fmt.Sprintf("%s#%d", l.Name, order), nil, false, ""
	l.Exports, l.FailedScripts, l.Stopped = nil, nil, nil
	l.Unverified, l.Bindings, l.MovedFrom, l.MovedByHand, l.Returned = false, "", "", false, false
}
