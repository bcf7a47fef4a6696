package follow_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	. "github.com/stepform/stepform/internal/testkit/followtest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// cancelEarly pushes an edit, and cancels its deploy before the checkout has begun.
func cancelEarly(t *testing.T, r *Rig, edit Tree) (id string, checkout *pipelinetest.Job) {
	held := r.Hold(job.Checkout, "")
	r.Push(edit)
	id = r.Last(run.Deploy, 2).ID
	checkout = held.Started()
	if _, err := r.Client(pipelinetest.Ann).Cancel(t.Context(), id, api.Cancel{}); err != nil {
		t.Fatal(err)
	}
	return id, checkout
}

func standingOfB(t *testing.T, r *Rig) run.Standing {
	ledgers, err := r.DB.Ledgers(t.Context(), Repository)
	if err != nil {
		t.Fatal(err)
	}
	standings, err := r.Control.Standings(t.Context(), Repository, ledgers)
	equal(t, "error", err, nil)
	return standings["b"]
}

func TestAPushThatIsCanceledDuringItsCheckoutIsShownAsUnapplied(t *testing.T) {
	r := New(t)
	_, checkout := cancelEarly(t, r, Tree{"b": "v2"})
	checkout.Release(pipelinetest.Succeed)
	r.Settle()
	r.After(time.Hour)
	last := r.Last(run.Deploy, 2)
	equal(t, "status", last.Status, run.RunCanceled)
	equal(t, "stacks", r.Statuses(last.ID), "b:canceled")
	equal(t, "jobs", strings.Join(r.Jobs(last.ID), ","), "checkout")
	equal(t, "standing", standingOfB(t, r), run.StandsUnapplied)
}

func TestACanceledPushWhoseCheckoutFailedIsNotAppliedUnasked(t *testing.T) {
	for name, later := range map[string]Tree{"tried again": nil, "with a later push": {"a": "v2"}} {
		t.Run(name, func(t *testing.T) {
			r := New(t)
			r.Access.Config.Rules[0].Approval.None = true
			id := cancelAndFail(t, r, Tree{"b": "v2"})
			if later != nil {
				r.Push(later)
			}
			r.After(time.Minute)
			s := r.AwaitStack(r.Last(run.Deploy, 3).ID, "b", run.AwaitingApproval)
			equal(t, "the caution", strings.Join(s.Gate.Cautions, ""), "the plan may bring back a change that ended as canceled in run "+id+", and nobody has asked for that again")
			equal(t, "standing", standingOfB(t, r), run.StandsUnapplied)
		})
	}
}

func TestACancelDoesNotReachALaterPush(t *testing.T) {
	r := New(t)
	id, checkout := cancelEarly(t, r, Tree{"b": "v2"})
	r.Push(Tree{"b": "v3"})
	checkout.Release(pipelinetest.Succeed)
	equal(t, "stacks", len(r.Await(id, run.RunCanceled).Stacks), 0)
	r.After(30 * time.Second)
	equal(t, "stacks", r.Statuses(r.Last(run.Deploy, 3).ID), "b:awaiting_approval")
}

// cancelAndFail leaves a canceled deploy that has selected nothing, and whose next try is due in 30 seconds.
func cancelAndFail(t *testing.T, r *Rig, edit Tree) string {
	id, checkout := cancelEarly(t, r, edit)
	checkout.Release(pipelinetest.Fail("the host is down"))
	r.Await(id, run.RunCanceled)
	r.Settle()
	return id
}

func TestRetryOfACanceledPushPlansItAfterALaterTryHasRecordedIt(t *testing.T) {
	r := New(t)
	id := cancelAndFail(t, r, Tree{"b": "v2"})
	r.After(time.Minute)
	r.Last(run.Deploy, 3)
	again, err := r.Control.Retry(t.Context(), access.Actor{Name: pipelinetest.Ann, Admin: true}, id, nil, false)
	equal(t, "error", err, nil)
	r.AwaitStack(again.ID, "b", run.AwaitingApproval)
}

func TestACancelIsSpentOnceAPersonHasDeployedItsCommit(t *testing.T) {
	r := New(t)
	cancelAndFail(t, r, Tree{"b": "v2"})
	commit := r.Forge.Tip
	r.Deploy(run.Request{Repository: Repository})
	r.After(time.Hour)
	r.Lose = true
	r.Push(Tree{"b": "v3"})
	r.Lose = false
	r.Deploy(run.Request{Repository: Repository, Stacks: []string{"b"}})
	r.Rewind(commit)
	equal(t, "stacks", r.Statuses(r.Last(run.Deploy, 5).ID), "b:awaiting_approval")
}

func TestACanceledCheckoutThatHangsIsStoppedInTheEnd(t *testing.T) {
	r := New(t)
	_, checkout := cancelEarly(t, r, Tree{"b": "v2"})
	equal(t, "claim", checkout.Claim(), nil)
	for minutes, want := range []bool{false, false, true} {
		stop, err := checkout.Beat("")
		if err != nil || stop != want {
			t.Fatalf("after %d minutes: stop is %t, %v", 6*minutes, stop, err)
		}
		r.Advance(6 * time.Minute)
	}
	checkout.Release(pipelinetest.Succeed)
}
