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

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/follow"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/notify"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/pipeline"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/report"
	"github.com/stepform/stepform/internal/store/kept"
	"github.com/stepform/stepform/internal/testkit/followtest"
)

// Ann and Bob approve, Dee waives and passes a flow's second gate, and Cy writes every change.
const (
	ann, bob, cy, dee = "ann@example.com", "bob@example.com", "cy@example.com", "dee@example.com"

	applyRole  = "arn:aws:iam::111111111111:role/apply"
	chorePrune = "prune"
	repository = followtest.Repository
)

var netState = kept.ID{Repository: repository, State: "net"}

func (s schedule) yaml() string {
	approval := []string{"none", "{team: sre}", "{team: sre, count: 2}"}[s.Approvals]
	messages := map[string]string{"mail": "email: {from: stepform@example.com}", "chat": "slack: {webhook: 'env:HOOK'}"}[s.Messages]
	return fmt.Sprintf(`version: 1
max_jobs: %d
retention_days: 1
repositories: [{name: acme/infra, provider: github, token: 'env:T', previews: true}]
people:
  - {email: ann@example.com, teams: [sre]}
  - {email: bob@example.com, teams: [sre]}
  - {email: cy@example.com, github: cy}
  - {email: dee@example.com, teams: [security]}
admins: [ann@example.com]
policies: [policy]
waivers: [security]
rules:
  - match: '**'
    approval: %s
    plan_role: arn:aws:iam::111111111111:role/plan
    apply_role: %s
    drift: {schedule: rate(7 days), remediate: %t}
%s
`, s.Slots, approval, applyRole, s.Remediate, messages)
}

// world is a deployment, all that it talks to, and what really happened.
type world struct {
	schedule
	*weather
	seen map[string]int

	pipeline *pipeline.Pipeline
	broker   *broker.Broker
	follower *follow.Follower
	chores   map[string]outbox.Handler
	// due has the time of each kind of chore's next worker, and workers counts those at work.
	due     map[string]time.Time
	workers map[string]int

	table      *table
	bucket     *bucket
	forge      *followtest.Forge
	commits    map[string]tree
	executions map[string]*execution
	runs       []string
	tokens     map[string]task
	// builds counts the runners' processes, and working those that have a stack's job.
	builds, working int
	// ready is what a probe finds.
	ready bool

	witness
	story   []func() string
	failure error
}

func newWorld(s schedule, counts *counts) (*world, error) {
	config, err := deployment.Parse("deployment.yaml", []byte(s.yaml()))
	if err != nil {
		return nil, err
	}
	w := &world{
		schedule: s, weather: &weather{seed: s.Dice, slow: s.Slow, tally: counts.calls, alarms: map[int64]bool{}}, seen: counts.events,
		due: map[string]time.Time{}, workers: map[string]int{}, table: newTable(), bucket: newBucket(), commits: map[string]tree{},
		executions: map[string]*execution{}, tokens: map[string]task{}, witness: newWitness(),
		forge: &followtest.Forge{
			Pulls: map[string]*forge.Pull{}, Threads: map[string][]forge.Comment{}, Labels: map[string][]string{},
			Checks: map[string]forge.Check{}, Landings: map[string]forge.Landing{},
		},
	}
	log := slog.New(slog.DiscardHandler)
	p := &pipeline.Pipeline{
		Records: records{w}, Objects: objects{w}, Machine: machine{w}, Config: config, Log: log, Supervised: s.Embedded,
		Chores: &outbox.Queue{Records: records{w}, Log: log, Sole: s.Embedded},
		Judge:  pipeline.Judge{Evaluate: judge, Mandatory: func([]string) policy.Set { return policy.Set{Mandatory: true} }},
	}
	secrets := func(context.Context, deployment.Secret) (string, error) { return "http://127.0.0.1/hook", nil }
	address := func(context.Context) (string, error) { return "https://stepform.example.com", nil }
	w.pipeline, w.broker = p, &broker.Broker{Pipeline: p, Secrets: secrets, Mint: w.mint}
	w.follower = &follow.Follower{Pipeline: p, Remote: func(deployment.Repository) forge.Remote { return host{w.forge, w} }}
	p.Landed, w.chores = w.follower.Landed, w.follower.Chores()
	maps.Copy(w.chores, (&notify.Notifier{Pipeline: p, URL: address, Mail: w.mail, Slack: slack.Client{Config: config.Slack, Secrets: secrets}}).Chores())
	w.chores[follow.ChoreShow] = (&report.Reporter{Follower: w.follower, URL: address}).Show
	w.chores[pipeline.ChoreRemediate] = p.RemediateByRule
	w.chores[chorePrune] = func(ctx context.Context, _ string, _ []json.RawMessage) error { return p.Prune(ctx) }

	// The stacks exist before the repository is connected.
	w.cloud = map[string]*resources{"app": {has: "v1v1"}, "net": {has: "v1"}, "web": {has: "v1"}}
	first, ctx := kept.Version{Lineage: "net", Object: netState.Key(kept.NewUpload())}, context.Background()
	_, err = p.Kept().Commit(ctx, netState, first, func(kept.Head) error { return nil })
	w.states = []savedState{{key: first.Object, body: stateFile(0, "v1")}}
	return w, errors.Join(err, w.bucket.Put(ctx, first.Object, w.states[0].body))
}

func judge(_ context.Context, c policy.Case) ([]policy.Finding, error) {
	if !bytes.Contains(c.Plan, []byte(canary+denied)) {
		return nil, nil
	}
	return []policy.Finding{{Level: policy.Deny, Rule: "deny", Mandatory: true, Message: canary + " is not allowed", Public: "(value) is not allowed"}}, nil
}

func (w *world) mint(ctx context.Context, session awsutil.Session) (job.Credentials, error) {
	return ask(ctx, w, "credentials", session.Stack, func() (job.Credentials, error) {
		if session.Role == applyRole {
			ctx.Value(runnerKey{}).(*runner).mayWrite(session)
		}
		return job.Credentials{AccessKeyID: session.Role}, nil
	})
}

// start invokes a handler after a while, and nobody waits for it.
func (w *world) start(delay time.Duration, name string, handle func(context.Context) error) {
	w.after(delay, name, func() {
		if err := w.invoke(name, handle); err != nil {
			w.note("%s: %v", name, err)
		}
	})
}

// work has a kind of chore done within the delay, and again whenever more is due.
func (w *world) work(kind string, delay time.Duration) {
	at := time.Now().Add(delay)
	if due, set := w.due[kind]; set && !due.After(at) {
		return
	}
	w.due[kind] = at
	w.after(delay, kind, func() {
		if !w.due[kind].Equal(at) {
			return
		}
		if delete(w.due, kind); w.Embedded && w.workers[kind] > 0 {
			w.work(kind, 10*time.Second)
			return
		}
		var next time.Time
		w.workers[kind]++
		err := w.invoke("chore", func(ctx context.Context) (err error) {
			next, err = w.pipeline.Chores.Work(ctx, map[string]outbox.Handler{kind: w.chores[kind]})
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
func (w *world) note(format string, args ...any) {
	if now := time.Now().UTC(); w.failure == nil {
		w.story = append(w.story, func() string { return now.Format("02 15:04:05.000 ") + fmt.Sprintf(format, args...) })
	}
}

func (w *world) broken(promise int, format string, args ...any) {
	if w.failure != nil || w.over {
		return
	}
	var story strings.Builder
	for _, line := range w.story[max(0, len(w.story)-200):] {
		story.WriteString("\n" + line())
	}
	w.failure = fmt.Errorf("promise %d is broken: %s\n%s\n\n%s", promise, fmt.Sprintf(format, args...), story.String(), w.describe())
}
