package run

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// likelihood says what a move that may have happened does to its two stacks.
type likelihood int

const (
	noMove likelihood = iota
	// possible has a person approve a destroy in the old stack.
	possible
	// likely blocks both if a plan destroys. Git alone cannot tell it from a copy and an edit.
	likely
	// blocking blocks both before any plan.
	blocking
)

// doubt is a move that may have happened.
type doubt struct {
	from, to string
	likelihood
	// shared counts the parts that the two have in common, and akin the other signs, which tell look-alikes apart.
	shared, akin int
	key          string
}

// likelier sorts the likeliest doubt first.
func likelier(a, b doubt) int {
	return cmp.Or(cmp.Compare(min(b.likelihood, likely), min(a.likelihood, likely)), cmp.Compare(b.shared, a.shared), cmp.Compare(b.akin, a.akin))
}

// other returns the side that is not name.
func (d doubt) other(name string) string { return lo.Ternary(d.from == name, d.to, d.from) }

// Suspicion is a doubt that a plan will decide.
type Suspicion struct {
	Rival
	// Witness is the stack, this one or the other, whose plan would destroy what has moved.
	Witness Ref `json:"witness"`
	// Blocks is false if that only takes a person.
	Blocks bool `json:"blocks,omitempty"`
}

// maxSuspicions keeps a stack's record small.
const maxSuspicions = 3

// doubts has the moves that are not sure.
type doubts struct {
	*survey
	// of has each under both of its names, the likeliest first.
	of map[string][]doubt
}

// findDoubts pairs each state that has no sure heir with the stacks that it may have gone to.
func findDoubts(known *survey) *doubts {
	s := &doubts{known, map[string][]doubt{}}
	candidates := slices.Concat(s.added, s.Findings.Catalog.Backendless)
	for _, spec := range s.Findings.Catalog.Stacks {
		if last := s.Ledgers[spec.Name].Last; !s.fresh(spec) && (last == nil || !slices.Equal(last.Spec.Parts, spec.Parts) || s.forked[spec.Name]) {
			candidates = append(candidates, spec)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Ledgers)) {
		old, live := s.liveSpec(name)
		now, listed := s.specs[name]
		if _, moved := s.moves[name]; moved || !live || listed && (old.Shape == "" || s.stillIs(now, old)) || s.Findings.Catalog.Parked(old) != "" {
			continue
		}
		for _, spec := range candidates {
			d := doubt{from: name, to: spec.Name, shared: stack.Shared(spec, old)}
			if d.likelihood = s.likelihood(old, spec, d.shared); d.likelihood == noMove || spec.Name == name {
				continue
			}
			d.akin = s.akin(name, spec.Name)
			if d.key = rivalKey(s.stateID(name), spec.Name); !s.home(name).dismissed(d.key) && !s.home(spec.Name).dismissed(d.key) {
				s.of[name], s.of[spec.Name] = append(s.of[name], d), append(s.of[spec.Name], d)
			}
		}
	}
	for _, each := range s.of {
		slices.SortStableFunc(each, likelier)
	}
	return s
}

// akin counts the words that two names share, such as a workspace, and one more if their rules give them the same.
func (s *doubts) akin(from, to string) int {
	words := func(name string) []string {
		return strings.FieldsFunc(name, func(r rune) bool { return strings.ContainsRune("/@-_.", r) })
	}
	return len(lo.Intersect(words(from), words(to))) + lo.Ternary(s.getsValuesOf(to, from), 1, 0)
}

// stillIs reports whether a stack has its own files and values as they were.
func (s *doubts) stillIs(now, old stack.Stack) bool {
	sameParts := len(old.Parts) == 0 && maps.Equal(now.Variables, old.Variables) || slices.Equal(now.Parts, old.Parts)
	return now.Shape == old.Shape && sameParts && s.Ledgers[old.Name].Values.Matches(s.given(old.Name, Deploy))
}

// liveSpec returns the code that last used a name's state, if it has one. One that was only pushed has no code.
func (s *doubts) liveSpec(name string) (stack.Stack, bool) {
	last, place := s.Ledgers[name].Last, s.home(name).Place
	if last == nil {
		return stack.Stack{Name: name, State: stack.State{Kept: true}}, s.holdsState(name)
	}
	return last.Spec, last.Spec.Held == "" && (place != PlaceKept && place != "" || s.holdsState(name))
}

func (s *doubts) likelihood(old, spec stack.Stack, shared int) likelihood {
	now, listed := s.specs[old.Name]
	_, isStack := s.specs[spec.Name]
	last, fresh := s.Ledgers[spec.Name].Last, s.fresh(spec)
	// Format 1 has no parts on record, so any new stack may be like it.
	unknown := fresh && isStack && old.Shape != "" && len(old.Parts) == 0 && !s.home(old.Name).Mark.Empty()
	same := func(spec stack.Stack) bool { return stack.Same(spec, old) && s.getsValuesOf(spec.Name, old.Name) }
	switch {
	case old.State.Located() && spec.State.Key == old.State.Key:
		// If a person has moved it from there, only its migration is still to come.
		return when(listed && now.State.Key != old.State.Key && s.Ledgers[old.Name].MovedFrom != spec.Name, blocking)
	case !listed && old.State.Kept && s.identity(spec) == s.identity(old):
		// One was copied from the other, and they have come to differ.
		return blocking
	case len(old.Parts) == 0 && listed && last != nil && spec.Shape == old.Shape && last.Spec.Shape != old.Shape:
		// Format 1 has only this to show a swap.
		return likely
	case !fresh && last != nil && shared <= stack.Shared(spec, last.Spec), !fresh && !s.getsValuesOf(spec.Name, old.Name):
		// It is more like what it was itself.
		return noMove
	case listed && last != nil && stack.Shared(spec, last.Spec) == len(last.Spec.Parts):
		// A stack that has only gained resources has not been replaced by another.
		return noMove
	case !listed && !fresh:
		return max(when(same(spec), blocking), when(stack.Resembles(spec, old), likely))
	case !listed && old.State.Kept && isStack && s.Findings.Catalog.Gone(old.Name, old.Dir):
		// Any edit can come with a move, and nothing else says where kept state belongs.
		return blocking
	case spec.Imports && !old.Imports && len(old.Parts) > 0 && !same(spec):
		// It says itself how it comes by what exists, with blocks that did not merely move with it.
		return noMove
	case !listed:
		return when(stack.Resembles(spec, old) || unknown && s.Findings.Catalog.Gone(old.Name, old.Dir), blocking)
	case shared > stack.Shared(now, old), unknown, shared > 0 && same(spec) && !same(now):
		return likely
	case fresh && isStack && !stack.Resembles(now, old):
		// What has taken the name is no edit of what had it, so that was as good as removed.
		return when(old.State.Kept || shared > 0, likely)
	}
	return when(fresh && isStack && shared > 0, possible)
}

func when(condition bool, l likelihood) likelihood {
	if condition {
		return l
	}
	return noMove
}

// maxChoices keeps a message short.
const maxChoices = 3

// moveRival words one of a stack's doubts. To dismiss it is to dismiss them all, so it names the others.
func (s *doubts) moveRival(name string, d doubt) Rival {
	first := s.firstMove(d)
	rival := Rival{Moved: true, Why: fmt.Sprintf("%s may have moved to %s", d.from, d.to), Remedy: s.moveCommand(first)}
	if first != d {
		rival.Why += fmt.Sprintf(", and %s to %s, which comes first", first.from, first.to)
	}
	if s.home(first.to).Occupies(s.specs[first.to], s.home(first.from)) && !s.ledger(first.to).Emptied(s.home(first.to)) {
		rival.First = fmt.Sprintf("If it has, give %s a backend key that holds no other state, such as the one that %s had, and commit", first.to, first.from)
	}
	if best := s.of[d.other(name)][0]; likelier(best, d) < 0 {
		rival.Why += fmt.Sprintf(", though %s is more like %s", best.other(d.other(name)), d.other(name))
	}
	var others []string
	for _, other := range text.First(s.of[name], maxDismissed/2) {
		if rival.Keys = append(rival.Keys, other.key); other.other(name) == d.other(name) {
			continue
		}
		others = append(others, other.other(name))
		if first == d && likelier(other, d) == 0 && (other.from == name) == (d.from == name) && len(rival.Choices) < maxChoices {
			rival.Choices = append(rival.Choices, s.moveCommand(other))
		}
	}
	if len(others) > 0 {
		rival.Why += fmt.Sprintf(" (%s is also compared with %s)", name, text.List(lo.Uniq(others), maxChoices))
	}
	if s.Ledgers[d.from].Attempted == Gone && s.Ledgers[d.from].Stopped != nil {
		rival.Why += fmt.Sprintf(" (if its resources are to stay as they are, exclude %s in %s)", d.from, stack.ConfigFile)
	}
	return rival
}

// firstMove follows a chain of moves to the one that must be made before the others. In a ring,
// every stack gives the same one, since a swap changes what the rest should be.
func (s *doubts) firstMove(d doubt) doubt {
	for chain := []doubt{d}; ; chain = append(chain, d) {
		next, onward := lo.Find(s.of[d.to], func(next doubt) bool { return next.from == d.to && next.likelihood >= likely })
		if !onward {
			return d
		} else if i := slices.Index(chain, next); i >= 0 {
			return slices.MinFunc(chain[i:], func(a, b doubt) int { return cmp.Compare(a.from, b.from) })
		}
		d = next
	}
}

func (s *doubts) moveCommand(d doubt) string {
	command := fmt.Sprintf("stepform state move %s %s", text.ShellQuote(d.from), text.ShellQuote(d.to))
	if _, taken := s.liveSpec(d.to); taken && !s.States[s.stateID(d.to)].Continues(s.States[s.stateID(d.from)].StateHeader) {
		return command + " --swap"
	}
	return command
}

// suspect leaves to the plans the doubts that do not block a stack at once. All stacks must have their Ref.
func (s *selector) suspect(entry *Stack) {
	for _, d := range text.First(s.doubts.of[entry.Name()], maxSuspicions) {
		witness := d.from
		if _, listed := s.specs[witness]; !listed {
			witness = d.to
		}
		switch rival := s.doubts.moveRival(entry.Name(), d); {
		case entry.Status != Queued || entry.Kind.TendsState() || s.request.Destroy:
		case witness != entry.Name() && (d.likelihood == possible || entry.Kind != Deploy):
		case s.picked[witness] == nil:
			rival.Block(entry, s.Run)
		default:
			entry.Suspicions = append(entry.Suspicions, Suspicion{Rival: rival, Witness: s.picked[witness].Ref, Blocks: d.likelihood >= likely || len(entry.Targets) > 0})
		}
	}
}

// Confirmed reports whether the witness's plan bears the suspicion out. One that has none may,
// as may one with targets, whose apply would leave no trace of the doubt.
func (c Suspicion) Confirmed(witness Stack) bool {
	if witness.Plan == nil {
		return witness.Status != Unchanged
	}
	return witness.Plan.Facts.Counts.Destroy > 0 || len(witness.Targets) > 0
}
