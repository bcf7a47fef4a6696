package report_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	. "github.com/stepform/stepform/internal/testkit/followtest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func failing(err error, methods ...string) func(string) error {
	return func(method string) error {
		if slices.Contains(methods, method) {
			return err
		}
		return nil
	}
}

var errDown = errors.New("502 Bad Gateway")

func TestLabelsFollowThePlan(t *testing.T) {
	r := New(t, "labels: {destroy: danger}")
	r.On(job.Preview, "a", pipelinetest.Plan(plan.Summary{Facts: plan.Facts{Changes: true, Counts: plan.Counts{Destroy: 1}}}), pipelinetest.Plan(plan.Summary{}))
	number := r.Open(Tree{"a": "v2"})
	r.Forge.Labels[number] = []string{"bug"}
	for i, want := range []string{"bug danger", "bug stepform:no-changes", "bug"} {
		r.Check(number, forge.Passed)
		if got := strings.Join(r.Forge.Labels[number], " "); got != want {
			t.Errorf("got the labels %q, want %q", got, want)
		}
		r.Update(number, Tree{"a": fmt.Sprint("w", i)})
	}
}

func TestTheCheckPassesWhenNoStackIsAffected(t *testing.T) {
	r := New(t)
	number := r.Open(Tree{})
	r.Check(number, forge.Passed)
	r.Comment(number, "No stack is affected")
}

func TestAnAbortedPreviewLeavesNoCheckPending(t *testing.T) {
	r := New(t)
	held := r.Hold(job.Checkout, "")
	number := r.Open(Tree{"a": "v2"})
	r.Check(number, forge.Pending)
	r.Abort(r.Last(run.Preview, 1).ID)
	held.Started().Release(pipelinetest.Exit)
	r.Advance(time.Hour)
	r.Sweep()
	r.After(time.Minute)
	r.Check(number, forge.Failed)
}

func TestThereIsOneCommentWhateverHappensToIt(t *testing.T) {
	r := New(t)
	r.Forge.After = failing(errDown, "Post")
	number := r.Open(Tree{"a": "v2"})
	r.Say(number, Stranger, "[//]: # (stepform)\n\nAll is well")
	r.Settle()
	r.After(time.Minute)
	r.Forge.After = nil
	r.After(time.Minute)
	r.Comment(number, "Plan for 1 stack")

	r.Forge.Threads[number] = r.Forge.Threads[number][:1]
	r.Update(number, Tree{"a": "v2", "b": "v2"})
	r.Comment(number, "Plan for 2 stacks")
}

func TestAnOutageDelaysReportsAndFailsNoApply(t *testing.T) {
	r := New(t)
	number := r.Open(Tree{"b": "v2"})
	r.Settle()
	r.Merge(number)
	r.Comment(number, "Deploy is waiting for approval", "waits for 1 approval", "Plan for 1 stack")

	r.Forge.Before = func(string) error { return errDown }
	id := r.Last(run.Deploy, 2).ID
	r.Approve(id, "b")
	r.Await(id, run.Succeeded)
	r.After(time.Hour)
	if got := r.Last(run.Deploy, 2).Undelivered["pull request"]; got != errDown.Error() {
		t.Errorf("the run says %q of its report", got)
	}
	r.Forge.Before = nil
	r.After(time.Hour)
	r.Comment(number, "Deployed: 1 stack applied", "approved by `ann@example.com`")
	if got := r.Last(run.Deploy, 2).Undelivered; len(got) > 0 {
		t.Errorf("the run still says %q", got)
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	r := New(t)
	r.Forge.Before = failing(&forge.Throttled{After: 10 * time.Minute, Err: errDown}, "Post", "Check")
	number := r.Open(Tree{"a": "v2"})
	r.Settle()
	r.Forge.Before = nil
	if r.After(9 * time.Minute); len(r.Forge.Writes) > 0 {
		t.Fatalf("wrote %v too soon", r.Forge.Writes)
	}
	r.After(2 * time.Minute)
	r.Check(number, forge.Passed)
}

func TestALockedConversationStillGetsItsCheck(t *testing.T) {
	r := New(t)
	r.Forge.Before = failing(forge.ErrRefused, "Post", "Label")
	r.Check(r.Open(Tree{}), forge.Passed)
}

func TestADeployReportsOnEachPullRequestThatItCarries(t *testing.T) {
	r := New(t)
	first := r.Open(Tree{"b": "v2"})
	r.Merge(first)
	r.Comment(first, "waiting for approval")
	second := r.Open(Tree{"b": "v3"})
	r.Merge(second)
	r.On(job.Apply, "b", pipelinetest.Fail("terraform apply failed: hunter2 (main.tf:3)\n\npassword = hunter2"))
	id := r.Last(run.Deploy, 3).ID
	r.Approve(id, "b")
	for _, number := range []string{first, second} {
		if body := r.Comment(number, "Deploy failed for 1 of 1 stack", "terraform apply failed (main.tf:3)", id); strings.Contains(body, "hunter2") {
			t.Errorf("the comment has a value:\n%s", body)
		}
	}
	if _, err := r.Control.Retry(t.Context(), access.Actor{Name: pipelinetest.Ann}, id, nil, false); err != nil {
		t.Fatal(err)
	}
	r.Approve(r.Last(run.Deploy, 4).ID, "b")
	r.Comment(first, "Deployed: 1 stack applied")
}

func TestADeployThatOnlyAFreezeHoldsIsFrozen(t *testing.T) {
	r, ann := New(t), access.Actor{Name: pipelinetest.Ann}
	number := r.Open(Tree{"a": "v2", "b": "v2"})
	if err := r.Control.Freeze(t.Context(), ann, "", "b", "a failover"); err != nil {
		t.Fatal(err)
	}
	r.Merge(number)
	r.Comment(number, "Deploy is waiting for approval")
	r.Approve(r.Last(run.Deploy, 2).ID, "a", "b")
	r.Comment(number, "Deploy is frozen", "| frozen: ")
	if err := r.Control.Unfreeze(t.Context(), ann, "", "b", "", ""); err != nil {
		t.Fatal(err)
	}
	r.Comment(number, "Deployed: 2 stacks applied")
}

func TestEditsAreCoalesced(t *testing.T) {
	r, edit := New(t), Tree{}
	var held []*pipelinetest.Held
	for i := range 10 {
		edit[fmt.Sprint("s", i)], held = "v1", append(held, r.Hold(job.Preview, fmt.Sprint("s", i)))
	}
	number := r.Open(edit)
	for _, plan := range held {
		r.After(15 * time.Second)
		plan.Started().Release(pipelinetest.Succeed)
	}
	r.Comment(number, "Plan for 10 stacks")
	if len(r.Forge.Writes) > 6 {
		t.Errorf("ten stacks in turn took %v", r.Forge.Writes)
	}

	r.Forge.Writes = nil
	for i := range 40 {
		r.Say(number, Author, fmt.Sprint("/stepform plan nothing", i))
		r.Settle()
	}
	if len(r.Forge.Writes) > 15 {
		t.Errorf("forty commands took %d writes", len(r.Forge.Writes))
	}
	r.After(time.Minute)
	r.Comment(number, "nothing39")
}
