package run

// addUncommitted takes the stacks that look applied, but for which the working
// copy has a file that Git lacks: "nothing to do" would not be true of them.
// They are blocked, so their dependants need no plan.
func (s *selector) addUncommitted() {
	if s.request.Select != Unapplied {
		return
	}
	for name := range s.Findings.Uncommitted {
		if spec, listed := s.specs[name]; listed && s.picked[name] == nil && (s.Only == nil || s.Only(name)) && (s.May == nil || s.May(name)) {
			s.add(spec, false)
		}
	}
}
