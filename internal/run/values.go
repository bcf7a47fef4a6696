package run

// Values stands for what a stack's plan takes from outside Git. Both parts are
// keyed hashes. The zero value means that nothing is on record.
type Values struct {
	// Variables covers the values of the variables that the stack declares. It is empty when it gets none.
	Variables string `json:"variables,omitempty"`
	// Rule covers where the plan acts: the rule's env, region and accounts.
	Rule string `json:"rule,omitempty"`
}

// Matches reports whether a stack that was given g has nothing new in now.
// With nothing on record, only a stack that now gets variables has.
func (g Values) Matches(now Values) bool {
	return g.Variables == now.Variables && (g.Rule == "" || g.Rule == now.Rule)
}

// Differs reports whether g is on record, and known not to be now.
func (g Values) Differs(now Values) bool { return g != Values{} && g != now }

// SourceHashes has keyed hashes of the values that only a broker can read.
type SourceHashes struct {
	// Secrets is by a secret's name.
	Secrets map[string]string `json:"secrets,omitempty"`
	// Inherited has the TF_VAR_ that a job without roles takes from its parent,
	// by variable. Passed has those that a job with roles takes.
	Inherited map[string]string `json:"inherited,omitempty"`
	Passed    map[string]string `json:"passed,omitempty"`
}

// Empty reports whether there was nothing to see.
func (s SourceHashes) Empty() bool { return len(s.Secrets)+len(s.Inherited)+len(s.Passed) == 0 }

// given is what a deploy of the stack would get. Where that cannot be told, nothing has moved.
func (s *survey) given(name string, kind Kind) Values {
	if spec, listed := s.specs[name]; listed && s.Values != nil {
		if given, ok := s.Values(spec, kind); ok {
			return given
		}
	}
	return s.ledger(name).AttemptedValues
}

// Tried reports whether the last deploy to take the stack had that fingerprint
// and those values. Values do not count while its code is unapplied: a secret's
// rotation must not bring back what failed, was turned down or was destroyed.
func (l Ledger) Tried(fingerprint string, given Values) bool {
	return l.Attempted == fingerprint && (l.Applied != fingerprint || l.AttemptedValues.Matches(given))
}

// lacksValues reports whether a stack is applied, has nothing on record, and counts as
// applied with now. That must then be recorded, or no later change of its rule would show.
func (l Ledger) lacksValues(fingerprint string, now Values) bool {
	return l.Applied != "" && l.Applied == fingerprint && l.Values == Values{} && now != Values{} && l.Values.Matches(now)
}
