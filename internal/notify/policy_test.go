package notify_test

import (
	"net/http"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/policy"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
	"github.com/stepform/stepform/internal/testkit/slacktest"
)

const (
	waivable = "[{match: '**', approval: {team: sre}, waivers: [security]}]"
	withheld = "aws_db_instance.main may not use (value)"
)

// policed denies the plan destructive.
func policed(t *testing.T, rules string) *world {
	w := newWorld(t, rules)
	w.Enforce("aws_db_instance", "%s may not use %s", policy.Finding{Level: policy.Deny, Rule: "deny_engine", Message: "aws_db_instance.main may not use " + value})
	return w
}

func labels(m slacktest.Message) (all string) {
	for _, button := range m.Buttons() {
		all += "[" + button.Words() + "]"
	}
	return all
}

func TestADenialGoesToItsWaiversAndThenToItsApprovers(t *testing.T) {
	w := policed(t, waivable)
	id := w.waiting("db")
	w.inbox(pt.Ann, 0)
	mail, post := w.inbox(dee, 1), w.channel(deploys, 1)
	for _, text := range []string{mail.Text, mail.HTML, post.String()} {
		contains(t, text, "Waive the policy denial of db?", "a waiver from security", withheld)
		lacks(t, text, value)
	}
	if got := labels(post); got != "[Reject][Review and waive]" {
		t.Errorf("the buttons are %s", got)
	}
	link := w.link(dee)
	lacks(t, w.get(link).want(http.StatusOK, "may not use "+value, `value="waive"`).Body.String(), `value="approve"`)
	w.post(link, "approve", "0").want(http.StatusConflict, "cannot be approved")
	w.post(link, "waive", "0").want(http.StatusConflict, "needs a reason")
	w.ask(form(link, "waive", "ticket 7", "0")).want(http.StatusOK, "Waived by "+dee)
	w.work()

	contains(t, w.slack.In(deploys)[0].String(), "Waived: db")
	contains(t, w.inbox(pt.Ann, 1).Text, "Approve db?", "Waived by "+dee+": ticket 7", withheld)
	w.ask(form(w.link(pt.Ann), "waive", "again", "0")).want(http.StatusConflict, "nothing to waive")
	w.click(w.channel(deploys, 2), "Approve", "UANN")
	w.wantStatuses(id, "db:applied")
}

func TestApprovingSeveralPlansLeavesOutTheDeniedOne(t *testing.T) {
	w := policed(t, "[{match: '**', approval: {team: sre}, waivers: [sre]}]")
	w.On(job.Plan, "db", pt.Plan(destructive))
	w.On(job.Plan, "app", pt.Work(func(j *pt.Job) (job.Result, error) {
		result, err := j.Do()
		result.Notes = []job.Note{{Script: "cost", Text: "<b>+$4</b>\na month"}}
		return result, err
	}))
	id := w.merge("cy", pt.Stack("app", "v1"), pt.Stack("db", "v1"))
	if got := labels(w.channel(deploys, 1)); got != "[Approve][Approve 1 stack][Reject all 2][Review and waive]" {
		t.Errorf("the buttons are %s", got)
	}
	mail := w.inbox(pt.Ann, 1)
	contains(t, mail.Text, "Approve or waive 2 stacks?", "Note: cost: <b>+$4</b> a month")
	lacks(t, mail.HTML+w.channel(deploys, 1).String(), "<b>+$4")
	w.post(w.link(pt.Ann), "approve", w.get(w.link(pt.Ann)).want(http.StatusOK, "Approve 1 stack<", withheld).plans()...).want(http.StatusOK, "Approved")
	w.wantStatuses(id, "app:applied db:awaiting_approval")
}

func TestAFinalDenialIsToldToItsAuthor(t *testing.T) {
	w := policed(t, bySRE)
	w.wantStatuses(w.waiting("db"), "db:blocked")
	mail := w.inbox(pt.Cy, 1)
	for _, text := range []string{mail.Text, mail.HTML, w.channel(deploys, 1).String()} {
		contains(t, text, "The deploy of db is blocked", "denied by policy: 1 denial", withheld)
		lacks(t, text, value)
	}
}
