package notify_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestEachApproverGetsOneMailForARun(t *testing.T) {
	w := newWorld(t, bySRE)
	slow := w.Hold(job.Plan, "c")
	id := w.waiting("a", "b", "c")
	w.inbox(pt.Ann, 0)
	w.channel(deploys, 0)

	slow.Started().Release(pt.Succeed)
	w.work()
	m := w.inbox(pt.Ann, 1)
	if want := "[infra] Approve 3 stacks? 4 to destroy, 3 to add, 2 to change"; m.Subject != want {
		t.Errorf("subject %q, want %q", m.Subject, want)
	}
	for _, body := range []string{m.Text, m.HTML, w.channel(deploys, 1).String()} {
		contains(t, body, w.Show(id).Commit[:8], "Retire the old bucket", "aws_s3_bucket.old", "aws_db_instance.main", "engine", "tags", "1 approval from sre")
		lacks(t, body, value)
	}
	contains(t, m.Text, "Author: "+pt.Cy)
	if w.link(pt.Ann) == w.link(pt.Bob) {
		t.Error("two people have the same link")
	}
	w.post(w.link(pt.Bob), "approve", "0").want(http.StatusOK)
	w.after(time.Hour)
	for who, n := range map[string]int{pt.Ann: 1, pt.Bob: 1, pt.Cy: 0, pt.Admin: 0, dee: 0} {
		w.inbox(who, n)
	}
}

func TestAPlanDoesNotWaitLongForASlowOne(t *testing.T) {
	w := newWorld(t, "[{match: '**', approval: {team: sre}}]")
	slow := w.Hold(job.Plan, "b")
	w.waiting("a", "b")
	w.after(3*time.Minute + 2*time.Second)
	contains(t, w.inbox(pt.Ann, 1).Subject, "Approve a?")

	slow.Started().Release(pt.Succeed)
	w.work()
	// The newest mail covers all that waits, and each plan has one message in Slack.
	contains(t, w.inbox(pt.Ann, 2).Subject, "Approve 2 stacks?")
	contains(t, w.channel(deploys, 2).Text, "Approve b?")
}

func TestALaterGateIsToldInItsTurn(t *testing.T) {
	w := newWorld(t, "[{match: '**', approval: [{team: sre}, {teams: [security, sre]}]}]")
	id := w.waiting("app")
	w.inbox(dee, 0)
	bobs, first := w.link(pt.Bob), w.channel(deploys, 1)
	w.post(w.link(pt.Ann), "approve", "0").want(http.StatusOK, "passed on to the next gate")
	w.work()
	contains(t, w.inbox(dee, 1).Text, "gate 2 of 2")
	w.inbox(pt.Ann, 1)
	w.inbox(pt.Bob, 2)

	// What was made for the first gate does not count at the second.
	w.post(bobs, "approve", "0").want(http.StatusGone, "This has been decided")
	w.click(first, "Approve", "UBOB")
	w.wantStatuses(id, "app:awaiting_approval")
	w.click(w.channel(deploys, 2), "Approve", "UDEE")
	w.wantStatuses(id, "app:applied")
}

func TestAReminderGoesOnceToThoseWhoHaveNotDecided(t *testing.T) {
	w := newWorld(t, "[{match: '**', approval: {team: sre, count: 2, reminder: 4h}}]")
	w.waiting("a", "b")
	asked := w.channel(deploys, 1)
	w.post(w.link(pt.Ann), "approve", "0", "1").want(http.StatusOK, "has 1 of 2 approvals")
	w.after(3 * time.Hour)
	w.inbox(pt.Bob, 1)

	w.after(time.Hour + time.Minute)
	w.after(5 * time.Hour)
	contains(t, w.inbox(pt.Bob, 2).Subject, "Reminder: approve 2 stacks?")
	w.inbox(pt.Ann, 1)
	reminder := w.channel(deploys, 2)
	if reminder.Thread != asked.TS || !reminder.Broadcast {
		t.Errorf("the reminder is no reply that the channel sees: %+v", reminder)
	}
	contains(t, reminder.String(), "<@UBOB>")
	lacks(t, reminder.String(), "<@UANN>")
}

func TestOneRecipientsFailureNeitherBlocksNorRepeatsTheOthers(t *testing.T) {
	w := newWorld(t, bySRE)
	w.bounces = pt.Ann
	id := w.merge("cy", pt.Stack("app", "v1", "network"), pt.Stack("network", "v1"))
	w.inbox(pt.Bob, 1)
	contains(t, w.warnings(id), "email to "+pt.Ann, "550")
	for range 3 {
		w.after(20 * time.Minute)
	}
	w.post(w.link(pt.Bob), "approve", "1").want(http.StatusOK)
	w.work()
	contains(t, w.inbox(pt.Bob, 2).Subject, "Approve app?")

	w.bounces = ""
	w.after(20 * time.Minute)
	contains(t, w.inbox(pt.Ann, 1).Subject, "Approve app?")
	w.inbox(pt.Bob, 2)
	if left := w.warnings(id); left != "" {
		t.Errorf("the run still shows %v", left)
	}
}

func TestAFailedDeployTellsTheChannelAndTheAuthor(t *testing.T) {
	w := newWorld(t, bySRE)
	w.On(job.Apply, "app", pt.Fail("the apply failed: no quota\nwith password = "+value))
	id := w.waiting("app")
	w.Approve(id, "app")
	w.work()
	w.after(time.Hour)
	m, told := w.inbox(pt.Cy, 1), w.channel(deploys, 2)
	for _, body := range []string{m.Text, m.HTML, told.String(), w.slack.In(deploys)[0].String()} {
		contains(t, body, "no quota", base+"/runs/"+id)
		lacks(t, body, value)
	}
	contains(t, m.Subject, "The deploy of app failed")
	contains(t, told.String(), "<@UCY>")
	w.inbox(pt.Admin, 0)
}

func TestFailuresAfterTheFirstAreGathered(t *testing.T) {
	w := newWorld(t, bySRE)
	b, c := w.Hold(job.Plan, "b"), w.Hold(job.Plan, "c")
	w.On(job.Plan, "a", pt.Fail("broken"))
	w.waiting("a", "b", "c", "d")
	w.inbox(pt.Cy, 1)
	for _, held := range []*pt.Held{b, c} {
		held.Started().Release(pt.Fail("broken"))
		w.work()
	}
	w.inbox(pt.Cy, 1)
	w.after(4 * time.Minute)
	contains(t, w.inbox(pt.Cy, 2).Subject, "The deploy of 2 stacks failed")
}

func TestAnExpiredDeployTellsTheChannelAndTheAuthor(t *testing.T) {
	w := newWorld(t, bySRE)
	id := w.waiting("app")
	w.Advance(25 * time.Hour)
	w.TimeOut(id, "app")
	w.work()
	contains(t, w.inbox(pt.Cy, 1).Subject, "Nobody decided on app in time")
	contains(t, w.channel(deploys, 2).String(), "stepform retry "+id)
	if asked := w.slack.In(deploys)[0]; len(asked.Buttons()) > 0 {
		t.Errorf("an expired plan still has buttons:\n%s", asked)
	}
}

func TestAPlanThatNobodyCanApproveSaysSoAtOnce(t *testing.T) {
	w := newWorld(t, "[{match: '**', approval: {team: sre, count: 2}}]")
	w.Hold(job.Plan, "slow")
	w.merge("ann", pt.Stack("app", "v1"), pt.Stack("slow", "v1"))
	for _, text := range []string{w.inbox(pt.Ann, 1).Text, w.inbox(pt.Admin, 1).Text, w.channel(deploys, 1).String()} {
		contains(t, text, "nobody can approve this plan")
	}
	w.inbox(pt.Bob, 0)
}

func TestARunThatFailsWithoutAuthorsTellsTheAdmins(t *testing.T) {
	w := newWorld(t, bySRE)
	w.On(job.Checkout, "", pt.Fail("the repository is gone\n"+value))
	w.waiting("app")
	for _, text := range []string{w.inbox(pt.Admin, 1).Text, w.channel(deploys, 1).String()} {
		contains(t, text, "A deploy failed", "the repository is gone")
		lacks(t, text, value)
	}
}

func TestWithNoAuthorAndNoAdminTroubleStillReachesSomeone(t *testing.T) {
	w := newWorld(t, bySRE+"\naccess: [{match: '**', teams: {security: viewer}}]")
	w.Access.Config.Admins = nil
	w.On(job.Apply, "app", pt.Fail("no quota"))
	w.merge("stranger", pt.Stack("app", "v1"))
	w.post(w.link(pt.Bob), "approve", "0").want(http.StatusOK)
	w.work()
	contains(t, w.inbox(pt.Bob, 2).Subject, "The deploy of app failed")
	w.inbox(pt.Ann, 1)

	w.On(job.Plan, "app", pt.Fail("broken"))
	w.merge("stranger", pt.Stack("app", "v2"))
	contains(t, w.inbox(pt.Ann, 2).Subject, "The deploy of app failed")
	w.inbox(dee, 0)
}

func TestWithoutAForgeTheCommitsAuthorIsNamedAndToldAndDecidesNothing(t *testing.T) {
	w := newWorld(t, bySRE)
	w.On(job.Apply, "app", pt.Fail("no quota"))
	w.CommitFindings("", job.Findings{Catalog: stack.Catalog{Stacks: []stack.Stack{pt.Stack("app", "v1")}}, Author: "Ann Lee <Ann@example.com>"})
	if _, err := w.Control.Submit(t.Context(), access.Itself, run.Request{}, run.Origin{}); err != nil {
		t.Fatal(err)
	}
	w.work()
	m := w.inbox(pt.Ann, 1)
	for _, text := range []string{m.Text, m.HTML, w.channel(deploys, 1).String(), w.get(w.link(pt.Ann)).Body.String()} {
		contains(t, text, "Ann Lee", "(unverified)")
	}
	w.post(w.link(pt.Bob), "approve", "0").want(http.StatusOK)
	w.work()
	contains(t, w.inbox(pt.Ann, 2).Subject, "failed")
	w.inbox(pt.Admin, 1)
}

func TestAPlanOfWhichNobodyCanBeToldSaysSo(t *testing.T) {
	w := newWorld(t, "[{match: '**', approval: {team: leads}}]\nsign_in: {issuer: 'http://127.0.0.1:1', client_id: id, groups_claim: groups}")
	w.Access.Config.Slack = nil
	id := w.waiting("app")
	contains(t, w.warnings(id), "nobody in people may approve app")
	if err := w.Control.Decide(t.Context(), access.Actor{Name: "lead@example.com", Teams: []string{"leads"}}, id, true, nil, ""); err != nil {
		t.Fatal(err)
	}
	w.work()
	lacks(t, w.warnings(id), "nobody")
}

func TestWhatNeedsNobodyTellsNobody(t *testing.T) {
	w := newWorld(t, "[{match: '**', approval: none}]")
	w.SetWorld("app", "v0")
	id := w.merge("cy", pt.Stack("app", "v1"))
	w.Submit(run.Request{Kind: run.Drift, Select: run.All})
	w.after(time.Hour)
	if w.wantStatuses(id, "app:applied"); len(w.mail) > 0 || w.slack.Calls() > 0 {
		t.Errorf("mail: %v, and %d calls to Slack", w.mail, w.slack.Calls())
	}
}
