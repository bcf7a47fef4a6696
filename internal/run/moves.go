package run

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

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
		if !s.specs[to].State.Kept || s.getsValuesOf(to, from) {
			s.move(from, to)
			taken[to] = true
		}
	}
	s.added = slices.DeleteFunc(s.added, func(spec stack.Stack) bool { return taken[spec.Name] })
	s.findDoubts()
}

// getsValuesOf reports whether a stack's rule gives it what the other was applied with.
func (s *selector) getsValuesOf(name, other string) bool {
	if s.ValuesAs == nil {
		return true
	}
	return s.Ledgers[other].Values.Matches(s.ValuesAs(s.specs[name], other))
}

// identity is equal for two stacks that manage the same resources.
func (s *selector) identity(spec stack.Stack) string {
	if !spec.State.Kept {
		return spec.State.Key
	}
	if lineage := s.States[s.Ledgers[spec.Name].StateID(spec.Name)].Lineage; lineage != "" {
		return "lineage " + lineage
	}
	return ""
}

// fresh reports whether a listed stack has no history of its own.
func (s *selector) fresh(spec stack.Stack) bool {
	return s.Ledgers[spec.Name].Last == nil && !s.holdsState(spec.Name)
}

func (s *selector) move(from, to string) {
	s.moves[from] = to
	if s.fresh(s.specs[to]) && s.Ledgers[from].Last != nil {
		s.heirs[to] = from
	}
}

// doubt is a move that may have happened.
type doubt struct {
	from, to string
	// shared counts the blocks that the two have in common.
	shared int
	key    string
}

// findDoubts pairs each state that has no sure heir with the stacks that it may have gone to.
func (s *selector) findDoubts() {
	s.doubts = map[string][]doubt{}
	// changed has, by their shape, the stacks with a history that this commit gives other files.
	changed := map[string][]stack.Stack{}
	for _, spec := range s.Findings.Catalog.Stacks {
		if last := s.Ledgers[spec.Name].Last; !s.fresh(spec) && (last == nil || last.Spec.Shape != spec.Shape) {
			changed[spec.Shape] = append(changed[spec.Shape], spec)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Ledgers)) {
		old, live := s.liveSpec(name)
		if _, moved := s.moves[name]; moved || !live {
			continue
		}
		for _, spec := range slices.Concat(s.added, changed[old.Shape]) {
			d := doubt{from: name, to: spec.Name, shared: stack.Shared(spec, old), key: rivalKey(s.stateID(name), spec.Name)}
			if spec.Name != name && s.mayHaveMoved(old, spec) && !s.home(name).dismissed(d.key) && !s.home(spec.Name).dismissed(d.key) {
				s.doubts[name], s.doubts[spec.Name] = append(s.doubts[name], d), append(s.doubts[spec.Name], d)
			}
		}
	}
}

// liveSpec returns the code that last used a name's state, if it has one. One that was only pushed has no code.
func (s *selector) liveSpec(name string) (stack.Stack, bool) {
	last := s.Ledgers[name].Last
	if last == nil {
		return stack.Stack{Name: name, State: stack.State{Kept: true}}, s.holdsState(name)
	}
	return last.Spec, last.Spec.Held == "" && (s.home(name).Place != PlaceKept && s.home(name).Place != "" || s.holdsState(name))
}

func (s *selector) mayHaveMoved(old, spec stack.Stack) bool {
	now, listed := s.specs[old.Name]
	switch {
	case listed && (now.Shape == old.Shape || old.Shape == ""):
		return false
	case old.State.Located() && spec.State.Key == old.State.Key:
		return listed && now.State.Key != old.State.Key
	case !s.fresh(spec):
		// Environments that are alike take each other's files as a change is promoted, but not each other's variables.
		last := s.Ledgers[spec.Name].Last
		return !old.State.Located() && stack.Same(spec, old) && s.getsValuesOf(spec.Name, old.Name) && (last == nil || !stack.Resembles(spec, last.Spec))
	case old.State.Kept && s.Findings.Catalog.Gone(old.Name, old.Dir):
		// Any edit can come with a move, and nothing else says where kept state belongs.
		return true
	}
	// A stack that imports says itself how it comes by what exists.
	return old.Shape != "" && spec.Shape == old.Shape || !spec.Imports && stack.Resembles(spec, old) && stack.Shared(spec, old) > stack.Shared(now, old)
}

// moveRival words the likeliest of a stack's doubts.
func (s *selector) moveRival(name string) Rival {
	doubts := s.doubts[name]
	if len(doubts) == 0 {
		return Rival{}
	}
	likeliest := func(doubts []doubt) doubt {
		return slices.MaxFunc(doubts, func(a, b doubt) int { return cmp.Compare(a.shared, b.shared) })
	}
	d := likeliest(doubts)
	rival := Rival{Moved: true, Why: fmt.Sprintf("%s may have moved to %s", d.from, d.to)}
	if len(doubts) > 1 {
		rival.Why += fmt.Sprintf(", which is the likeliest of %d moves that involve %s", len(doubts), name)
	}
	for _, d := range doubts {
		rival.Keys = append(rival.Keys, d.key)
	}
	// A name must be free before a state can move to it. In a swap none is.
	for seen := map[string]bool{d.from: true}; ; {
		onward := slices.DeleteFunc(slices.Clone(s.doubts[d.to]), func(next doubt) bool { return next.from != d.to })
		if seen[d.to] {
			d.to = d.from + ".moving"
		}
		if len(onward) == 0 || seen[onward[0].from] {
			break
		}
		seen[d.to], d = true, likeliest(onward)
	}
	rival.Remedy = fmt.Sprintf("stepform state move %s %s", text.ShellQuote(d.from), text.ShellQuote(d.to))
	return rival
}

// Inherit gives the ledger the state that another had, and what is known of it.
func (l *Ledger) Inherit(old Ledger) {
	l.Applied, l.KeptAs, l.Last, l.Dirty, l.Outputs = "", old.StateID(old.Name), old.Last, old.Dirty, old.Outputs
	l.Exports, l.FailedScripts, l.Stopped = old.Exports, old.FailedScripts, cmp.Or(l.Stopped, old.Stopped)
	l.Unverified, l.Bindings, l.Engine, l.Destroyed, l.OwnBackend = old.Unverified, "", old.Engine, old.Destroyed, old.OwnBackend
}

// Vacate forgets a state that has moved away, so that a later stack of the same name starts empty.
func (l *Ledger) Vacate(order int64) {
	l.Applied, l.KeptAs, l.Last, l.Dirty, l.Outputs = "", fmt.Sprintf("%s#%d", l.Name, order), nil, false, ""
	l.Exports, l.FailedScripts, l.Stopped = nil, nil, nil
	l.Unverified, l.Bindings, l.MovedFrom = false, "", ""
}
