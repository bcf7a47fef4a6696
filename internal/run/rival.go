package run

import (
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// Rival is another state that may be a stack's. It blocks the stack until a
// person takes it with Remedy, or dismisses its Keys. The zero value is none.
type Rival struct {
	Keys        []string
	Why, Remedy string
	// Forced is true when Remedy must be told to replace the state that the stack has.
	Forced bool
	// Unreachable is true when Stepform cannot get at the other state.
	Unreachable bool
	// Moved is true when the other state is another stack's.
	Moved bool
}

// Block ends a stack that has a rival, with the command that most likely resolves it first.
// A pull request is not held up, since no command could help before it is merged.
func (rival Rival) Block(s *Stack, r Run) {
	dismiss := fmt.Sprintf("`stepform state dismiss %s --run %s`", text.ShellQuote(s.Name()), r.ID)
	advice := fmt.Sprintf("`%s` gives the stack that state. If it is not this stack's, %s says so", rival.Remedy, dismiss)
	switch {
	case rival.Moved:
		advice = fmt.Sprintf("If it has, `%s` takes the state along. If they are unrelated, %s says so", rival.Remedy, dismiss)
	case rival.Unreachable:
		advice = fmt.Sprintf("Put the earlier state back, or go on with this one by %s", dismiss)
	case rival.Forced:
		advice = fmt.Sprintf("%s goes on with the state that the stack has now. `%s --force` replaces that with the other", dismiss, rival.Remedy)
	}
	s.Plan, s.Rivals = nil, text.First(rival.Keys, maxDismissed/2)
	if r.Origin.Pull != nil {
		s.End(Skipped, rival.Why+".\nOnce this is merged, the stack is blocked until someone says which state is meant. "+advice)
		return
	}
	s.End(Blocked, rival.Why+".\n"+advice)
}

// KeptState is the current version of a state that Stepform keeps.
type KeptState struct {
	plan.StateHeader
	Version int
	Object  string
}

// Twin is a state that is kept for a stack's name in another repository, which may be this one.
type Twin struct {
	Repository, State string
	KeptState
	// Migrations is that of its home.
	Migrations int
	// Sure is true when the two repositories have one address or directory. Otherwise Spec must be like the stack.
	Sure bool
	Spec stack.Stack
}

func strayKey(stray job.Stray) string { return rivalKey(stray.Path, stray.Lineage, stray.Serial) }

func (t Twin) key() string { return rivalKey(t.Repository, t.State, t.Lineage, t.Migrations) }

// rival returns what blocks a stack before it is planned.
func (s *selector) rival(entry *Stack) Rival {
	if rival := s.moveRival(entry.Name()); rival.Why != "" || entry.Kind == Migrate {
		return rival
	}
	name := text.ShellQuote(entry.Name())
	own := s.States[entry.StateID]
	replaces := func(other plan.StateHeader) bool {
		return s.holdsState(entry.Name()) && (own.Lineage != other.Lineage || own.Serial >= other.Serial)
	}
	if twin := s.twin(entry); twin != nil {
		return Rival{
			Keys: []string{twin.key()}, Remedy: "stepform state migrate " + name, Forced: replaces(twin.StateHeader),
			Why: fmt.Sprintf("Stepform keeps another state for %s, from runs in %s", entry.Name(), twin.Repository),
		}
	}
	strays := s.strays(entry)
	if len(strays) == 0 || !entry.Source.Spec.State.Kept {
		// Only its plan can show whether a backend of its own has that state already.
		return Rival{}
	}
	stray := strays[0]
	rival := Rival{
		Why: stray.Path + " is a state that Stepform does not know", Remedy: "stepform state push " + name + " " + text.ShellQuote(stray.Path),
		Forced: own.Version > 0 && (own.Lineage != stray.Lineage || own.Serial >= stray.Serial),
	}
	if stray.Workspace != "" {
		rival.Why += fmt.Sprintf(": it is of the workspace %s, which %s does not list for the directory", stray.Workspace, stack.ConfigFile)
	}
	for _, stray := range strays {
		rival.Keys = append(rival.Keys, strayKey(stray))
	}
	return rival
}

func (s *selector) twin(entry *Stack) *Twin {
	for _, twin := range s.Twins[entry.Name()] {
		alike := twin.Sure || twin.Spec.Shape == entry.Source.Spec.Shape || stack.Resembles(entry.Source.Spec, twin.Spec)
		if alike && !s.home(entry.Name()).dismissed(twin.key()) && !s.Knows(entry.StateID, twin.StateHeader) {
			return &twin
		}
	}
	return nil
}

// strays lists the state files that may be the stack's. Once it has been
// given one of its directory's, those of other workspaces are not.
func (s *selector) strays(entry *Stack) (unknown []job.Stray) {
	chosen := false
	for _, stray := range s.Findings.Strays {
		switch {
		case stray.Stack != entry.Name() || s.home(entry.Name()).dismissed(strayKey(stray)):
		case s.Knows(entry.StateID, plan.StateHeader{Lineage: stray.Lineage, Serial: stray.Serial}):
			chosen = true
		default:
			unknown = append(unknown, stray)
		}
	}
	return slices.DeleteFunc(unknown, func(stray job.Stray) bool { return chosen && stray.Workspace != "" })
}

func (s *selector) home(name string) Home { return s.Homes[s.stateID(name)].Or(s.ledger(name)) }

// holdsState reports whether Stepform keeps a state under that name, other than what a destroy left.
func (s *selector) holdsState(name string) bool {
	id := s.Ledgers[name].StateID(name)
	return s.States[id].Version > 0 && !s.Ledgers[name].Emptied(s.Homes[id])
}
