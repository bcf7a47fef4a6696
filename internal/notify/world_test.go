package notify_test

import (
	"context"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/notify"
	"github.com/stepform/stepform/internal/notify/email"
	"github.com/stepform/stepform/internal/notify/link"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
	"github.com/stepform/stepform/internal/testkit/slacktest"
)

const (
	base    = "https://stepform.example.com"
	deploys = "#deploys"
	dee     = "dee@example.com"
	people  = `version: 1
repositories: [{name: infra, provider: git, url: /srv/git/infra, branch: main}]
people:
  - {email: admin@example.com}
  - {email: ann@example.com, github: ann, slack: UANN, teams: [sre]}
  - {email: bob@example.com, github: bob, slack: UBOB, teams: [sre]}
  - {email: cy@example.com, github: cy, slack: UCY}
  - {email: dee@example.com, slack: UDEE, teams: [security]}
admins: [admin@example.com]
email: {from: stepform@example.com}
`
	bySRE = "[{match: '**', approval: {team: sre}}]"
	// value is in every plan of destructive, and must reach no message.
	value = "hunter2"
)

var destructive = plan.Summary{
	Facts: plan.Facts{Changes: true, Counts: plan.Counts{Add: 1, Change: 1, Destroy: 2}},
	Resources: []plan.Resource{
		{Address: "aws_s3_bucket.old", Action: "delete", Attributes: []plan.Attribute{{Path: "bucket", Before: value}}},
		{Address: "aws_db_instance.main", Action: "replace", Attributes: []plan.Attribute{{Path: "engine", After: value, ForcesReplace: true}}},
		{Address: "aws_instance.web", Action: "update", Attributes: []plan.Attribute{{Path: "tags." + value, After: value}}},
	},
}

// world is a deployment with mail and Slack, whose tasks wait until the test calls work.
type world struct {
	*pt.Rig
	t        *testing.T
	slack    *slacktest.Server
	notifier *notify.Notifier
	links    *link.Handler
	actions  *slack.Actions

	mu      sync.Mutex
	mail    map[string][]email.Message
	bounces string
}

func newWorld(t *testing.T, rules string) *world {
	t.Parallel()
	return another(t, rules)
}

func another(t *testing.T, rules string) *world {
	w := &world{t: t, slack: slacktest.New(t, deploys, "#prod", "#news"), mail: map[string][]email.Message{}}
	w.Rig = pt.New(t, people+w.slack.Config(deploys)+"rules: "+rules+"\n")
	address := func(context.Context) (string, error) { return base, nil }
	w.notifier = &notify.Notifier{
		DB: w.DB, Access: w.Access, Control: w.Control, URL: address, Mail: w.receive, Slack: slack.Client{Config: w.Access.Config.Slack, Secrets: w.slack.Secret},
	}
	w.links = &link.Handler{DB: w.DB, Access: w.Access, Control: w.Control, URL: address}
	secret := func(context.Context) (string, error) { return slacktest.SigningSecret, nil }
	w.actions = &slack.Actions{Secret: secret, Take: w.notifier.Take, Log: w.DB.Logger()}
	return w
}

func (w *world) receive(_ context.Context, to string, m email.Message) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if to == w.bounces {
		return fmt.Errorf("550 no mailbox for %s", to)
	}
	w.mail[to] = append(w.mail[to], m)
	return nil
}

// work lets the runs and the tasks go as far as they can.
func (w *world) work() {
	w.t.Helper()
	// A click's task moves a run, which makes more tasks.
	for range 2 {
		w.Quiet()
		if _, err := w.DB.Outbox.Work(w.t.Context(), w.notifier.Tasks()); err != nil {
			w.t.Fatal(err)
		}
	}
}

func (w *world) after(d time.Duration) {
	w.t.Helper()
	w.Advance(d)
	w.work()
}

// merge lands a pull request by a GitHub login, and deploys it as a webhook would.
func (w *world) merge(author string, stacks ...stack.Stack) string {
	w.t.Helper()
	w.Land(run.Change{Number: "12", Title: "Retire the old bucket", URL: "https://github.example.com/pull/12", Authors: []string{"github:" + author}}, stacks...)
	r, err := w.Control.Submit(w.t.Context(), access.Itself, run.Request{}, run.Origin{})
	if err != nil {
		w.t.Fatal(err)
	}
	w.work()
	return r.ID
}

// waiting is merge by Cy, of stacks that all have a destructive plan.
func (w *world) waiting(names ...string) string {
	w.t.Helper()
	var stacks []stack.Stack
	for _, name := range names {
		w.On(job.Plan, name, pt.Plan(destructive))
		stacks = append(stacks, pt.Stack(name, "v1"))
	}
	return w.merge("cy", stacks...)
}

// inbox requires that someone has had n mails, and returns the last.
func (w *world) inbox(who string, n int) (last email.Message) {
	w.t.Helper()
	var subjects []string
	for _, last = range w.mail[who] {
		subjects = append(subjects, last.Subject)
	}
	if len(subjects) != n {
		w.t.Fatalf("%s has %d mails, want %d: %q\n%s", who, len(subjects), n, subjects, w.Describe())
	}
	return last
}

// channel requires that a channel has n messages, and returns the last.
func (w *world) channel(name string, n int) (last slacktest.Message) {
	w.t.Helper()
	all := w.slack.In(name)
	if len(all) != n {
		w.t.Fatalf("%s has %d messages, want %d: %v\n%s", name, len(all), n, all, w.Describe())
	}
	if n > 0 {
		last = all[n-1]
	}
	return last
}

var linkPattern = regexp.MustCompile(base + link.Route + `[\w-]+`)

// link is the one in someone's newest mail.
func (w *world) link(who string) string {
	w.t.Helper()
	return linkPattern.FindString(w.inbox(who, max(1, len(w.mail[who]))).Text)
}

type answer struct {
	*httptest.ResponseRecorder
	t *testing.T
}

func (w *world) ask(r *http.Request) answer {
	recorder := httptest.NewRecorder()
	w.links.ServeHTTP(recorder, r)
	if r.Method == http.MethodPost && recorder.Code == http.StatusSeeOther {
		return w.get(base + recorder.Header().Get("Location"))
	}
	return answer{recorder, w.t}
}

func (w *world) get(address string) answer {
	return w.ask(httptest.NewRequest(http.MethodGet, address, nil))
}

func form(address, decision, comment string, plans ...string) *http.Request {
	body := url.Values{"decision": {decision}, "comment": {comment}, "plan": plans}
	r := httptest.NewRequest(http.MethodPost, address, strings.NewReader(body.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}

func (w *world) post(address, decision string, plans ...string) answer {
	return w.ask(form(address, decision, "", plans...))
}

func (a answer) want(status int, parts ...string) answer {
	a.t.Helper()
	if a.Code != status {
		a.t.Fatalf("status %d, want %d:\n%s", a.Code, status, a.Body)
	}
	contains(a.t, html.UnescapeString(a.Body.String()), parts...)
	return a
}

// plans lists what the page's form would post.
func (a answer) plans() (plans []string) {
	_, form, _ := strings.Cut(a.Body.String(), `method="post"`)
	for _, match := range regexp.MustCompile(`name="plan" value="(\d+)"`).FindAllStringSubmatch(form, -1) {
		plans = append(plans, match[1])
	}
	return plans
}

// press delivers a click, and returns the status of the answer.
func (w *world) press(m slacktest.Message, label, user, comment string) int {
	recorder := httptest.NewRecorder()
	w.actions.ServeHTTP(recorder, w.slack.Request(base+slack.Route, w.slack.Press(m, label, user, comment), slacktest.SigningSecret, time.Now()))
	return recorder.Code
}

func (w *world) click(m slacktest.Message, label, user string) {
	w.t.Helper()
	if status := w.press(m, label, user, ""); status != http.StatusOK {
		w.t.Fatalf("the click got %d", status)
	}
	w.work()
}

// whisper is the last thing that a member alone was told.
func (w *world) whisper(user string) string {
	w.t.Helper()
	all := w.slack.Whispers(user)
	if len(all) == 0 {
		w.t.Fatalf("%s was told nothing", user)
	}
	return all[len(all)-1].String()
}

func (w *world) wantStatuses(id, want string) {
	w.t.Helper()
	if w.Quiet(); w.Statuses(id) != want {
		w.t.Fatalf("got %s, want %s", w.Statuses(id), want)
	}
}

func (w *world) warnings(id string) string { return strings.Join(w.Show(id).Warnings, "\n") }

func (w *world) applies(id string) int {
	return len(slices.DeleteFunc(w.Jobs(id), func(name string) bool { return !strings.HasPrefix(name, "apply") }))
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("found %q in:\n%s", part, text)
		}
	}
}
