package notify_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestDriftIsToldWhenItMovesAndNotOnEveryCheck(t *testing.T) {
	w := newWorld(t, bySRE)
	w.Commit(pt.Stack("db", "v1"))
	w.Deploy(run.Request{})
	w.work()
	seen := 0
	// told takes what the one new message must say, or nothing if there must be none.
	told := func(parts ...string) {
		t.Helper()
		w.work()
		mails, posts := w.mail[pt.Ann][seen:], w.slack.In(deploys)[seen:]
		if seen += len(mails); len(mails) != min(len(parts), 1) || len(posts) != len(mails) {
			t.Fatalf("want %q, got the mails %v and the posts %v", parts, mails, posts)
		}
		for i, m := range mails {
			for _, text := range []string{m.Text, m.HTML, posts[i].String()} {
				if strings.Contains(text, value) || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }) {
					t.Fatalf("want %q and no value in:\n%s", parts, text)
				}
			}
		}
	}
	check := func(scripts ...pt.Script) {
		w.On(job.Drift, "db", scripts...)
		w.Submit(run.Request{Kind: run.Drift})
	}
	check()
	told()
	check(pt.Plan(destructive))
	told("Drift found in db", "2 to destroy", "aws_s3_bucket.old", base+"/drift?repository=infra")
	check(pt.Plan(destructive))
	told()

	elsewhere := destructive
	elsewhere.Resources = slices.Clone(destructive.Resources)
	elsewhere.Resources[2].Address = "aws_instance.other"
	check(pt.Plan(elsewhere))
	told("Drift changed in db", "aws_instance.other")

	check(pt.Fail("no credentials\nthe password was " + value))
	told("Drift checks fail for db", "no credentials")
	check(pt.Fail("still none"))
	told()
	check(pt.Plan(elsewhere))
	told()
	w.Deploy(run.Request{Stacks: []string{"db"}})
	told("Drift cleared in db", "after a deploy")
	w.after(time.Hour)
	check()
	told()
	if len(w.mail[pt.Bob]) != seen || len(w.mail) != 2 {
		t.Errorf("mail went to %d people, and should go to the team alone", len(w.mail))
	}
}

func TestDriftOfManyStacksIsOneMessageThatOutlastsABounce(t *testing.T) {
	w := newWorld(t, "[{match: '**'}]")
	var stacks []stack.Stack
	for i := range 30 {
		stacks = append(stacks, pt.Stack(fmt.Sprintf("<!channel>/%s%d", strings.Repeat("long/", 30), i), "v1"))
	}
	w.Commit(stacks...)
	w.Deploy(run.Request{Select: run.Changed})
	w.bounces = pt.Admin
	w.Submit(run.Request{Kind: run.Drift})
	w.work()
	w.bounces = ""
	w.after(time.Minute)
	mails, posts := w.mail[pt.Admin], w.slack.In(deploys)
	if len(mails) != 1 || mails[0].Subject != "[infra] Drift found in 30 stacks" || !strings.Contains(mails[0].Text, "and 10 more stacks") {
		t.Errorf("mails: %v", mails)
	}
	if len(posts) != 1 || len(posts[0].Calls()) > 0 || !strings.Contains(posts[0].String(), "more stacks") {
		t.Errorf("posts: %v", posts)
	}
}
