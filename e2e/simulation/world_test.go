package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/follow"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/notify"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/report"
	"github.com/stepform/stepform/internal/retention"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/steps"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/testkit/followtest"
)

// Ann and Bob approve, Dee waives and passes a flow's second gate, and Cy writes every change.
const (
	ann, bob, cy, dee = "ann@example.com", "bob@example.com", "cy@example.com", "dee@example.com"

	applyRole = "arn:aws:iam::111111111111:role/apply"
)

// The two repositories have stacks of the same names, and share the slots. Most happens in the first.
var repositories = []string{"acme/infra", "acme/other"}

func (s schedule) yaml() string {
	approval := []string{"none", "{team: sre}", "{team: sre, count: 2}"}[s.Approvals]
	messages := map[string]string{"mail": "email: {from: stepform@example.com}", "chat": "slack: {webhook: 'env:HOOK'}"}[s.Messages]
	rule := fmt.Sprintf("match: '**', approval: %s, plan_role: 'arn:aws:iam::111111111111:role/plan', apply_role: '%s', drift: {schedule: rate(7 days), remediate: %t}",
		approval, applyRole, s.Remediate)
	return fmt.Sprintf(`version: 1
max_jobs: %d
retention_days: 1
repositories:
  - {name: acme/infra, provider: github, token: 'env:T', previews: true}
  - {name: acme/other, provider: github, token: 'env:T', previews: true}
people:
  - {email: ann@example.com, teams: [sre]}
  - {email: bob@example.com, teams: [sre]}
  - {email: cy@example.com, github: cy}
  - {email: dee@example.com, teams: [security]}
admins: [ann@example.com]
policies: [policy]
waivers: [security]
rules:
  - {repository: acme/infra, %[2]s}
  - {repository: acme/other, %[2]s}
%[3]s
`, s.Slots, rule, messages)
}

// site is a deployment, and all that it talks to.
type site struct {
	schedule
	*weather
	seen map[string]int

	db       *records.DB
	control  *control.Control
	broker   *broker.Broker
	follower *follow.Follower
	tasks    map[outbox.Kind]outbox.Handler
	// due has the time of each kind of task's next worker, and workers counts those at work.
	due     map[outbox.Kind]time.Time
	workers map[outbox.Kind]int

	table  *table
	bucket *bucket
	// touched has the time of the last commit that named each record.
	touched    map[store.Key]time.Time
	executions map[string]*execution
	tokens     map[string]task
	// builds counts the runners' processes, and working those that have a stack's job.
	builds, working int

	worlds  map[string]*world
	story   []func() string
	failure error
}

// world is one of a site's repositories, and what really happened to its stacks.
type world struct {
	*site
	repository string
	forge      *followtest.Forge
	commits    map[string]tree
	runs       []string
	// ready is what a probe finds.
	ready bool
	// beforeClaim, if set, is told of a run whose apply's claim is about to be committed.
	beforeClaim func(run string)
	witness
}

// configs spares most schedules the parsing.
var configs = map[string]*deployment.Config{}

func newSite(s schedule, counts *counts) (_ *site, err error) {
	text := s.yaml()
	if configs[text] == nil {
		if configs[text], err = deployment.Parse("deployment.yaml", []byte(text)); err != nil {
			return nil, err
		}
	}
	w := &site{
		schedule: s, weather: &weather{seed: s.Dice, slow: s.Slow, tally: counts.calls, alarms: map[int64]bool{}}, seen: counts.events,
		due: map[outbox.Kind]time.Time{}, workers: map[outbox.Kind]int{}, table: newTable(), bucket: newBucket(), touched: map[store.Key]time.Time{},
		executions: map[string]*execution{}, tokens: map[string]task{}, worlds: map[string]*world{},
	}
	db, rules := records.New(recordsPort{w}, objects{w}, slog.New(slog.DiscardHandler)), &access.Authorizer{Config: configs[text], Embedded: s.Embedded}
	w.db, w.control, db.Outbox.Sole = db, control.New(db, rules, machine{w}), s.Embedded
	w.control.Steps.Judge = steps.Judge{Evaluate: judge, Mandatory: func([]string) policy.Set { return policy.Set{Mandatory: true} }}
	secrets := func(context.Context, deployment.Secret) (string, error) { return "http://127.0.0.1/hook", nil }
	address := func(context.Context) (string, error) { return "https://stepform.example.com", nil }
	w.broker = &broker.Broker{DB: db, Access: rules, Secrets: secrets, Mint: w.mint}
	remote := func(r deployment.Repository) forge.Remote { return host{w.worlds[r.Name].forge, w} }
	w.follower = &follow.Follower{DB: db, Access: rules, Control: w.control, Remote: remote}
	w.control.Steps.Landed, w.tasks = w.follower.Landed, w.follower.Tasks()
	chat := slack.Client{Config: rules.Config.Slack, Secrets: secrets}
	maps.Copy(w.tasks, (&notify.Notifier{DB: db, Access: rules, Control: w.control, URL: address, Mail: w.mail, Slack: chat}).Tasks())
	w.tasks[outbox.Show] = (&report.Reporter{Follower: w.follower, URL: address}).Show
	w.tasks[outbox.Remediate] = w.control.Drift().RemediateByRule
	w.tasks[outbox.Prune] = func(ctx context.Context, _ string, _ []json.RawMessage) error {
		return retention.Pruner{DB: db, Access: rules}.Prune(ctx)
	}
	for _, name := range repositories {
		err = errors.Join(err, w.connect(name))
	}
	return w, err
}

// connect adds a repository whose stacks exist already.
func (s *site) connect(repository string) error {
	w := &world{site: s, repository: repository, commits: map[string]tree{}, witness: newWitness(), forge: &followtest.Forge{
		Pulls: map[string]*forge.Pull{}, Threads: map[string][]forge.Comment{}, Labels: map[string][]string{},
		Checks: map[string]forge.Check{}, Landings: map[string]forge.Landing{},
	}}
	s.worlds[repository] = w
	w.cloud = map[string]*resources{"app": {has: "v1v1"}, "net": {has: "v1"}, "web": {has: "v1"}}
	first, ctx := state.Version{Lineage: "net", Object: state.Store{DB: &records.DB{}}.Key(w.netState(), state.NewUpload())}, context.Background()
	_, err := state.Store{DB: s.db}.Commit(ctx, w.netState(), first, func(records.Tx, state.Head) error { return nil })
	w.states = []savedState{{key: first.Object, body: stateFile(0, "v1")}}
	return errors.Join(err, w.bucket.Put(ctx, first.Object, w.states[0].body))
}

func (w *world) netState() state.ID { return state.ID{Repository: w.repository, State: "net"} }

// each calls do for both repositories.
func (s *site) each(do func(*world)) {
	for _, name := range repositories {
		do(s.worlds[name])
	}
}

func judge(_ context.Context, c policy.Case) ([]policy.Finding, error) {
	if !bytes.Contains(c.Plan, []byte(canary+denied)) {
		return nil, nil
	}
	return []policy.Finding{{Level: policy.Deny, Rule: "deny", Mandatory: true, Message: canary + " is not allowed", Public: "(value) is not allowed"}}, nil
}

func (w *site) mint(ctx context.Context, session awsutil.Session) (job.Credentials, error) {
	return ask(ctx, w, "credentials", session.Stack, func() (job.Credentials, error) {
		if session.Role == applyRole {
			ctx.Value(runnerKey{}).(*runner).mayWrite(session)
		}
		return job.Credentials{AccessKeyID: session.Role}, nil
	})
}

// start invokes a handler after a while, and nobody waits for it.
func (w *site) start(delay time.Duration, name string, handle func(context.Context) error) {
	w.after(delay, name, func() {
		if err := w.invoke(name, handle); err != nil {
			w.note("%s: %v", name, err)
		}
	})
}

// work has a kind of task done within the delay, and again whenever more is due.
func (w *site) work(kind outbox.Kind, delay time.Duration) {
	at := time.Now().Add(delay)
	if due, set := w.due[kind]; set && !due.After(at) {
		return
	}
	w.due[kind] = at
	w.after(delay, string(kind), func() {
		if !w.due[kind].Equal(at) {
			return
		}
		if delete(w.due, kind); w.Embedded && w.workers[kind] > 0 {
			w.work(kind, 10*time.Second)
			return
		}
		var next time.Time
		w.workers[kind]++
		err := w.invoke("task", func(ctx context.Context) (err error) {
			next, err = w.db.Outbox.Work(ctx, map[outbox.Kind]outbox.Handler{kind: w.tasks[kind]})
			return err
		})
		if w.workers[kind]--; err != nil {
			w.work(kind, time.Minute)
		} else if !next.IsZero() {
			w.work(kind, max(0, time.Until(next)))
		}
	})
}

// note adds to the story, which is worded only when a promise is broken.
func (w *site) note(format string, args ...any) {
	if now := time.Now().UTC(); w.failure == nil {
		w.story = append(w.story, func() string { return now.Format("02 15:04:05.000 ") + fmt.Sprintf(format, args...) })
	}
}

func (w *site) broken(promise int, format string, args ...any) {
	if w.failure != nil || w.over {
		return
	}
	var story strings.Builder
	for _, line := range w.story[max(0, len(w.story)-200):] {
		story.WriteString("\n" + line())
	}
	w.failure = fmt.Errorf("promise %d is broken: %s\n%s\n\n%s", promise, fmt.Sprintf(format, args...), story.String(), w.describe())
}
