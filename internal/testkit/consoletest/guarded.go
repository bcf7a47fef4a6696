package consoletest

import (
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// Guarded is a deployment with drift, and with plans that a policy denies. Approver may waive those.
type Guarded struct {
	*Site
	// Deploy waits for a waiver of data/orders, and Preview is a pull request's that is blocked there.
	Deploy, Preview string
}

// NewGuarded checks for drift, and then plays the two runs.
func NewGuarded(t testing.TB) *Guarded {
	t.Helper()
	g := &Guarded{Site: New(t, Base+"waivers: [sre]\nrules: [{match: '**', drift: {schedule: 'cron(0 6 ? * MON-FRI *)', time_zone: Europe/Berlin}}]\n")}
	commit := func(orders string) string {
		return g.Commit(pipelinetest.Stack("data/orders", orders), pipelinetest.Stack("network", "v1"), pipelinetest.Stack("platform/dns", "v1"), pipelinetest.Stack("services/api", "v1"))
	}
	commit("v1")
	g.Site.Deploy(run.Request{})
	commit("v2")
	g.SetWorld("network", "by hand")
	g.On(job.Drift, "platform/dns", pipelinetest.Fail("terraform plan failed: reading Route 53 zone: AccessDenied"))
	g.Await(g.Submit(run.Request{Kind: run.Drift}), run.RunFailed)

	const denial, warning = "aws_db_instance.replica holds data, and would be destroyed", "aws_kms_key.orders lacks the tags Author and Service"
	g.Enforce("", denial+" "+warning,
		policy.Finding{Level: policy.Deny, Rule: "deny_stateful", Mandatory: true, Message: denial},
		policy.Finding{Level: policy.Warn, Rule: "warn_tags", Message: warning})
	noted := pipelinetest.Work(func(j *pipelinetest.Job) (job.Result, error) {
		result, err := j.SavePlan(database, []byte("{}"))
		result.Notes = []job.Note{{Script: "Cost", Text: "Monthly cost: +$1.00\n  aws_kms_key.orders  +$1.00"}}
		return result, err
	})
	g.On(job.Preview, "data/orders", noted)
	g.On(job.Plan, "data/orders", noted)
	pull := &run.Pull{Number: "412", Title: "Encrypt the orders database", Author: "github:pat", Head: commit("v3")}
	request := run.Request{Repository: "infra", Kind: run.Preview, Stacks: []string{"data/orders"}}
	preview, err := g.Control.Submit(t.Context(), access.Itself, request, run.Origin{Pull: pull})
	if err != nil {
		t.Fatal(err)
	}
	g.Preview = preview.ID
	g.Await(g.Preview, run.RunFailed)
	g.Deploy = g.Submit(run.Request{})
	g.Await(g.Deploy, run.Waiting)
	return g
}

// Pages has the address of every page that shows drift or findings, by a name that suits a file.
func (g *Guarded) Pages() map[string]string {
	const plan = "/plan?stack=data/orders"
	return map[string]string{
		"drift": "/drift", "drifted-stacks": "/stacks", "drifted-stack": "/stacks/show?stack=network",
		"denied-waiting": "/", "denied-run": "/runs/" + g.Deploy, "denied-plan": "/runs/" + g.Deploy + plan,
		"denied-preview": "/runs/" + g.Preview, "denied-preview-plan": "/runs/" + g.Preview + plan,
	}
}
