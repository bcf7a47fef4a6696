package follow_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	. "github.com/stepform/stepform/internal/testkit/followtest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func jobs(r *Rig, of run.Run) string { return strings.Join(r.Jobs(of.ID), ",") }

func TestRepeatedAndLateEventsStartOnePreview(t *testing.T) {
	r := New(t)
	number := r.Open(Tree{"a": "v2"})
	old := r.Forge.Pulls[number].Head
	head := r.Update(number, Tree{"a": "v3"})
	equal(t, "commit", r.Last(run.Preview, 1).Commit, head)
	r.Send(forge.Event{Kind: forge.PullChanged, Number: number, Head: old})
	r.Send(forge.Event{Kind: forge.PullChanged, Number: "404"})
	r.After(time.Hour)
	r.Last(run.Preview, 1)
	r.Check(number, forge.Passed)
}

func TestANewPushCancelsThePreviewAndKeepsWhatHasNotMoved(t *testing.T) {
	r := New(t)
	held := r.Hold(job.Preview, "b")
	number := r.Open(Tree{"a": "v2", "b": "v2"})
	first, old := r.Last(run.Preview, 1), r.Forge.Pulls[number].Head
	r.Check(old, forge.Pending)
	r.Update(number, Tree{"a": "v2", "b": "v3"})
	equal(t, "jobs", jobs(r, r.Last(run.Preview, 2)), "checkout,preview b")
	held.Started().Release(pipelinetest.Succeed)
	r.Await(first.ID, run.RunCanceled)
	r.Check(old, forge.Canceled)
	r.Check(number, forge.Passed)
	r.Comment(number, "Plan for 2 stacks")
}

func TestLostEventsAreMadeUpFor(t *testing.T) {
	r := New(t)
	r.Lose = true
	held := r.Hold(job.Preview, "a")
	number := r.Open(Tree{"a": "v2"})
	r.After(time.Minute)
	r.Check(number, forge.Pending)

	r.Change(number, func(p *forge.Pull) { p.State = forge.Closed })
	r.After(time.Minute)
	held.Started().Release(pipelinetest.Succeed)
	r.Check(number, forge.Canceled)

	r.Change(number, func(p *forge.Pull) { p.State = forge.Open })
	r.After(time.Minute)
	r.Check(number, forge.Passed)

	r.Say(number, Maintainer, "/stepform plan")
	r.After(time.Minute)
	r.Last(run.Preview, 3)
}

func TestRetargeting(t *testing.T) {
	r := New(t)
	number := r.Open(Tree{"a": "v2"}, func(p *forge.Pull) { p.Branch = "feature" })
	r.Last(run.Preview, 0)
	equal(t, "writes", len(r.Forge.Writes), 0)
	r.Change(number, func(p *forge.Pull) { p.Branch = "main" })
	r.Check(number, forge.Passed)
	r.Change(number, func(p *forge.Pull) { p.Branch = "feature" })
	r.Comment(number, "`feature`, which does not deploy")
	r.Check(number, forge.Canceled)
}

func TestDrafts(t *testing.T) {
	draft := func(p *forge.Pull) { p.Draft = true }
	r := New(t)
	number := r.Open(Tree{"a": "v2"}, draft)
	r.Last(run.Preview, 0)
	equal(t, "writes", len(r.Forge.Writes), 0)
	r.Say(number, Author, "/stepform plan")
	r.Last(run.Preview, 1)
	r.Update(number, Tree{"a": "v3"})
	r.Comment(number, "A draft is planned once")
	r.Change(number, func(p *forge.Pull) { p.Draft = false })
	r.Last(run.Preview, 2)

	r = New(t, "drafts: true")
	r.Check(r.Open(Tree{"a": "v2"}, draft), forge.Passed)
}

func TestPreviewsThatAreOffSaySo(t *testing.T) {
	r := New(t, "previews: false")
	number := r.Open(Tree{"a": "v2"})
	r.Say(number, Maintainer, "/stepform plan")
	r.Comment(number, "`previews: true`")
	r.Check(number, forge.Held)
	*r.Access.Config.Repositories[0].Previews = true
	r.After(time.Minute)
	r.Check(number, forge.Passed)
}

func TestAPreviewIsRedoneOnlyWhenSomethingMovesUnderIt(t *testing.T) {
	r := New(t)
	r.Open(Tree{"c<a": "v2"})
	r.Last(run.Preview, 1)

	r.Push(Tree{"b": "v2"})
	r.Approve(r.Last(run.Deploy, 2).ID, "b")
	r.Last(run.Preview, 1)

	// The deploy takes c too, as a dependant, but nothing of c has moved until a applies.
	r.Push(Tree{"a": "v2"})
	deploy := r.Last(run.Deploy, 3)
	r.Last(run.Preview, 1)
	r.Approve(deploy.ID, "a")
	equal(t, "jobs", jobs(r, r.Last(run.Preview, 2)), "checkout,preview c")

	base := r.Push(Tree{"c<a": "v3"})
	equal(t, "base", r.Last(run.Preview, 3).Base, base)
	r.Approve(r.Last(run.Deploy, 4).ID, "c")
	r.Last(run.Preview, 4)
	r.After(time.Hour)
	r.Last(run.Preview, 4)
}

func TestAPreviewThatAlreadyHasTheNewBaseIsNotRedone(t *testing.T) {
	r := New(t)
	r.Lose = true
	r.Push(Tree{"b": "v2"})
	r.Lose = false
	r.Open(Tree{"b": "v3"})
	r.Last(run.Preview, 1)
	r.After(time.Minute)
	r.Last(run.Deploy, 2)
	r.Last(run.Preview, 1)
	r.Push(Tree{"b": "v1"})
	r.Last(run.Preview, 2)
}

func TestANewStackIsMergedAgainAndKeepsItsPlan(t *testing.T) {
	r := New(t)
	r.Open(Tree{"d": "v1"})
	r.Last(run.Preview, 1)
	r.Push(Tree{"b": "v2"})
	equal(t, "jobs", jobs(r, r.Last(run.Preview, 2)), "checkout")
}

func TestARetryThroughTheAPIIsShown(t *testing.T) {
	r := New(t)
	r.On(job.Preview, "a", pipelinetest.Fail("throttled"))
	number := r.Open(Tree{"a": "v2"})
	r.Check(number, forge.Failed)
	retry, err := r.Control.Retry(t.Context(), access.Actor{Name: pipelinetest.Ann}, r.Last(run.Preview, 1).ID, nil, false)
	if err != nil {
		t.Fatal(err)
	}
	r.Check(number, forge.Passed)
	r.Comment(number, retry.ID)
}

func TestMergeQueue(t *testing.T) {
	r := New(t)
	number := r.Open(Tree{"a": "v2"})
	r.Settle()
	group := func() *forge.Group {
		return &forge.Group{Number: number, Head: r.Revision("", Tree{"a": "v2"}), Base: r.Forge.Tip, Branch: "main"}
	}
	queued, dropped, lost := group(), group(), group()
	r.Send(forge.Event{Kind: forge.GroupQueued, Group: queued})
	r.Check(queued.Head, forge.Passed)
	equal(t, "jobs", jobs(r, r.Last(run.Preview, 2)), "checkout")
	equal(t, "number", r.Forge.Checks[queued.Head].Number, "")

	r.Send(forge.Event{Kind: forge.GroupDropped, Group: dropped})
	r.Settle()
	r.Send(forge.Event{Kind: forge.GroupQueued, Group: dropped})
	r.Last(run.Preview, 2)

	r.Forge.Queue = []forge.Group{*queued, *lost}
	r.After(time.Minute)
	r.Check(lost.Head, forge.Passed)
	r.Last(run.Preview, 3)
	r.Comment(number)
}

func TestAFaultAtAnyWriteStillStartsOneRunAndLeavesOneComment(t *testing.T) {
	for n, hit := 1, true; hit; n++ {
		r, writes := New(t), make(chan bool, 1000)
		number := r.Open(Tree{"a": "v2"})
		for i := range cap(writes) {
			writes <- i+1 == n
		}
		r.Intercept(func(op pipelinetest.Op, do func() error) error {
			err := do()
			if (op.Changes("pulls/") || op.Changes("shown/")) && <-writes {
				return errors.New("the answer was lost")
			}
			return err
		})
		r.Settle()
		r.Sweep()
		r.After(time.Minute)
		r.Last(run.Preview, 1)
		r.Check(number, forge.Passed)
		r.Comment(number, "Plan for 1 stack")
		hit = cap(writes)-len(writes) >= n
	}
}

func TestAnyPushPutsABranchBehind(t *testing.T) {
	r := New(t, "require_up_to_date: true")
	r.Check(r.Open(Tree{"a": "v2"}), forge.Passed)
	r.Push(Tree{"b": "v2"})
	r.Last(run.Preview, 2)
}

func TestAConflictIsTriedAgainWhenTheBranchMoves(t *testing.T) {
	r := New(t)
	r.On(job.Checkout, "", pipelinetest.Fail("conflicts in a/main.tf"))
	number := r.Open(Tree{"a": "v2"})
	r.Check(number, forge.Failed)
	r.Push(Tree{"a": "v3"})
	r.Check(number, forge.Passed)
	r.Last(run.Preview, 2)
}

func TestAForkOfTheSameCommitLeavesItsCheckAlone(t *testing.T) {
	r := New(t)
	number := r.Open(Tree{"a": "v2"})
	r.Check(number, forge.Passed)
	r.Open(Tree{}, fork, func(p *forge.Pull) { p.Head = r.Forge.Pulls[number].Head })
	r.Check(number, forge.Passed)
}
