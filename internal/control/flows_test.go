package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func withFlow(s stack.Stack, rounds ...flow.Round) stack.Stack {
	s.Flow = &flow.Flow{Name: "own", Rounds: rounds}
	return s
}

func after(text string) *flow.Hooks { return &flow.Hooks{After: []flow.Script{{Run: text}}} }

// noting is a job that does its work, and reports its scripts as notes.
func noting(j *pt.Job) error {
	return pt.Work(func(j *pt.Job) (result job.Result, err error) {
		if work := j.Description.Work; work != nil && work.Check {
			_, err = j.Download(job.ObjectBundle)
			result.Outcome = job.Succeeded
		} else if result, err = j.Do(); work == nil {
			return result, err
		}
		for _, script := range j.Description.Work.Hooks.After {
			result.Notes = append(result.Notes, job.Note{Text: script.Run})
		}
		return result, err
	})(j)
}

func approveAll(t *testing.T, rig *pt.Rig, who, id string) error {
	t.Helper()
	rig.AwaitStack(id, "app", run.AwaitingApproval)
	_, err := rig.Client(who).Approve(t.Context(), id, api.Decide{})
	return err
}

func TestAFlowRunsScriptsBetweenItsGatesOnTheSavedPlan(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Otherwise(noting)
	gates := []flow.Gate{{Name: "first", Teams: []string{"sre"}}, {Name: "second", Check: after("check")}}
	rig.Commit(withFlow(pt.Stack("app", "v1"), flow.Round{Plan: *after("plan"), Gates: gates, Apply: after("apply")}))
	id := rig.Submit(run.Request{})
	if err := approveAll(t, rig, pt.Cy, id); err == nil || !strings.Contains(err.Error(), "not in the team sre") {
		t.Fatalf("someone outside the flow's team approved: %v", err)
	}
	check := rig.Hold(job.Plan, "app")
	rig.Approve(id, "app")
	held := check.Claimed()
	if _, err := rig.Client(pt.Bob).Approve(t.Context(), id, api.Decide{Plans: []api.RunPlanRef{{Stack: "app"}}}); err == nil {
		t.Fatal("the second gate took an approval before its scripts had run")
	}
	held.Release(noting)
	if s := rig.AwaitStack(id, "app", run.AwaitingApproval); s.Gate.Name != "second" || s.Plan.Digest != held.Description.Work.Digest {
		t.Fatalf("the stack waits at %+v with %+v", s.Gate, s.Plan)
	}
	rig.Approve(id, "app")
	shown := rig.Await(id, run.Succeeded)
	if got := fmt.Sprint(shown.Stacks[0].Notes, rig.Jobs(id)); got != "[{ plan} { check} { apply}] [checkout plan app plan app apply app]" {
		t.Fatal(got)
	}
	rig.CheckIdle()
}

func TestAFailedCheckEndsTheStackUnapplied(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Commit(withFlow(pt.Stack("app", "v1"), flow.Round{Gates: []flow.Gate{{}, {Check: after("check")}}, Apply: &flow.Hooks{}}))
	rig.On(job.Plan, "app", pt.Succeed, pt.Fail("too dear"))
	id := rig.Submit(run.Request{})
	rig.Approve(id, "app")
	if shown := rig.Await(id, run.RunFailed); shown.Stacks[0].Error != "too dear" || rig.World("app") != "" {
		t.Fatalf("%+v", shown.Stacks[0])
	}
}

func TestAFlowOnlyTightensTheOperatorsGates(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		approval string
		gates    []flow.Gate
		want     string
	}{
		{"{team: sre, count: 2}", nil, "2 of [sre]"},
		{"{team: sre, count: 2}", []flow.Gate{{Count: 1}}, "2 of [sre]"},
		{"{team: sre}", []flow.Gate{{Teams: []string{"sre", "dev"}, Count: 2}}, "2 of [sre]"},
		{"{teams: [sre, dev]}", []flow.Gate{{Teams: []string{"sre"}}}, "1 of [dev sre], 1 of [sre]"},
		{"none", []flow.Gate{{Teams: []string{"sre"}}}, "1 of [sre]"},
	} {
		people := strings.Replace(pt.Deployment, "cy@example.com}", "cy@example.com, teams: [dev]}", 1)
		rig := pt.New(t, people+"    approval: "+c.approval+"\n")
		rig.Commit(pt.Stack("app", "v1"))
		rig.SetWorld("app", "v1")
		rig.Deploy(run.Request{})
		rig.Commit(withFlow(pt.Stack("app", "v2"), flow.Round{Gates: c.gates, Apply: &flow.Hooks{}}))
		gate := rig.AwaitStack(rig.Submit(run.Request{}), "app", run.AwaitingApproval).Gate
		var got []string
		for _, stage := range append([]approval.Stage{gate.Stage}, gate.Later...) {
			got = append(got, fmt.Sprintf("%d of %v", stage.Needed, stage.Teams))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s with %+v needs %q, not %s", c.approval, c.gates, got, c.want)
		}
	}
}

func TestAStackIsAppliedOnlyAfterItsLastRound(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Commit(withFlow(pt.Stack("app", "v1"), flow.Round{Targets: []string{"a.b"}, Apply: &flow.Hooks{}}, flow.Round{Apply: &flow.Hooks{}}))
	standing := func() run.Standing {
		ledgers, err := rig.DB.Ledgers(t.Context(), "infra")
		if err != nil {
			t.Fatal(err)
		}
		return ledgers[0].Standing(nil)
	}
	id := rig.Submit(run.Request{})
	first := rig.AwaitStack(id, "app", run.AwaitingApproval)
	second := rig.Hold(job.Plan, "app")
	rig.Approve(id, "app")
	held := second.Claimed()
	if got := standing(); got != run.StandsUnapplied || len(first.Targets) != 1 || len(held.Description.Work.Targets) != 0 {
		t.Fatalf("between the rounds the stack is %s, with targets %v and then %v", got, first.Targets, held.Description.Work.Targets)
	}
	rig.SetWorld("app", "half")
	held.Release(pt.Succeed)
	if s := rig.AwaitStack(id, "app", run.AwaitingApproval); s.Plan.Digest == first.Plan.Digest || len(s.Gate.Approvers()) > 0 {
		t.Fatalf("the second plan inherits from the first: %+v", s.Gate)
	}
	rig.Approve(id, "app")
	if rig.Await(id, run.Succeeded); standing() != run.StandsApplied || rig.Statuses(id) != "app:applied" {
		t.Fatal(rig.Describe())
	}
	preview := rig.Submit(run.Request{Kind: run.Preview, Select: run.All})
	if note := rig.Await(preview, run.Succeeded).Stacks[0].Note; !strings.Contains(note, "first of the 2 plans") {
		t.Fatalf("the preview says %q", note)
	}
}

func TestChoosingAFlow(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	app := withFlow(pt.Stack("app", "v1", "net"), flow.Round{Gates: []flow.Gate{{Teams: []string{"sre"}}}, Apply: &flow.Hooks{}})
	rig.CommitFindings("", job.Findings{Catalog: stack.Catalog{Stacks: []stack.Stack{app, pt.Stack("net", "v1")}, Flows: map[string]flow.Flow{
		"look":     {Name: "look", Rounds: []flow.Round{{}}},
		"teardown": {Name: "teardown", Rounds: []flow.Round{{Destroy: true, Apply: &flow.Hooks{}}}},
	}}})
	for flowName, want := range map[string]string{"teardwon": `did you mean "teardown"`, "teardown": "needs its stacks named"} {
		if shown := rig.Await(rig.Submit(run.Request{Flow: flowName}), run.RunFailed); !strings.Contains(shown.Error, want) {
			t.Errorf("the flow %s gives %q", flowName, shown.Error)
		}
	}
	id := rig.Submit(run.Request{Flow: "look", Stacks: []string{"net"}})
	if rig.Await(id, run.Succeeded); rig.Statuses(id) != "net:planned" || rig.World("net") != "" {
		t.Fatal(rig.Describe())
	}

	rig.Deploy(run.Request{})
	id = rig.Submit(run.Request{Flow: "teardown", Select: run.All})
	for who, want := range map[string]string{pt.Cy: "not in the team sre", pt.Ann: "wrote this change"} {
		if err := approveAll(t, rig, who, id); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s approves: %v", who, err)
		}
	}
	if slices.Contains(rig.Jobs(id), "plan net") {
		t.Error("the upstream's destroy was planned before its dependant had gone")
	}
}

func TestYesPassesALocalFlowsGatesAndStillRunsItsChecks(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, "")
	rig.Otherwise(noting)
	gates := []flow.Gate{{Teams: []string{"sre"}, Count: 2}, {Teams: []string{"security"}, Check: after("check")}}
	rig.Commit(withFlow(pt.Stack("app", "v1"), flow.Round{Gates: gates, Apply: &flow.Hooks{}}))
	id := rig.Submit(run.Request{Dir: "/work", Yes: true})
	if shown := rig.Await(id, run.Succeeded); len(shown.Stacks[0].Notes) != 1 || rig.World("app") != "v1" {
		t.Fatalf("%+v", shown.Stacks[0])
	}
}
