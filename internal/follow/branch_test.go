package follow_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
	. "github.com/stepform/stepform/internal/testkit/followtest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestConnectingRecordsTheBaselineAndStartsNothing(t *testing.T) {
	r := New(t)
	r.After(time.Hour)
	equal(t, "stacks", r.Last(run.Deploy, 1).Stacks, 0)
	equal(t, "jobs", strings.Join(r.Jobs(""), ","), "checkout")
	equal(t, "writes", len(r.Forge.Writes), 0)
}

func TestAPushDeploysOnceHoweverItIsHeardOf(t *testing.T) {
	r := New(t)
	commit := r.Push(Tree{"b": "v2"})
	r.Send(forge.Event{Kind: forge.Pushed, Branch: "main", Head: commit})
	r.After(time.Hour)
	r.Send(forge.Event{Kind: forge.Pushed, Branch: "main", Head: r.Forge.History[0]})
	equal(t, "stacks", r.Statuses(r.Last(run.Deploy, 2).ID), "b:awaiting_approval")

	r.Lose = true
	commit = r.Push(Tree{"b": "v3"})
	r.Last(run.Deploy, 2)
	r.After(time.Minute)
	equal(t, "commit", r.Last(run.Deploy, 3).Commit, commit)
}

func TestAPushToAnotherBranchCallsNothing(t *testing.T) {
	r := New(t)
	r.Forge.Before = func(method string) error { t.Errorf("%s was called", method); return nil }
	r.Send(forge.Event{Kind: forge.Pushed, Branch: "feature"})
	if err := r.Follower.Take(t.Context(), forge.Event{Kind: forge.Pushed, Repository: "acme/other", Branch: "main"}); err != nil {
		t.Fatal(err)
	}
	r.Last(run.Deploy, 1)
	equal(t, "logged", strings.Contains(r.Log(), `unknown repository","repository":"acme/other"`), true)
}

func TestAPushDuringACheckoutIsNotForgotten(t *testing.T) {
	r := New(t)
	held := r.Hold(job.Checkout, "")
	r.Push(Tree{"b": "v2"})
	r.Settle()
	checkout := held.Claimed()
	r.Push(Tree{"b": "v3"})
	commit := r.Push(Tree{"b": "v4"})
	r.Last(run.Deploy, 2)
	checkout.Release(pipelinetest.Succeed)
	r.After(30 * time.Second)
	equal(t, "commit", r.Last(run.Deploy, 3).Commit, commit)
}

func TestARewindUndoesADeployOfACommitThatWasNeverHeardOf(t *testing.T) {
	for name, c := range map[string]struct {
		request run.Request
		// early has the rewind's event handled before the deploy has selected anything.
		early bool
	}{
		"one stack":        {run.Request{Stacks: []string{"b"}}, false},
		"one stack, early": {run.Request{Stacks: []string{"b"}}, true},
		"all":              {run.Request{Select: run.Changed}, false},
		"all, early":       {run.Request{Select: run.Changed}, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := New(t, "poll: 0s")
			before, held := r.Forge.Tip, r.Hold(job.Checkout, "")
			r.Lose = true
			r.Push(Tree{"b": "v2"})
			r.Lose, c.request.Repository = false, Repository
			id := r.Submit(c.request)
			checkout := held.Claimed()
			if c.early {
				r.Rewind(before)
				r.Last(run.Deploy, 2)
			}
			checkout.Release(pipelinetest.Succeed)
			r.AwaitStack(id, "b", run.AwaitingApproval)
			if !c.early {
				r.Rewind(before)
			}
			undo := r.Last(run.Deploy, 3)
			equal(t, "commit", undo.Commit, before)
			equal(t, "authors", strings.Join(run.Authors(undo.Changes), ","), Maintainer)
			r.AwaitStack(id, "b", run.Superseded)
			r.Send(forge.Event{Kind: forge.Pushed, Branch: "main", Head: before})
			r.Last(run.Deploy, 3)
		})
	}
}

func TestADeployOfOneStackAtTheHeadStartsNoOther(t *testing.T) {
	r := New(t)
	r.Submit(run.Request{Repository: Repository, Stacks: []string{"b"}})
	r.Settle()
	r.After(time.Hour)
	r.Last(run.Deploy, 2)
}

func TestADeployThatFailsEarlyIsRetriedEverMoreSlowly(t *testing.T) {
	r := New(t)
	number := r.Open(Tree{"b": "v2"})
	r.Settle()
	r.Otherwise(pipelinetest.Fail("stepform.yaml:3: unknown key"))
	r.Merge(number)
	r.Last(run.Deploy, 2)
	r.Comment(number, "Deploy failed", "stepform.yaml:3: unknown key")
	for range 24 {
		r.After(30 * time.Minute)
	}
	r.Last(run.Deploy, 6)

	r.Otherwise(pipelinetest.Succeed)
	r.After(24 * time.Hour)
	equal(t, "stacks", r.Statuses(r.Last(run.Deploy, 7).ID), "b:awaiting_approval")
	r.Comment(number, "Deploy is waiting for approval")
}

func TestLandedNamesAuthorsApprovalAndPreview(t *testing.T) {
	r := New(t)
	from := r.Forge.Tip
	first, second, third := r.Open(Tree{"a": "v2"}), r.Open(Tree{"b": "v2"}), r.Open(Tree{"d": "v1"})
	r.Last(run.Preview, 3)
	r.Lose = true
	r.Update(third, Tree{"d": "v2"})
	r.Merge(first, Maintainer)
	r.Merge(second, "github:CY")
	r.Merge(third)
	changes, err := r.Follower.Landed(t.Context(), Repository, from, r.Push(Tree{}))
	if err != nil || len(changes) != 4 {
		t.Fatalf("got %v, %v", changes, err)
	}
	if c := changes[0]; !c.Approved || c.Preview == "" || !slices.Equal(c.Stacks, []string{"a"}) || !slices.Equal(c.Authors, []string{Author}) {
		t.Errorf("the approved one is %+v", c)
	}
	if c := changes[1]; c.Approved || c.Preview == "" || c.Stacks != nil {
		t.Errorf("the one that its author approved, merged onto another base, is %+v", c)
	}
	if c := changes[2]; c.Preview != "" || c.Stacks != nil {
		t.Errorf("the one whose last revision was never planned is %+v", c)
	}
	if c := changes[3]; c.Number != "" || !slices.Equal(c.Authors, []string{Maintainer}) {
		t.Errorf("the direct push is %+v", c)
	}

	r.Forge.Before = func(string) error { return &forge.Throttled{After: time.Minute, Err: errors.New("rate limit")} }
	_, err = r.Follower.Landed(t.Context(), Repository, from, r.Forge.Tip)
	_, busy := errors.AsType[*step.Busy](err)
	equal(t, "a rate limit makes the deploy wait", busy, true)
}

func TestAnAuthorCannotApproveTheirOwnMerge(t *testing.T) {
	r := New(t)
	r.Merge(r.Open(Tree{"b": "v2"}))
	s := r.AwaitStack(r.Last(run.Deploy, 2).ID, "b", run.AwaitingApproval)
	equal(t, "authors", strings.Join(s.Gate.Authors, ","), pipelinetest.Cy)
}

func TestAHeadThatNoCheckoutFindsStartsNoLoop(t *testing.T) {
	r := New(t)
	r.Forge.Tip = strings.Repeat("1", 40)
	r.Send(forge.Event{Kind: forge.Pushed, Branch: "main"})
	r.Last(run.Deploy, 2)
	r.After(time.Minute)
	r.Last(run.Deploy, 3)
}
