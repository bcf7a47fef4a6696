//go:build deployed

package notices

import (
	"flag"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/browser"
	"github.com/stepform/stepform/internal/testkit/slacktest"
)

var screenshots = flag.String("screenshots", "", "a directory for pictures of the mail and the pages")

func TestMain(m *testing.M) { harness.Main(m) }

const (
	ann    = "ann@example.com"
	bob    = "bob@example.com"
	config = `version: 1
repositories: [{name: infra, provider: git, url: "$REPO", branch: main, poll: 1s}]
people:
  - {email: ann@example.com, slack: UANN, teams: [sre]}
  - {email: bob@example.com, teams: [sre]}
admins: [ann@example.com]
rules: [{match: "**", approval: {team: sre}}]
`
)

// serve returns once the deployment has taken the repository's head as its baseline.
func serve(t *testing.T, s *harness.Site, keys string, variables ...string) (*harness.Server, harness.Shell) {
	s.Commit(harness.Files{"README.md": "Infrastructure\n"})
	server := s.Serve(t, config+keys, variables...)
	shell := server.As(t, ann)
	harness.Eventually(t, "the baseline", func() bool {
		runs := shell.Runs(t)
		return len(runs) == 1 && runs[0].Status.Ended()
	})
	return server, shell
}

func push(s *harness.Site, subject string, files harness.Files) {
	s.Write(files)
	s.Git("add", "-A")
	s.Git("commit", "-m", subject)
}

func resource(name, body string) string {
	return fmt.Sprintf("resource \"terraform_data\" %q {\n%s\n}\n", name, body)
}

func provisioner(command string) string {
	return fmt.Sprintf("provisioner \"local-exec\" {\ncommand = %q\n}", command)
}

// phone is a browser at a phone's width, on which no page may scroll sideways.
type phone struct {
	*browser.Browser
	t *testing.T
}

func (p phone) shows(name string, status, want int, parts ...string) {
	p.t.Helper()
	if status != want {
		p.t.Fatalf("%s: status %d, want %d:\n%s", name, status, want, p.Text())
	}
	harness.Contains(p.t, p.Text(), parts...)
	if browser.Eval[bool](p.Browser, "document.documentElement.scrollWidth > innerWidth") {
		p.t.Errorf("%s is wider than a phone", name)
	}
	if *screenshots != "" {
		p.Screenshot(filepath.Join(*screenshots, name+".png"))
	}
}

// linkIn opens a mail, and returns where its button leads.
func (p phone) linkIn(name string, m message, parts ...string) string {
	p.t.Helper()
	p.shows(name, p.Open(m.Page), http.StatusOK, parts...)
	address := browser.Eval[string](p.Browser, `document.querySelector("a[rel*=noreferrer]").href`)
	harness.Contains(p.t, m.Text, address)
	return address
}

func TestFromAPushToAnEmailToTheLinkToAnApply(t *testing.T) {
	t.Parallel()
	s, mail := harness.New(t, harness.Terraform), startMailpit(t)
	server, shell := serve(t, s, `email: {from: "Stepform <stepform@example.com>", smtp: "smtp://`+mail.smtp+`", username: stepform, password: env:SMTP_PASSWORD}`, "SMTP_PASSWORD=secret")
	b, applied := phone{browser.New(t), t}, s.Mark("applied")
	b.Size(390, 844)

	push(s, "Add the orders database and its API", harness.Files{
		"envs/prod/api/main.tf": resource("service", `input = "2 replicas"`),
		"envs/prod/database/main.tf": resource("orders", `triggers_replace = "postgres 15"`+"\n"+provisioner(applied.Hit())) +
			resource("legacy_reporting_replica", `input = "eu-west-1"`),
	})
	first := b.linkIn("first-mail", mail.await(t, ann, 1), "Approve 2 stacks?", "Add the orders database", "Test <test@example.com> (unverified)", "terraform_data.orders")
	b.shows("first-list", b.Open(first), http.StatusOK, "3 to add")
	applied.Want(t, 0)
	b.Type("textarea", "Looks right")
	b.shows("approved", b.Follow("button[value=approve]"), http.StatusOK, "Approved", "Looks right")
	shell.Await(t, shell.Runs(t)[0].ID, run.Succeeded).Want(t, harness.Stacks{"envs/prod/api": run.Applied, "envs/prod/database": run.Applied})
	applied.Want(t, 1)
	b.shows("used", b.Open(first), http.StatusGone, "This link has been used")
	b.shows("altered", b.Open(first[:len(first)-3]), http.StatusBadRequest, "This link has been altered")

	push(s, "Move orders to PostgreSQL 17, and drop the reporting replica", harness.Files{
		"envs/prod/api/main.tf":      resource("service", `input = "4 replicas"`),
		"envs/prod/database/main.tf": resource("orders", `triggers_replace = "postgres 17"`+"\n"+provisioner("exit 1")),
	})
	m := mail.await(t, bob, 2)
	harness.Lacks(t, m.Text+m.HTML, "postgres 17", "4 replicas")
	second := b.linkIn("mail", m, "2 to destroy", "legacy_reporting_replica")
	b.shows("list", b.Open(second), http.StatusOK, "Approve all 2, destroying 2")
	b.shows("plan", b.Follow(`a[href="?plan=1"]`), http.StatusOK, "Approve envs/prod/database?", "postgres 17")
	if referrer := browser.Eval[string](b.Browser, "document.referrer"); referrer != server.URL+"/" {
		t.Errorf("the referrer is %s", referrer)
	}
	b.shows("one-approved", b.Follow("button[value=approve]"), http.StatusOK, "Go on to 1 waiting plan")
	b.DisableScript()
	b.Scheme("dark")
	b.shows("rest", b.Follow("a.primary"), http.StatusOK, "Approve envs/prod/api?", "No longer waiting for you")
	b.shows("rejected", b.Follow("button[value=reject]"), http.StatusOK, "Rejected")
	shell.Await(t, shell.Runs(t)[0].ID, run.RunFailed).Want(t, harness.Stacks{"envs/prod/api": run.Rejected, "envs/prod/database": run.Failed})
	// The commit's author is not among the people, so the admin hears of it.
	b.Scheme("light")
	b.linkIn("failure-mail", mail.await(t, ann, 3), "The deploy of envs/prod/database failed")

	if !slices.ContainsFunc(shell.Audit(t), func(e api.RunEvent) bool {
		return e.Action == "approve" && e.Actor == ann && e.Channel == "email" && e.Detail == "Looks right" && e.Digest != ""
	}) {
		t.Errorf("audit trail: %+v", shell.Audit(t))
	}
	server.Stop(t)
	harness.Lacks(t, server.SoFar().Output(), filepath.Base(first), filepath.Base(second))
}

func TestFromAPushToAButtonToAnApply(t *testing.T) {
	t.Parallel()
	s, workspace := harness.New(t, harness.Terraform), slacktest.New(t, "#deploys")
	server, _ := serve(t, s, workspace.Config("deploys"), "SLACK_TOKEN="+slacktest.Token, "SLACK_SIGNING_SECRET="+slacktest.SigningSecret)
	applied := s.Mark("applied")
	push(s, "Add a queue", harness.Files{"queue/main.tf": resource("queue", provisioner(applied.Hit()))})
	says := func(text string) slacktest.Message {
		harness.Eventually(t, "Slack says "+text, func() bool {
			all := workspace.In("#deploys")
			return len(all) == 1 && strings.Contains(all[0].String(), text)
		})
		return workspace.In("#deploys")[0]
	}
	click := workspace.Press(says("Approve queue?"), "Approve", "UANN", "")
	answer, err := http.DefaultClient.Do(workspace.Request(server.URL+slack.Route, click, slacktest.SigningSecret, time.Now()))
	if err != nil {
		t.Fatal(err)
	}
	if answer.Body.Close(); answer.StatusCode != http.StatusOK {
		t.Fatalf("the click got %s", answer.Status)
	}
	harness.Contains(t, says("Applied: queue").String(), "Approved by "+ann)
	applied.Want(t, 1)
}
