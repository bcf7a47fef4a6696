package run

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// Rival is another state that may be a stack's. It blocks the stack until a
// person takes it with Remedy, or dismisses its Keys. The zero value is none.
type Rival struct {
	Keys   []string `json:"keys"`
	Why    string   `json:"why"`
	Remedy string   `json:"remedy"`
	// Choices are commands that are as likely to be right as Remedy.
	Choices []string `json:"choices,omitempty"`
	// Does says what Remedy does, when the other state is known to be another stack's.
	Does string `json:"-"`
	// First is what must be done before Remedy, if anything.
	First string `json:"first,omitempty"`
	// Forced is true when Remedy must be told to replace the state that the stack has.
	Forced bool `json:"-"`
	// Unreachable is true when Stepform cannot get at the other state.
	Unreachable bool `json:"-"`
	// Unsaved is true when the other state was never written, so that only an import can bring it back.
	Unsaved bool `json:"-"`
	// Moved is true when the other state is another stack's.
	Moved bool `json:"moved,omitempty"`
}

// Block ends a stack that has a rival, with the command that most likely resolves it first.
// A pull request is not held up, since no command could help before it is merged.
func (rival Rival) Block(s *Stack, r Run) {
	dismiss := fmt.Sprintf("`stepform state dismiss %s --run %s`", text.ShellQuote(s.Name()), r.ID)
	advice := fmt.Sprintf("`%s` gives the stack that state. If it is not this stack's, %s says so", rival.Remedy, dismiss)
	switch {
	case rival.Moved && rival.First != "":
		advice = fmt.Sprintf("%s, and then `%s` takes the state along. If they are unrelated, %s says so", rival.First, rival.Remedy, dismiss)
	case len(rival.Choices) > 0:
		advice = fmt.Sprintf("Stepform cannot tell which: one of `%s`, `%s` takes the state along. If they are all unrelated, %s says so",
			rival.Remedy, strings.Join(rival.Choices, "`, `"), dismiss)
	case rival.Does != "":
		advice = fmt.Sprintf("`%s` %s. If this stack is to take it over, %s says so", rival.Remedy, rival.Does, dismiss)
	case rival.Moved:
		advice = fmt.Sprintf("If it has, `%s` takes the state along. If they are unrelated, %s says so", rival.Remedy, dismiss)
	case rival.Unsaved:
		advice = fmt.Sprintf("Add an import block for each, with the id in that run's error. If they no longer exist, %s says so", dismiss)
	case rival.First != "":
		advice = rival.First + ", and then " + advice
	case rival.Unreachable:
		advice = fmt.Sprintf("Put the earlier state back, such as from a version in its bucket. If it is gone for good, %s goes on with this one", dismiss)
	case rival.Forced:
		advice = fmt.Sprintf("%s goes on with the state that the stack has now. `%s --force` replaces that with the other", dismiss, rival.Remedy)
	}
	s.Plan, s.Rivals = nil, rival.Keys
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

// Twin is a state that is kept in another repository, which may be this one.
type Twin struct {
	Repository, Name, State string
	KeptState
	// Migrations is that of its home.
	Migrations int
	// Handed is true once it has been migrated to some stack.
	Handed bool
	// Sure is true when the two repositories have one address or directory. Otherwise Spec must be like the stack.
	Sure bool
	Spec stack.Stack
}

func strayKey(stray job.Stray) string { return rivalKey(stray.Path, stray.Lineage, stray.Serial) }

func (t Twin) key() string { return rivalKey(t.Repository, t.State, t.Lineage, t.Migrations) }

// rival returns what blocks a stack before it is planned.
func (s *selector) rival(entry *Stack, strays []job.Stray) Rival {
	if doubts := s.doubts.of[entry.Name()]; slices.ContainsFunc(doubts, func(d doubt) bool { return d.likelihood == blocking }) {
		return s.doubts.moveRival(entry.Name(), doubts[0])
	} else if entry.Kind == Migrate {
		return Rival{}
	}
	name := text.ShellQuote(entry.Name())
	own := s.States[entry.StateID]
	replaces := func(other plan.StateHeader) bool {
		return s.holdsState(entry.Name()) && (own.Lineage != other.Lineage || own.Serial >= other.Serial)
	}
	if twin := s.twin(entry); twin != nil {
		rival := Rival{
			Keys: []string{twin.key()}, Remedy: "stepform state migrate " + name, Forced: replaces(twin.StateHeader),
			Why: fmt.Sprintf("Stepform keeps a state for %s in the repository %s, which may be this one", twin.Name, twin.Repository),
		}
		if !s.Run.Local() {
			// Whoever reads a deployment's run may have no role in the other repository.
			rival.Why = "Stepform keeps a state for " + twin.Name + " from local runs, in a working copy that may be of this repository"
		}
		if heir := s.heirOf(*twin); heir != "" && heir != entry.Name() && !twin.Handed {
			rival.Why += ", and " + heir + " is more like what made it"
			rival.Does, rival.Remedy = "gives it to that stack", "stepform state migrate "+text.ShellQuote(heir)
		}
		return rival
	}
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
		if entry.Source.Spec.ReadsWorkspace {
			// In another workspace the same state would lead to another plan.
			rival.First = "List that workspace and commit"
			rival.Remedy = "stepform state push " + text.ShellQuote(stack.NameOf(entry.Source.Spec.Dir, stray.Workspace)) + " " + text.ShellQuote(stray.Path)
		}
	}
	for _, stray := range text.First(strays, maxDismissed/2) {
		rival.Keys = append(rival.Keys, strayKey(stray))
	}
	return rival
}

func (s *selector) twin(entry *Stack) *Twin {
	name, spec := entry.Name(), entry.Source.Spec
	for _, twin := range s.Twins {
		// It may have been kept under a name that the stack had earlier.
		_, listed := s.specs[twin.Name]
		renamed := twin.Sure && !twin.Handed && !s.holdsState(name) &&
			(!listed && twin.Name == s.heirs[name] || stack.Resembles(spec, twin.Spec) && (!listed || s.heirOf(twin) == name))
		alike := renamed || twin.Name == name && (twin.Sure || stack.Resembles(spec, twin.Spec)) && (!twin.Handed || s.heirOf(twin) == "")
		if alike && !s.home(name).dismissed(twin.key()) && !s.Knows(entry.StateID, twin.StateHeader) {
			return &twin
		}
	}
	return nil
}

// heirOf returns the stack that is most like what made a twin, if its name now stands for one that is less so.
func (s *survey) heirOf(twin Twin) (heir string) {
	now, listed := s.specs[twin.Name]
	if !listed || !twin.Sure || slices.Equal(now.Parts, twin.Spec.Parts) {
		return ""
	}
	best := stack.Shared(now, twin.Spec)
	for _, spec := range s.Findings.Catalog.Stacks {
		itself := func(t Twin) bool { return t.Name == spec.Name && stack.Resembles(spec, t.Spec) }
		if shared := stack.Shared(spec, twin.Spec); shared > best && stack.Resembles(spec, twin.Spec) && !slices.ContainsFunc(s.Twins, itself) {
			heir, best = spec.Name, shared
		}
	}
	return heir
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

func (s *survey) home(name string) Home { return s.Homes[s.stateID(name)].Or(s.ledger(name)) }

// holdsState reports whether Stepform keeps a state under that name, other than what a destroy left.
func (s *survey) holdsState(name string) bool {
	id := s.Ledgers[name].StateID(name)
	return s.States[id].Version > 0 && !s.Ledgers[name].Emptied(s.Homes[id])
}
