package run

import (
	"fmt"
	"slices"
)

// order fills in what each of a deploy's stacks waits for.
func (s *selector) order(names []string) {
	nearest := map[string][]string{}
	for _, name := range names {
		entry := s.picked[name]
		if old := s.Ledgers[entry.MovedFrom]; old.Apply != nil {
			s.waitForEarlier(entry, old.Apply.Ref, false)
		}
		if entry.Removed {
			continue
		}
		for _, upstream := range s.pickedUpstreams(name, nearest) {
			if s.request.Destroy {
				s.picked[upstream].waitFor(entry.Ref, true)
			} else {
				entry.waitFor(s.picked[upstream].Ref, true)
			}
		}
		if !s.request.Destroy {
			s.orderAfterEarlierRuns(entry)
		}
	}
	s.orderRemovals(names)
	if s.request.Destroy {
		s.warnOfSurvivors()
	}
}

// pickedUpstreams looks through the stacks that the run leaves out.
func (s *selector) pickedUpstreams(name string, memo map[string][]string) []string {
	if found, ok := memo[name]; ok {
		return found
	}
	memo[name] = nil
	var found []string
	for _, upstream := range s.specs[name].After {
		if s.picked[upstream] != nil {
			found = append(found, upstream)
		} else {
			found = append(found, s.pickedUpstreams(upstream, memo)...)
		}
	}
	slices.Sort(found)
	memo[name] = slices.Compact(found)
	return memo[name]
}

func (s *selector) orderAfterEarlierRuns(entry *Stack) {
	for _, upstream := range entry.Source.Spec.After {
		if s.picked[upstream] != nil {
			continue
		}
		ledger := s.ledger(upstream)
		if ledger.Apply != nil && ledger.Apply.Ref != ledger.Owner {
			s.waitForEarlier(entry, ledger.Apply.Ref, true)
		}
		if !s.waitForEarlier(entry, ledger.Owner, true) && ledger.Standing(nil) == StandsUnapplied {
			s.warnings = append(s.warnings, fmt.Sprintf("%s comes after %s, which has unapplied changes and is not in this run", entry.Name(), upstream))
		}
	}
}

func (s *selector) waitForEarlier(entry *Stack, ref Ref, needed bool) bool {
	if s.Unended[ref] {
		entry.waitFor(ref, needed)
	}
	return s.Unended[ref]
}

// orderRemovals destroys a stack only after those that used it have let go.
// These edges come from different commits, so each is checked for a cycle.
func (s *selector) orderRemovals(names []string) {
	for _, name := range names {
		user := s.picked[name]
		last := s.ledger(name).Last
		if user.Removed {
			last = &user.Source
		}
		if last == nil {
			continue
		}
		for _, upstream := range last.Spec.After {
			used := s.picked[upstream]
			if used != nil && used.Destroy && (used.Removed || user.Removed) && !s.reaches(user, used.Ref, names, map[int]bool{}) {
				used.waitFor(user.Ref, true)
			}
		}
	}
}

func (s *selector) reaches(from *Stack, to Ref, names []string, seen map[int]bool) bool {
	if from.Ref == to {
		return true
	}
	seen[from.Index] = true
	return slices.ContainsFunc(from.Waits, func(u Upstream) bool {
		return u.Run == from.Run && !seen[u.Index] && s.reaches(s.picked[names[u.Index]], to, names, seen)
	})
}

func (s *selector) warnOfSurvivors() {
	for _, spec := range s.Findings.Catalog.Stacks {
		for _, upstream := range spec.After {
			if s.picked[spec.Name] == nil && s.picked[upstream] != nil && s.ledger(spec.Name).Last != nil {
				s.warnings = append(s.warnings, fmt.Sprintf("%s depends on %s, and is not destroyed with it", spec.Name, upstream))
			}
		}
	}
}

func (s *Stack) waitFor(ref Ref, needed bool) {
	s.Waits = append(s.Waits, Upstream{Ref: ref, Needed: needed})
}
