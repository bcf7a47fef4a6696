package run

import (
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/stack"
)

func TestAStateThatIsStillInUseIsNotDestroyed(t *testing.T) {
	at := func(name string, state stack.State) stack.Stack {
		dir, workspace, _ := strings.Cut(name, "@")
		return stack.Stack{Name: name, Dir: dir, Workspace: workspace, Fingerprint: name, Shape: dir, State: state}
	}
	kept, partial := stack.State{Kept: true, Key: "kept:state/a"}, stack.State{Address: "s3:*/a"}
	whole, eu := stack.State{Key: "s3:b/a", Address: "s3:b/a"}, stack.State{Key: "s3:b/env:/eu/a", Address: "s3:b/a"}
	standIn := at("a", stack.State{Address: "s3:b/a"})
	standIn.Held = "list its workspaces"
	for name, c := range map[string]struct {
		before, after stack.Stack
		unlisted      map[string]string
		want          string
	}{
		"the same local path":     {at("a", kept), at("b", kept), nil, "b"},
		"no bucket in Git":        {at("a", partial), at("b", partial), nil, "b"},
		"moved to excluded":       {at("a", whole), spec("b v1"), map[string]string{"s3:b/a": "old/a"}, "b"},
		"workspaces left behind":  {at("a@eu", eu), at("b", whole), nil, "-a@eu:blocked b:blocked"},
		"a held stack's baseline": {standIn, at("a@eu", eu), nil, "a@eu"},
	} {
		in := inputs(Request{Select: Changed}, appliedAt(c.before), c.after)
		in.Findings.Catalog.Unlisted = c.unlisted
		equal(t, name, choose(t, in).String(), c.want)
	}
}

func TestAStackThatGoesAsItsFirstApplyBeginsIsShownAsRemoved(t *testing.T) {
	first := Stack{Ref: Ref{Run: "earlier"}, Source: Source{Spec: spec("web v1")}}
	for began, want := range map[bool]Standing{false: "", true: StandsRemoved} {
		ledger := Ledger{Name: "web", Attempted: "v1", Order: 1, Owner: first.Ref}
		selection, err := Select(inputs(Request{Select: Changed}, map[string]Ledger{"web": ledger}))
		if err != nil || len(selection.Takeovers) != 1 {
			t.Fatalf("got %+v, %v", selection, err)
		}
		if began {
			ledger.BeginApply(first)
		}
		selection.Takeovers[0].Apply(&ledger, selection.Order)
		equal(t, "standing", ledger.Standing(nil), want)
	}
}
