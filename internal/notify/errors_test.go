package notify_test

import (
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

var providerError = pt.Work(func(*pt.Job) (job.Result, error) {
	return job.Result{
		Outcome: job.Failed, Error: "terraform plan failed: password " + value + " is too short (main.tf:4)\n\nError: password " + value,
		Errors: plan.Diagnostics{List: []plan.Diagnostic{{Summary: "password " + value + " is too short", Address: "aws_db_instance.main", File: "db/main.tf", Line: 4}}},
	}, nil
})

func TestAMessageLocatesAnErrorAndQuotesItOnlyIfTheOperatorSaysSo(t *testing.T) {
	for _, setting := range []string{"false", "true"} {
		t.Run(setting, func(t *testing.T) {
			w := newWorld(t, bySRE+"\nerror_text: "+setting)
			check := func(text string, parts ...string) {
				t.Helper()
				if setting == "true" {
					contains(t, text, value)
					return
				}
				contains(t, text, parts...)
				lacks(t, text, value, "too short")
			}
			const located = "terraform plan failed at aws_db_instance.main (db/main.tf:4)"
			w.On(job.Plan, "db", providerError)
			id := w.merge("cy", pt.Stack("db", "v1"))
			m := w.inbox(pt.Cy, 1)
			for _, text := range []string{m.Text, m.HTML, w.channel(deploys, 1).String()} {
				check(text, located, base+"/runs/"+id)
			}

			w.On(job.Plan, "db", pt.Fail("the script \"lint\" failed with exit status 1\n\n"+value+" is too short"))
			w.merge("cy", pt.Stack("db", "v2"))
			check(w.inbox(pt.Cy, 2).Text, `the script "lint" failed with exit status 1`)
			check(w.channel(deploys, 2).String(), "failed with exit status 1")

			w.On(job.Drift, "db", providerError)
			id = w.Submit(run.Request{Kind: run.Drift})
			w.work()
			check(w.inbox(pt.Ann, 1).Text, located, base+"/runs/"+id)
			check(w.channel(deploys, 3).String(), located)
		})
	}
}

func TestMailAndChatSayThatADeployIsFrozen(t *testing.T) {
	w := newWorld(t, "[{match: auto, approval: none, slack_channel: prod}, {match: '**', approval: {team: sre}}]")
	w.Commit(pt.Stack("auto", "v0"))
	w.Deploy(run.Request{})
	w.work()
	clear(w.mail)
	before := len(w.slack.In("#prod"))
	freeze := api.Freeze{Reason: "a failover"}
	must(w.Client(pt.Bob).Freeze(t.Context(), freeze))
	id := w.merge("cy", pt.Stack("app", "v1"), pt.Stack("auto", "v1"))
	const why = "frozen by bob@example.com: a failover"
	contains(t, w.inbox(pt.Ann, 1).Text, "Approve app?", why)
	contains(t, w.channel(deploys, 1).String(), "Approve app?", why)
	contains(t, w.inbox(pt.Cy, 1).Text, "The deploy of auto is frozen", why, "once the freeze is lifted")
	contains(t, w.channel("#prod", before+1).String(), "The deploy of auto is frozen", why)

	w.Approve(id, "app")
	w.work()
	contains(t, w.channel(deploys, 1).String(), "Approved, and frozen: app")
	contains(t, w.inbox(pt.Cy, 2).Subject, "The deploy of app is frozen")

	must(w.Client(pt.Bob).Unfreeze(t.Context(), freeze))
	w.work()
	contains(t, w.channel(deploys, 1).String(), "Applied: app")
	w.inbox(pt.Cy, 2)
}
