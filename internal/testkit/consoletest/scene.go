package consoletest

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/plan/plantext"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// Scene is a deployment with something to show on every page.
type Scene struct {
	*Site
	// First applied everything. Failed failed to apply platform/dns, and left it locked.
	// In Waiting, the network is applied, and data/orders and services/api await approval.
	First, Failed, Waiting string
}

// NewScene plays the three runs, and freezes the sandbox.
func NewScene(t testing.TB) *Scene {
	t.Helper()
	s := &Scene{Site: New(t, Deployment)}
	versions := map[string]string{}
	push := func(number, subject string, changed ...string) {
		for _, name := range changed {
			versions[name] = number
		}
		kept := func(name string, after ...string) stack.Stack {
			return pipelinetest.Kept(name, "v"+versions[name], after...)
		}
		change := run.Change{Number: number, Title: subject, URL: "https://git.example.com/infra/pull/" + number, Authors: []string{"github:pat"}}
		s.Steps.Landed = func(context.Context, string, string, string) ([]run.Change, error) { return []run.Change{change}, nil }
		s.CommitFindings("", job.Findings{Subject: subject, Catalog: stack.Catalog{Stacks: []stack.Stack{
			kept("network"), kept("data/orders", "network"), kept("services/api", "network"), kept("services/worker", "data/orders", "network"),
			kept("platform/dns"), pipelinetest.Stack("sandbox/lab", "v1"),
		}}})
	}
	// The scene starts in the past, and ends about now.
	s.Advance(-27*time.Hour - 3*time.Minute)
	push("398", "Add the shop's infrastructure")
	s.First = s.Deploy(run.Request{})

	s.Advance(24 * time.Hour)
	push("405", "Delegate the shop's zone", "platform/dns")
	s.On(job.Apply, "platform/dns", pipelinetest.Work(func(j *pipelinetest.Job) (job.Result, error) {
		_, lockErr := j.Lock()
		_, logErr := j.Beat("aws_route53_zone.shop: Creating...\n\nError: creating Route 53 zone: TooManyHostedZones\n")
		return job.Result{}, errors.Join(errors.New("creating Route 53 zone: TooManyHostedZones"), lockErr, logErr)
	}))
	s.Failed = s.Submit(run.Request{})
	s.Approve(s.Failed, "platform/dns")
	s.Await(s.Failed, run.RunFailed)

	s.Advance(3 * time.Hour)
	push("412", "Encrypt the orders database", "network", "data/orders", "services/api")
	s.On(job.Plan, "data/orders", logged(database))
	s.On(job.Plan, "services/api", logged(service))
	s.Waiting = s.Submit(run.Request{Select: run.Changed})
	s.Await(s.Waiting, run.Waiting)
	s.Advance(2 * time.Minute)
	s.Approve(s.Waiting, "network")
	s.Await(s.Waiting, run.Waiting)

	actor, _ := access.ActorFor(s.Access.Config, Second)
	if err := s.Control.Freeze(t.Context(), actor, "infra", "sandbox/**", "A load test runs until Friday"); err != nil {
		t.Fatal(err)
	}
	s.Advance(time.Minute)
	return s
}

// Pages has the address of every page, by a name that suits a file.
func (s *Scene) Pages() map[string]string {
	return map[string]string{
		"waiting": "/", "runs": "/runs", "new-run": "/runs/new", "run": "/runs/" + s.Waiting, "failed-run": "/runs/" + s.Failed,
		"plan":   "/runs/" + s.Waiting + "/plan?stack=" + url.QueryEscape("data/orders"),
		"stacks": "/stacks", "graph": "/stacks/graph", "stack": "/stacks/show?stack=data/orders", "locked-stack": "/stacks/show?stack=platform/dns",
		"freezes": "/freezes", "audit": "/audit", "export": "/audit/export",
	}
}

// logged is a plan job that also prints its plan.
func logged(summary plan.Summary) pipelinetest.Script {
	return pipelinetest.Work(func(j *pipelinetest.Job) (job.Result, error) {
		var log strings.Builder
		fmt.Fprint(&log, "$ terraform init\nTerraform has been successfully initialized!\n\n$ terraform plan\n")
		if err := plantext.Write(&log, summary, false); err != nil {
			return job.Result{}, err
		}
		if _, err := j.Beat(log.String()); err != nil {
			return job.Result{}, err
		}
		return j.SavePlan(summary, []byte("{}"))
	})
}

var database = plan.Summary{
	Facts: plan.Facts{Changes: true, Counts: plan.Counts{Add: 2, Change: 1, Destroy: 1}},
	Resources: []plan.Resource{
		{Address: "aws_db_instance.replica", Action: "replace", Attributes: []plan.Attribute{
			{Path: "storage_encrypted", Before: "false", After: "true", ForcesReplace: true},
			{Path: "endpoint", Before: `"orders-replica.internal:5432"`, After: plan.Unknown},
			{Path: "password", Before: plan.Sensitive, After: plan.Sensitive},
		}},
		{Address: "aws_iam_policy.backup", Action: "update", Attributes: []plan.Attribute{{
			Path:   "policy",
			Before: plan.TextOpen + "Effect: Allow\nAction:\n  - rds:CreateDBSnapshot\n  - rds:*" + plan.TextClose,
			After:  plan.TextOpen + "Effect: Allow\nAction:\n  - rds:CreateDBSnapshot\n  - kms:Decrypt" + plan.TextClose,
		}}},
		{Address: "aws_kms_key.orders", Action: "create", Attributes: []plan.Attribute{
			{Path: "description", After: `"Orders at rest"`}, {Path: "enable_key_rotation", After: "true"},
		}},
	},
}

var service = plan.Summary{
	Facts: plan.Facts{Changes: true, Counts: plan.Counts{Change: 1}},
	Resources: []plan.Resource{
		{Address: "aws_ecs_service.api", Action: "update", Attributes: []plan.Attribute{{Path: "desired_count", Before: "2", After: "4"}}},
	},
}
