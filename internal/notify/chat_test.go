package notify_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestOneMessageGoesFromTheQuestionToTheResult(t *testing.T) {
	w := newWorld(t, "[{match: '**', approval: {team: sre, count: 2}}]")
	apply := w.Hold(job.Apply, "app")
	id := w.waiting("app")
	asked := w.channel(deploys, 1)
	if calls := asked.Calls(); !slices.Equal(calls, []string{"UCY", "UANN", "UBOB"}) {
		t.Errorf("the message calls on %v", calls)
	}
	if confirm := asked.Buttons()[0].Confirm; confirm == nil || confirm.Title.Words() != "Destroy 2 resources?" {
		t.Errorf("confirmation: %+v", confirm)
	}
	w.press(asked, "Approve", "UANN", "the bucket is empty")
	w.work()
	contains(t, w.channel(deploys, 1).String(), "has 1 of 2 approvals", "Approved by "+pt.Ann+": the bucket is empty")
	w.click(asked, "Approve", "UANN")
	contains(t, w.whisper("UANN"), "you have already decided")

	w.click(w.channel(deploys, 1), "Approve", "UBOB")
	if now := w.channel(deploys, 1); len(now.Buttons()) > 0 {
		t.Errorf("an approved plan still has buttons:\n%s", now)
	}
	apply.Started().Release(pt.Succeed)
	w.work()
	contains(t, w.channel(deploys, 1).String(), "Applied: app", "Approved by "+pt.Bob)
	if d := w.AwaitStack(id, "app", run.Applied).Gate.Decisions[0]; d.Channel != "slack" || d.Comment != "the bucket is empty" {
		t.Errorf("decision: %+v", d)
	}
}

func TestEachRuleHasItsChannel(t *testing.T) {
	w := newWorld(t, `[{match: prod, slack_channel: "#prod"}, {match: news, slack_webhook: env:HOOK_news}, {match: '**'}]`)
	w.notifier.Console = true
	id := w.merge("cy", pt.Stack("dev", "v1"), pt.Stack("news", "v1"), pt.Stack("prod", "v1"))
	contains(t, w.channel(deploys, 1).Text, "Approve dev?")
	prod, news := w.channel("#prod", 1), w.channel("#news", 1)
	if approve, view := prod.Buttons()[0], prod.Buttons()[2]; approve.Confirm != nil || view.URL != base+"/runs/"+id+"/plan?stack=prod" {
		t.Errorf("buttons: %+v", prod.Buttons())
	}
	if contains(t, news.String(), base+"/runs/"+id+"/plan?stack=news"); len(news.Buttons()) > 0 {
		t.Errorf("a webhook got buttons:\n%s", news)
	}
	w.click(prod, "Reject", "UANN")
	w.Approve(id, "news")
	w.work()
	w.wantStatuses(id, "dev:awaiting_approval news:applied prod:rejected")
	contains(t, w.channel("#prod", 1).String(), "Rejected: prod")
	contains(t, w.channel("#news", 2).String(), "Applied: news")
}

func TestAClickCountsForWhatTheClickerMayDecide(t *testing.T) {
	w := newWorld(t, "[{match: vault, approval: {team: security}}, {match: '**', approval: {team: sre}}]")
	id := w.waiting("a", "b", "vault")
	w.click(w.channel(deploys, 1), "Approve", "UANN")
	w.wantStatuses(id, "a:applied b:awaiting_approval vault:awaiting_approval")
	w.click(w.channel(deploys, 1), "Approve all 2", "UANN")
	w.wantStatuses(id, "a:applied b:applied vault:awaiting_approval")
	contains(t, w.whisper("UANN"), "counts for 1 stack", "not in the team security")
}

func TestSlacksRefusalsAreShownAndRetried(t *testing.T) {
	w := newWorld(t, bySRE)
	w.slack.Refuse("not_in_channel")
	id := w.waiting("app")
	w.inbox(pt.Ann, 1)
	contains(t, w.warnings(id), "Slack channel #deploys", "not_in_channel", "invite the app")

	w.slack.Refuse("")
	w.slack.Limit(1800)
	w.after(time.Minute)
	w.slack.Limit(0)
	calls := w.slack.Calls()
	if w.after(20 * time.Minute); w.slack.Calls() != calls {
		t.Error("Slack was called before its Retry-After")
	}
	w.after(11 * time.Minute)
	w.slack.Delete(w.channel(deploys, 1))
	w.Approve(id, "app")
	if w.work(); w.warnings(id) != "" {
		t.Errorf("the run still shows %v", w.warnings(id))
	}
	w.inbox(pt.Ann, 1)
}

func TestAClickIsAnsweredAfterOneWriteHoweverManyStacksWait(t *testing.T) {
	w := newWorld(t, bySRE)
	var names []string
	for i := range 201 {
		names = append(names, fmt.Sprintf("services/payments/production/%03d", i))
	}
	id := w.waiting(names...)
	contains(t, w.inbox(pt.Ann, 1).Text, "and 161 more stacks: 322 to destroy")
	// The link's form decides on what its page shows, and no more.
	if first, second := w.get(w.link(pt.Ann)).plans(), w.get(w.link(pt.Ann)+"?page=2").plans(); len(first) != 200 || !slices.Equal(second, []string{"200"}) {
		t.Errorf("the pages have %d plans, and %v", len(first), second)
	}
	var operations atomic.Int32
	w.Intercept(func(_ pt.Op, do func() error) error {
		operations.Add(1)
		return do()
	})
	if status := w.press(w.channel(deploys, 1), "Reject all 201", "UBOB", ""); status != http.StatusOK || operations.Load() != 1 {
		t.Errorf("status %d after %d operations on the store", status, operations.Load())
	}
	w.work()
	w.Await(id, run.RunRejected)
	contains(t, w.channel(deploys, 1).String(), "Rejected: 201 stacks")
}
