package run

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// Leftover is a state that lies at an address which its stack no longer uses. A migration deletes
// nothing, so the next stack to use that address would find it, and destroy what the first still manages.
type Leftover struct {
	Stack string         `json:"stack"`
	Mark  plan.StateMark `json:"mark,omitzero"`
	// Pending is true while it is the only one, and has yet to be migrated.
	Pending bool `json:"pending,omitempty"`
	// Taken is true once a person has said that the next stack is to use it.
	Taken bool `json:"taken,omitempty"`
}

func (s *selector) findLeftovers() {
	s.copies = map[string][]Leftover{}
	for _, was := range slices.Sorted(maps.Keys(s.Ledgers)) {
		name := cmp.Or(s.moves[was], was)
		home := s.home(name)
		if spec, listed := s.specs[name]; listed && home.Leaves(spec) && !s.ledger(name).Emptied(home) {
			s.copies[home.Place] = append(s.copies[home.Place], Leftover{Stack: name, Mark: home.Mark, Pending: true})
		}
		for _, left := range slices.Backward(home.Left) {
			if left.Count > 0 && left.Place != home.Place {
				s.copies[left.Place] = append(s.copies[left.Place], Leftover{Stack: name, Mark: left.StateMark})
			}
		}
	}
}

// leftover returns what may lie in the backend of a stack that has not been seen to use it.
func (s *selector) leftover(entry *Stack) *Leftover {
	name, state := entry.Name(), entry.Source.Spec.State
	if !state.Located() || s.home(name).Place == state.Key {
		return nil
	}
	for _, left := range s.copies[state.Key] {
		if left.Stack != name {
			left.Taken = s.home(name).dismissed(left.key(state.Key))
			return &left
		}
	}
	return nil
}

func (l Leftover) key(place string) string { return rivalKey(place, l.Stack) }

// rival is for a stack whose plan has found a state in that place.
func (l Leftover) rival(s Stack, place string) Rival {
	rival := Rival{Keys: []string{l.key(place)}}
	if l.Pending {
		rival.Why = fmt.Sprintf("%s has the state of %s, which now uses another backend", place, l.Stack)
		rival.Does, rival.Remedy = "takes it there", "stepform state migrate "+text.ShellQuote(l.Stack)
	} else {
		rival.Why = fmt.Sprintf("%s has the copy that the state of %s left there", place, l.Stack)
		rival.Does, rival.Remedy = "replaces that with the stack's own state, or an empty one", "stepform state migrate "+text.ShellQuote(s.Name())
	}
	return rival
}

// is reports whether found is this leftover. A state that no job has seen can be any.
func (l Leftover) is(found plan.StateMark) bool {
	return !found.Empty() && (l.Pending || found.Follows(l.Mark))
}
