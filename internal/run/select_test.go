package run

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
)

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

// mentions checks that got has want in it, or that both are empty.
func mentions(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("got %q, want %q", got, want)
	}
}

// spec reads "name version upstream...".
func spec(text string) stack.Stack {
	words := strings.Fields(text)
	return stack.Stack{Name: words[0], Dir: words[0], Fingerprint: words[1], After: words[2:], State: stack.State{Key: "s3:" + words[0]}}
}

func specs(texts ...string) (all []stack.Stack) {
	for _, text := range texts {
		all = append(all, spec(text))
	}
	return all
}

// appliedAt returns the ledgers that applying the stacks leaves.
func appliedAt(stacks ...stack.Stack) map[string]Ledger {
	ledgers := map[string]Ledger{}
	for i, s := range stacks {
		ledgers[s.Name] = Ledger{
			Name: s.Name, Attempted: s.Fingerprint, Applied: s.Fingerprint, After: s.After,
			Last: &Source{Spec: s, Commit: "old", Clone: Clone{Tree: "old tree"}}, Order: 1, Owner: Ref{Run: "earlier", Index: i},
		}
	}
	return ledgers
}

func inputs(request Request, ledgers map[string]Ledger, stacks ...stack.Stack) Inputs {
	if request.Kind == "" {
		request.Kind = Deploy
	}
	return Inputs{
		Run: Run{ID: "this", Request: request}, Repository: Repository{Order: 1, Covered: "old"}, Clone: Clone{Tree: "tree"}, FormerClone: Clone{Tree: "base tree"}, Ledgers: ledgers,
		Findings: job.Findings{Catalog: stack.Catalog{Commit: "head", Stacks: stacks}},
		Refuse:   func(stack.Stack) string { return "" },
		Knows:    func(string, plan.StateHeader) bool { return false },
	}
}

func (in Inputs) edit(name string, change func(*Ledger)) {
	ledger := in.Ledgers[name]
	change(&ledger)
	in.Ledgers[name] = ledger
}

// choose selects, and writes the takeovers into in.Ledgers.
func choose(t *testing.T, in Inputs) Selection {
	t.Helper()
	selection, err := Select(in)
	if err != nil {
		t.Fatal(err)
	}
	for _, takeover := range selection.Takeovers {
		in.edit(takeover.Name, func(l *Ledger) { takeover.Apply(l, selection.Order) })
	}
	return selection
}

// String marks a destroy with -, a forced plan with !, and what a stack waits for with <.
func (s Selection) String() string {
	var words []string
	for _, entry := range s.Stacks {
		word := entry.Name()
		if entry.Destroy {
			word = "-" + word
		} else if entry.Forced {
			word += "!"
		}
		for _, upstream := range entry.Waits {
			if upstream.Run == entry.Run {
				word += "<" + s.Stacks[upstream.Index].Name()
			} else {
				word += fmt.Sprintf("<%s/%d", upstream.Run, upstream.Index)
			}
		}
		if entry.Status != Queued {
			word += ":" + string(entry.Status)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestSelectInEveryMode(t *testing.T) {
	changes := []stack.Change{{Name: "edited"}, {Name: "gone"}}
	for _, c := range []struct {
		request Request
		want    string
	}{
		{Request{Select: Changed}, "added child<edited edited -gone grandchild<child reverted"},
		{Request{Select: Unapplied}, "added behind child<edited edited -gone grandchild<child -refused rejected reverted"},
		{Request{Select: All}, "added! behind!<same child!<edited edited! -gone grandchild!<child -refused rejected! reverted! same!"},
		{Request{Select: Named, Stacks: []string{"edited", "edited"}}, "edited!"},
		{Request{Select: Named, Stacks: []string{"edited", "grandchild"}}, "edited! grandchild!<edited"},
		{Request{Select: Named, Stacks: []string{"edited"}, Dependants: true}, "child<edited edited! grandchild<child"},
		{Request{Select: Named, Stacks: []string{"refused"}}, "-refused"},
		{Request{Select: Named, Stacks: []string{"edited", "child"}, Destroy: true}, "-child -edited<child"},
		{Request{Select: SinceBase}, "child<edited edited! -gone grandchild<child"},
		{Request{Select: SinceBase, Kind: Preview}, "edited! -gone"},
		{Request{Select: Unapplied, Kind: Preview}, "added behind edited -gone -refused rejected"},
		{Request{Select: All, Kind: Drift}, "added! behind! child! edited! grandchild! rejected! reverted! same!"},
	} {
		t.Run(fmt.Sprint(c.request.Kind, c.request.Select, c.request.Stacks), func(t *testing.T) {
			unmoved := specs("behind v1 same", "child v1 edited", "grandchild v1 child", "reverted v1", "same v1")
			in := inputs(c.request, appliedAt(slices.Concat(unmoved, specs("edited v1", "gone v1", "refused v1", "rejected v1"))...),
				slices.Concat(unmoved, specs("added v1", "edited v2", "rejected v2"))...)
			in.Findings.Changes = changes
			in.edit("rejected", func(l *Ledger) { l.Attempted = "v2" })
			in.edit("reverted", func(l *Ledger) { l.Attempted = "v2" })
			in.edit("refused", func(l *Ledger) { l.Attempted = Gone })
			in.edit("same", func(l *Ledger) { l.Outputs = "new outputs" })

			selection := choose(t, in)
			equal(t, "selection", selection.String(), c.want)
			for i, s := range selection.Stacks {
				equal(t, "ref", s.Ref, Ref{Run: "this", Index: i})
				equal(t, s.Name()+" owns its ledger", in.Ledgers[s.Name()].Owner == s.Ref, s.Kind == Deploy)
			}
			if c.request.Kind != "" {
				equal(t, "takeovers", len(selection.Takeovers), 0)
			}
		})
	}
}

func TestSelectNamesWhatItCannotFind(t *testing.T) {
	moved := spec("new v1")
	moved.State.Key = "s3:old"
	for name, want := range map[string]string{"prdo": `unknown stack "prdo"`, "old": "has moved to new"} {
		_, err := Select(inputs(Request{Select: Named, Stacks: []string{name}}, appliedAt(spec("old v1")), moved, spec("prod v1")))
		mentions(t, fmt.Sprint(err), want)
	}
}

func TestABaselineIsUnappliedOnceItsUpstreamHasApplied(t *testing.T) {
	baseline := Ledger{Name: "app", Attempted: "v1", Applied: "v1", Unverified: true, After: []string{"net"}}
	net := Ledger{Name: "net", Attempted: "v1", Applied: "v1", Outputs: "hash"}
	equal(t, "after a plan without changes", Standings(nil, []Ledger{baseline, net})["app"], StandsUnverified)
	net.Apply = &Begun{}
	equal(t, "after an apply", Standings(nil, []Ledger{baseline, net})["app"], StandsUnapplied)
}

func TestTheFirstPushIsABaseline(t *testing.T) {
	in := inputs(Request{Select: Changed}, appliedAt(spec("named v1")), specs("a v1", "b v1 named", "named v2")...)
	in.Repository.Covered = ""
	selection := choose(t, in)
	equal(t, "selection", selection.String(), "named")
	equal(t, "whole", selection.Complete, true)
	for _, name := range []string{"a", "b"} {
		equal(t, name, in.Ledgers[name].Standing(nil), StandsUnverified)
	}

	// A baseline is what a removal is destroyed from.
	next := inputs(Request{Select: Changed}, in.Ledgers, specs("b v1 named", "c v1", "named v2")...)
	next.Repository.Order, next.Clone.Tree = 3, "later tree"
	selection = choose(t, next)
	equal(t, "selection", selection.String(), "-a c")
	equal(t, "tree", selection.Stacks[0].Source.Tree, "tree")

	asked := inputs(Request{Select: Unapplied}, map[string]Ledger{}, spec("a v1"))
	asked.Repository.Covered = ""
	equal(t, "a first run that was asked for", choose(t, asked).String(), "a")
}

func TestStacksThatCannotRunEndAtOnce(t *testing.T) {
	stacks := specs("broken v1", "held v1", "reader v1", "unruled v1")
	stacks[0].Error, stacks[1].Held, stacks[2].Reads = "does not parse", "uses workspaces", []stack.Read{{Stack: "held"}}
	for kind, want := range map[Kind]string{
		Deploy:  "broken!:failed held!:blocked reader! unruled!:blocked",
		Preview: "broken!:failed held!:blocked reader!:skipped unruled!:blocked",
	} {
		in := inputs(Request{Select: All, Kind: kind}, map[string]Ledger{}, stacks...)
		in.Refuse = func(s stack.Stack) string { return map[string]string{"unruled": "no rule"}[s.Name] }
		equal(t, string(kind), choose(t, in).String(), want)
	}
}

func TestOnlyAStackThatIsReallyGoneIsDestroyed(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Inputs)
		want   string
	}{
		"deleted":          {func(*Inputs) {}, "-envs/a"},
		"excluded":         {func(in *Inputs) { in.Findings.Catalog.Exclude = []string{"envs/**"} }, ""},
		"now a module":     {func(in *Inputs) { in.Findings.Catalog.LeftOut = []stack.LeftOut{{Dir: "envs/a"}} }, ""},
		"now in submodule": {func(in *Inputs) { in.Findings.Catalog.Submodules = []string{"envs"} }, ""},
		"never applied":    {func(in *Inputs) { in.edit("envs/a", func(l *Ledger) { l.Last, l.Applied = nil, "" }) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			in := inputs(Request{Select: Changed}, appliedAt(spec("envs/a v1")))
			earlier := in.Ledgers["envs/a"].Owner
			in.Unended = map[Ref]bool{earlier: true}
			c.change(&in)
			selection := choose(t, in)
			equal(t, "selection", selection.String(), c.want)
			equal(t, "the waiting plan is superseded", selection.Takeovers[0].Previous, earlier)
			equal(t, "it still owns the ledger", in.Ledgers["envs/a"].Owner == earlier, false)
		})
	}
}

func TestARemovalWithNoLedgerIsDestroyedFromTheBase(t *testing.T) {
	in := inputs(Request{Select: SinceBase}, map[string]Ledger{})
	in.Findings.Changes, in.Findings.Former, in.Findings.FormerCommit = []stack.Change{{Name: "a"}}, specs("a v1"), "base"
	source := choose(t, in).Stacks[0].Source
	equal(t, "source", source.Commit+", "+source.Tree, "base, base tree")
}

func TestOrderAcrossRuns(t *testing.T) {
	owner, apply := Ref{Run: "earlier"}, Ref{Run: "earliest"}
	for name, c := range map[string]struct {
		unended       map[Ref]bool
		want, warning string
	}{
		"the upstream waits":          {map[Ref]bool{owner: true}, "b<earlier/0", ""},
		"an older apply is in flight": {map[Ref]bool{owner: true, apply: true}, "b<earliest/0<earlier/0", ""},
		"the upstream was rejected":   {nil, "b", "a, which has unapplied changes"},
	} {
		t.Run(name, func(t *testing.T) {
			in := inputs(Request{Select: Changed}, appliedAt(specs("a v1", "b v1 a")...), specs("a v2", "b v2 a")...)
			in.edit("a", func(l *Ledger) { l.Attempted, l.Apply = "v2", &Begun{Ref: apply} })
			in.Unended = c.unended
			selection := choose(t, in)
			equal(t, "selection", selection.String(), c.want)
			mentions(t, strings.Join(selection.Warnings, "\n"), c.warning)
		})
	}
}

func TestOrderOfDestroys(t *testing.T) {
	for name, c := range map[string]struct {
		request       Request
		before, after []stack.Stack
		want, warning string
	}{
		"removed together":     {Request{Select: Changed}, specs("a v1", "b v1 a", "c v1 b"), nil, "-a<b -b<c -c", ""},
		"a user lets go first": {Request{Select: Changed}, specs("a v1", "b v1 a"), specs("b v2"), "-a<b b", ""},
		"edges that disagree":  {Request{Select: Changed}, specs("a v1 b", "b v1 a"), nil, "-a -b<a", ""},
		"all":                  {Request{Select: All, Destroy: true}, specs("a v1", "b v1 a"), specs("a v1", "b v1 a"), "-a<b -b", ""},
		"with a survivor": {
			Request{Select: Named, Stacks: []string{"a"}, Destroy: true}, specs("a v1", "b v1 a"), specs("a v1", "b v1 a"), "-a", "b depends on a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			selection := choose(t, inputs(c.request, appliedAt(c.before...), c.after...))
			equal(t, "selection", selection.String(), c.want)
			mentions(t, strings.Join(selection.Warnings, "\n"), c.warning)
		})
	}
}
