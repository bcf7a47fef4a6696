package run

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
)

// keptAt has one part for each letter of its shape.
func keptAt(name, shape string) stack.Stack {
	return stack.Stack{Name: name, Dir: name, Fingerprint: name + shape, Shape: shape, Parts: slices.Sorted(strings.SplitSeq(shape, "")), State: stack.State{Kept: true}}
}

func keyed(name, shape, key string) stack.Stack {
	s := keptAt(name, shape)
	s.State = stack.State{Key: key}
	return s
}

func with(s stack.Stack, change func(*stack.Stack)) stack.Stack {
	change(&s)
	return s
}

type stacks = []stack.Stack

// moving selects after a commit. Each kept stack that was there before has a lineage of its own name.
func moving(before, after stacks, pushed map[string]string) Inputs {
	in := inputs(Request{Select: Changed}, appliedAt(before...), after...)
	in.States, in.Homes = map[string]KeptState{}, map[string]Home{}
	for _, s := range before {
		if s.State.Kept {
			in.States[s.Name] = KeptState{StateHeader: plan.StateHeader{Lineage: s.Name}, Version: 1}
		}
	}
	for name, lineage := range pushed {
		in.States[name] = KeptState{StateHeader: plan.StateHeader{Lineage: lineage}, Version: 1}
	}
	return in
}

func TestAStateFollowsAMoveThatLeavesNoDoubt(t *testing.T) {
	for name, c := range map[string]struct {
		before, after stacks
		pushed        map[string]string
		state         string
	}{
		"the same backend key":   {stacks{keyed("old", "x", "k")}, stacks{keyed("new", "y", "k")}, nil, "old"},
		"an unknown backend key": {stacks{keyed("old", "x", "")}, stacks{keyed("new", "x", "")}, nil, "old"},
		"kept, the same files":   {stacks{keptAt("old", "x")}, stacks{keptAt("new", "x")}, nil, "old"},
		"kept, pushed by hand":   {stacks{keptAt("old", "x")}, stacks{keptAt("new", "y")}, map[string]string{"new": "old"}, "new"},
	} {
		t.Run(name, func(t *testing.T) {
			in := moving(c.before, c.after, c.pushed)
			selection := choose(t, in)
			equal(t, "selection", selection.String(), "new")
			equal(t, "status", selection.Stacks[0].Status, Queued)
			equal(t, "the stack's state", selection.Stacks[0].StateID, c.state)
			equal(t, "the ledger's state", in.Ledgers["new"].StateID("new"), c.state)
			equal(t, "the old name's standing", in.Ledgers["old"].Standing(nil), "")
			equal(t, "a new stack of the old name gets its state", in.Ledgers["old"].StateID("old") == "old", false)
			in.Repository.Order++
			equal(t, "the next push", choose(t, in).String(), "")
		})
	}
}

func TestAMoveInDoubtBlocksBothSides(t *testing.T) {
	named := func(tenant string) func(*stack.Stack) {
		return func(s *stack.Stack) {
			s.Variables, s.Parts = map[string]string{"name": tenant}, append(s.Parts, "~"+tenant)
			s.Fingerprint += tenant
		}
	}
	format1, imports := func(s *stack.Stack) { s.Parts = nil }, func(s *stack.Stack) { s.Imports = true }
	varFile := func(s *stack.Stack) { s.Content = s.Name }
	for name, c := range map[string]struct {
		before, after stacks
		// blocked has each blocked stack's move.
		blocked map[string]string
	}{
		"edited on the way": {stacks{keptAt("a", "x")}, stacks{keptAt("b", "y")}, map[string]string{"a": "a b", "b": "a b"}},
		"other variables": {
			stacks{with(keptAt("a", "x"), named("a"))}, stacks{with(keptAt("b", "x"), named("b"))}, map[string]string{"a": "a b", "b": "a b"},
		},
		"other var files": {stacks{with(keptAt("a", "x"), varFile)}, stacks{with(keptAt("b", "x"), varFile)}, map[string]string{"a": "a b", "b": "a b"}},
		"two candidates": {
			stacks{keptAt("a", "xy")}, stacks{keptAt("b", "z"), keptAt("c", "xz")}, map[string]string{"a": "a c", "b": "a b", "c": "a c"},
		},
		"the name used again":            {stacks{keptAt("a", "x")}, stacks{keptAt("a", "y"), keptAt("b", "x")}, map[string]string{"a": "a b", "b": "a b"}},
		"the name used again, and edits": {stacks{keptAt("a", "xyz")}, stacks{keptAt("a", "q"), keptAt("b", "xyw")}, map[string]string{"a": "a b", "b": "a b"}},
		"a chain": {
			stacks{keptAt("a", "x"), keptAt("b", "y")}, stacks{keptAt("b", "x"), keptAt("c", "y")}, map[string]string{"a": "b c", "b": "b c", "c": "b c"},
		},
		"tenants that swap": {
			stacks{with(keptAt("a", "x"), named("a")), with(keptAt("b", "x"), named("b"))},
			stacks{with(keptAt("a", "x"), named("b")), with(keptAt("b", "x"), named("a"))}, map[string]string{"a": "a b --swap", "b": "a b --swap"},
		},
		"the name used for other variables": {
			stacks{with(keptAt("a", "x"), named("1"))}, stacks{with(keptAt("a", "x"), named("2")), with(keptAt("b", "x"), named("1"))}, map[string]string{"a": "a b", "b": "a b"},
		},
		"onto another, with an edit": {stacks{keptAt("a", "xy"), keptAt("b", "z")}, stacks{keptAt("b", "xw")}, map[string]string{"a": "a b --swap", "b": "a b --swap"}},
		"format 1, the name used again": {
			stacks{with(keptAt("a", "x"), format1)}, stacks{keptAt("a", "y"), keptAt("b", "z")}, map[string]string{"a": "a b", "b": "a b"},
		},
		"format 1, a swap": {
			stacks{with(keptAt("a", "x"), format1), with(keptAt("b", "y"), format1)}, stacks{keptAt("a", "y"), keptAt("b", "x")}, map[string]string{"a": "a b --swap", "b": "a b --swap"},
		},
		"a ring": {
			stacks{keptAt("a", "x"), keptAt("b", "y"), keptAt("c", "z")}, stacks{keptAt("a", "z"), keptAt("b", "x"), keptAt("c", "y")},
			map[string]string{"a": "a b --swap", "b": "a b --swap", "c": "a b --swap"},
		},
		"the name used again, and nothing alike": {stacks{keptAt("a", "x")}, stacks{keptAt("a", "y"), keptAt("b", "z")}, map[string]string{"a": "a b", "b": "a b"}},
		"workspaces": {
			stacks{keptAt("a@dev", "x"), keptAt("a@prod", "x")}, stacks{keptAt("b@dev", "xy"), keptAt("b@prod", "xy")},
			map[string]string{"a@dev": "a@dev b@dev", "b@dev": "a@dev b@dev", "a@prod": "a@prod b@prod", "b@prod": "a@prod b@prod"},
		},
		"candidates that cannot be told apart": {
			stacks{keptAt("a", "x")}, stacks{keptAt("b", "xy"), keptAt("c", "xy")}, map[string]string{"a": "a b`, `stepform state move a c", "b": "a b", "c": "a c"},
		},
		"an import block that moves too": {
			stacks{with(keyed("a", "xy", "k"), imports)}, stacks{with(keyed("b", "xyz", "j"), imports)}, map[string]string{"a": "a b", "b": "a b"},
		},
		"a swap": {
			stacks{keptAt("a", "x"), keptAt("b", "y")}, stacks{keptAt("a", "y"), keptAt("b", "x")}, map[string]string{"a": "a b --swap", "b": "a b --swap"},
		},
		"its key renamed with it":    {stacks{keyed("a", "xy", "k")}, stacks{keyed("b", "xyz", "j")}, map[string]string{"a": "a b", "b": "a b"}},
		"its key taken to a new one": {stacks{keyed("a", "x", "k")}, stacks{keyed("a", "y", "j"), keyed("b", "z", "k")}, map[string]string{"a": "a b", "b": "a b"}},

		"a resource that changes stacks": {stacks{keptAt("a", "xy"), keptAt("b", "z")}, stacks{keptAt("a", "q"), keptAt("b", "xyz")}, nil},
		"a copy":                         {stacks{keptAt("a", "x")}, stacks{keptAt("a", "x"), keptAt("b", "x")}, nil},
		"a copy of what is edited":       {stacks{keptAt("a", "xy")}, stacks{keptAt("a", "xyz"), keptAt("b", "xyz")}, nil},
		"unlike, with own backends":      {stacks{keyed("a", "x", "k")}, stacks{keyed("b", "y", "j")}, nil},
		"a resource that is imported":    {stacks{keptAt("a", "xy")}, stacks{keptAt("a", "y"), with(keptAt("b", "x"), imports)}, nil},
		"a change that is promoted": {
			stacks{with(keptAt("a", "2"), named("a")), with(keptAt("b", "1"), named("b"))},
			stacks{with(keptAt("a", "3"), named("a")), with(keptAt("b", "2"), named("b"))}, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := moving(c.before, c.after, nil)
			blocked := 0
			for _, s := range choose(t, in).Stacks {
				// Every plan destroys.
				if i := slices.IndexFunc(s.Suspicions, func(c Suspicion) bool { return c.Blocks }); i >= 0 {
					s.Suspicions[i].Block(&s, in.Run)
				}
				if move := c.blocked[s.Name()]; move == "" {
					equal(t, s.Name(), s.Status, Queued)
				} else {
					blocked++
					equal(t, s.Name(), s.Status, Blocked)
					mentions(t, s.Detail, "`stepform state move "+move+"`")
				}
				if len(s.Rivals) > 0 {
					in.Homes[s.StateID] = Home{Dismissed: s.Rivals}
				}
			}
			equal(t, "blocked stacks", blocked, len(c.blocked))

			in.Repository.Order++
			in.Run.Request.Select = All
			for _, s := range choose(t, in).Stacks {
				equal(t, s.Name()+", once they are said to be unrelated,", cmp.Or(s.Detail, string(s.Status)), string(Queued))
				equal(t, "a suspicion still blocks", slices.ContainsFunc(s.Suspicions, func(c Suspicion) bool { return c.Blocks }), false)
			}
		})
	}
}

func TestAPushBlocksTheDestroyThatAnEarlierOneOffered(t *testing.T) {
	in := moving(stacks{keptAt("a", "x")}, nil, nil)
	equal(t, "the removal", choose(t, in).Stacks[0].Status, Queued)
	in.Repository.Order++
	in.Unended = map[Ref]bool{in.Ledgers["a"].Owner: true}
	in.Findings.Catalog.Stacks = stacks{keptAt("b", "xy")}
	selection := choose(t, in)
	equal(t, "the next push", len(selection.Stacks), 2)
	equal(t, "its removal", selection.Stacks[0].Status, Blocked)
}

func TestOtherValuesFromARuleAreNoMove(t *testing.T) {
	in := moving(stacks{keptAt("a", "x")}, stacks{keptAt("b", "x")}, nil)
	in.ValuesAs = func(stack.Stack, string) Values { return Values{Variables: "another tenant's"} }
	for _, s := range choose(t, in).Stacks {
		equal(t, s.Name(), s.Status, Blocked)
	}
}

func TestAPullRequestThatMovesAStackCanBeMerged(t *testing.T) {
	in := moving(stacks{keptAt("a", "x")}, stacks{keptAt("b", "y")}, nil)
	in.Run.Request.Kind, in.Run.Origin.Pull = Preview, &Pull{}
	selection := choose(t, in)
	equal(t, "the preview", in.Run.Outcome(selection.Stacks), Succeeded)
	mentions(t, selection.Stacks[1].Detail, "Once this is merged, the stack is blocked")
}

func TestAPlanIsHeldToWhatIsKnownOfItsState(t *testing.T) {
	mark := func(lineage string, serial uint64, objects string) plan.StateMark {
		return plan.StateMark{Lineage: lineage, Serial: serial, Objects: objects, Count: len(objects)}
	}
	last, empty := mark("L", 5, "ab"), plan.MarkOf(nil)
	const putBack = "Put the earlier state back"
	const migrate, dismiss = "`stepform state migrate app` gives", "`stepform state dismiss app --run this` goes on"
	for name, c := range map[string]struct {
		key     string
		found   plan.StateMark
		errored *plan.StateMark
		advice  string
	}{
		"as it was left":                {"k", last, nil, ""},
		"written by hand since":         {"k", mark("L", 6, "a"), nil, ""},
		"destroyed by hand":             {"k", plan.StateMark{Lineage: "L", Serial: 6, Objects: empty.Objects}, nil, ""},
		"gone":                          {"k", empty, nil, putBack},
		"put back to an older version":  {"k", mark("L", 4, "a"), nil, putBack},
		"another state":                 {"k", mark("M", 9, "c"), nil, putBack},
		"a new backend":                 {"j", empty, nil, migrate},
		"migrated by hand":              {"j", mark("M", 1, "ab"), nil, ""},
		"a stale copy":                  {"j", mark("L", 4, "ab"), nil, migrate},
		"a stale copy that was renamed": {"j", mark("M", 9, "left"), nil, migrate},
		"a copy with older values":      {"j", mark("M", 3, "ab"), nil, migrate},
		"a fork":                        {"j", mark("L", 7, "ac"), nil, dismiss},
		"an errored state":              {"k", last, new(mark("L", 6, "ab")), migrate},
		"an errored state, pushed":      {"k", mark("L", 7, "abc"), new(mark("L", 6, "abc")), ""},
		"an errored state, overtaken":   {"k", mark("L", 6, "abd"), new(mark("L", 6, "abc")), dismiss},
	} {
		t.Run(name, func(t *testing.T) {
			home, before := Home{Place: "k", Mark: last, Left: []Copy{{"j", mark("M", 9, "left")}, {"j", mark("M", 3, "ab")}}}, &Source{Spec: keyed("app", "x", "k")}
			s := Stack{Kind: Deploy, Source: Source{Spec: keyed("app", "y", c.key)}, Plan: &Plan{State: job.State{StateMark: c.found, Own: true}}}
			blocked := s
			if rival := home.Rival(s, before, c.errored); rival.Why != "" {
				rival.Block(&blocked, Run{ID: "this"})
			}
			mentions(t, blocked.Detail, c.advice)
			home.Dismiss(blocked.Rivals)
			equal(t, "after a dismissal", home.Rival(s, before, c.errored).Why, "")
			s.Plan.State.StateMark = mark("N", 1, "z")
			equal(t, "yet another state passes", home.Rival(s, before, c.errored).Why == "", false)
		})
	}
}
