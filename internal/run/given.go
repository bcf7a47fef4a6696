package run

// Given stands for what a stack's plan takes from outside Git. Both parts are
// keyed hashes. The zero value means that nothing is on record.
type Given struct {
	// Variables covers the values of the variables that the stack declares. It is empty when it gets none.
	Variables string `json:"variables,omitempty"`
	// Rule covers where the plan acts: the rule's env, region and accounts.
	Rule string `json:"rule,omitempty"`
}

// Matches reports whether a stack that was given g has nothing new in now.
// With nothing on record, only a stack that now gets variables has.
func (g Given) Matches(now Given) bool {
	return g.Variables == now.Variables && (g.Rule == "" || g.Rule == now.Rule)
}

// Differs reports whether g is on record, and known not to be now.
func (g Given) Differs(now Given) bool { return g != Given{} && g != now }

// Sight has keyed hashes of the values that only a broker can read.
type Sight struct {
	// Secrets is by a secret's name.
	Secrets map[string]string `json:"secrets,omitempty"`
	// Inherited has the TF_VAR_ that a job without roles takes from its parent,
	// by variable. Passed has those that a job with roles takes.
	Inherited map[string]string `json:"inherited,omitempty"`
	Passed    map[string]string `json:"passed,omitempty"`
}

// Empty reports whether there was nothing to see.
func (s Sight) Empty() bool { return len(s.Secrets)+len(s.Inherited)+len(s.Passed) == 0 }

// given is what a deploy of the stack would get. Where that cannot be told, nothing has moved.
func (s *selector) given(name string, kind Kind) Given {
	if spec, listed := s.specs[name]; listed && s.Given != nil {
		if given, ok := s.Given(spec, kind); ok {
			return given
		}
	}
	return s.ledger(name).AttemptedGiven
}

// Tried reports whether the last deploy to take the stack had that fingerprint
// and those values. Values do not count while its code is unapplied: a secret's
// rotation must not bring back what failed, was turned down or was destroyed.
func (l Ledger) Tried(fingerprint string, given Given) bool {
	return l.Attempted == fingerprint && (l.Applied != fingerprint || l.AttemptedGiven.Matches(given))
}

// lacksGiven reports whether a stack is applied, has nothing on record, and counts as
// applied with now. That must then be recorded, or no later change of its rule would show.
func (l Ledger) lacksGiven(fingerprint string, now Given) bool {
	return l.Applied != "" && l.Applied == fingerprint && l.Given == Given{} && now != Given{} && l.Given.Matches(now)
}
