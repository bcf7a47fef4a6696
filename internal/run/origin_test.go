package run

import (
	"fmt"
	"testing"
	"time"
)

func TestWhoseChangesAStackBrings(t *testing.T) {
	by := func(author string, stacks ...string) Change {
		return Change{Number: author, Authors: []string{author}, Stacks: stacks}
	}
	for name, c := range map[string]struct {
		request Request
		landed  []Change
		earlier func(*Ledger)
		want    string
	}{
		"those that touched it":          {Request{Select: Changed}, []Change{by("ann", "a"), by("bob", "other")}, nil, "a[ann] b[ann bob]"},
		"and those that may have":        {Request{Select: Changed}, []Change{by("ann", "a"), by("bob")}, nil, "a[ann bob] b[bob]"},
		"and one that was left":          {Request{Select: Changed}, []Change{by("ann", "a")}, func(l *Ledger) { l.Applied = "" }, "a[ann cy] b[ann]"},
		"but not one that is applied":    {Request{Select: Changed}, []Change{by("ann", "a")}, func(*Ledger) {}, "a[ann] b[ann]"},
		"none for an unmoved, named one": {Request{Select: Named, Stacks: []string{"b"}}, []Change{by("ann", "a")}, nil, "b[]"},
	} {
		in := inputs(c.request, appliedAt(specs("a v1", "b v1 a")...), specs("a v2", "b v1 a")...)
		if in.Landed = c.landed; c.earlier != nil {
			in.edit("a", func(l *Ledger) { l.Changes = []Change{by("cy")}; c.earlier(l) })
		}
		got := ""
		for _, s := range choose(t, in).Stacks {
			got += fmt.Sprintf(" %s%v", s.Name(), Authors(s.Changes))
		}
		equal(t, name, got[1:], c.want)
	}
}

func TestManyChangesKeepEveryAuthor(t *testing.T) {
	var changes []Change
	for i := range 50 {
		changes = append(changes, Change{Number: fmt.Sprint(i), Authors: []string{fmt.Sprint("author", i)}, Approved: true})
	}
	joined := JoinChanges(changes, changes[45:])
	equal(t, "changes", len(joined), maxChanges)
	equal(t, "authors", len(Authors(joined)), 50)
	equal(t, "the folded ones count as reviewed", joined[0].Approved, false)
}

func TestAPreviewKeepsAPlanOnlyWhileNothingHasMoved(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Inputs)
		want   StackStatus
	}{
		"nothing":           {func(*Inputs) {}, Planned},
		"its code":          {func(in *Inputs) { in.Findings.Catalog.Stacks[1].Fingerprint = "v3" }, Queued},
		"an apply":          {func(in *Inputs) { in.edit("b", func(l *Ledger) { l.Apply = &Begun{Ref: Ref{Run: "deploy"}} }) }, Queued},
		"its kept state":    {func(in *Inputs) { in.States = map[string]KeptState{"b": {Version: 2}} }, Queued},
		"upstream outputs":  {func(in *Inputs) { in.edit("a", func(l *Ledger) { l.Outputs = "new" }) }, Queued},
		"the time":          {func(in *Inputs) { in.Now = noon.Add(Recent + time.Second) }, Queued},
		"a person's asking": {func(in *Inputs) { in.Run.Origin.Replan = []string{"b"} }, Queued},
		"a hold":            {func(in *Inputs) { in.Findings.Catalog.Stacks[1].Held = "uses workspaces" }, Blocked},
	} {
		in := inputs(Request{Kind: Preview, Select: Named, Stacks: []string{"b"}}, appliedAt(specs("a v1", "b v1 a")...), specs("a v1", "b v2 a")...)
		earlier := choose(t, in).Stacks[0]
		earlier.Run, earlier.Status, earlier.Plan = "first", Planned, &Plan{Attempt: 1, Made: noon}
		in.Previous, in.Now = map[string]Stack{"b": earlier}, noon.Add(time.Minute)
		c.change(&in)
		s := choose(t, in).Stacks[0]
		if equal(t, name, s.Status, c.want); s.Status == Planned {
			equal(t, "its summary", s.PlanKey("summary.json"), earlier.PlanKey("summary.json"))
		}
	}
}

func TestATargetNeverWidensToAWholeRemovedStack(t *testing.T) {
	selection, err := Select(inputs(Request{Select: Named, Stacks: []string{"a"}, Targets: []string{"x.one"}, Destroy: true}, appliedAt(spec("a v1"))))
	if err == nil && len(selection.Stacks[0].Targets) == 0 {
		t.Errorf("the run destroys all of %s", selection.Stacks[0].Name())
	}
}

func TestPressingMergeMakesNobodyAWriter(t *testing.T) {
	rebased := Change{Number: "1", Writers: []string{"ann", "cy"}, Mergers: []string{"bob"}}
	for want, landed := range map[string][]Change{
		"[ann cy]":     {rebased},
		"[ann cy bob]": {rebased, {Number: "2", Writers: []string{"bob"}}},
		"[ann bob cy]": {rebased, {}},
	} {
		in := inputs(Request{Select: Changed}, appliedAt(specs("a v1")...), specs("a v2")...)
		in.Landed, in.Findings.Writers.All = landed, []string{"ann", "bob"}
		equal(t, "writers", fmt.Sprint(choose(t, in).Stacks[0].Writers), want)
	}
}
