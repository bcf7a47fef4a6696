package control_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/retention"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestRetentionRemovesOldPlansAndLogsAndNothingThatIsNeeded(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment+"    approval: {timeout: 30d}\nretention_days: 2\n")
	ctx, admin := t.Context(), rig.Client(pt.Admin)
	prune := func(after time.Duration) {
		rig.Advance(after)
		if err := (retention.Pruner{DB: rig.DB, Access: rig.Access}).Prune(ctx); err != nil {
			t.Fatal(err)
		}
	}
	// left says whether a run still has its plan, its log and its source.
	left := func(id, name string) string {
		_, stacks, _ := rig.Control.Open(ctx, access.Itself, id, []string{name})
		_, planErr := admin.Plan(ctx, id, api.RunPlanRef{Stack: name})
		_, logErr := admin.Log(ctx, id, name, "")
		_, sourceErr := store.Read(ctx, rig.DB.Objects, stacks[0].Source.Key)
		_, treeErr := store.Read(ctx, rig.DB.Objects, ok((retention.Trees{DB: rig.DB}).Key(ctx, stacks[0].Source.Tree))(t))
		equal(t, "a tree goes with its source", treeErr == nil, sourceErr == nil)
		return fmt.Sprint(planErr == nil, logErr == nil, sourceErr == nil)
	}

	rig.Commit(pt.Kept("a", "v1"))
	replaced := rig.Deploy(run.Request{})
	rig.Commit(pt.Kept("a", "v2"))
	current := rig.Deploy(run.Request{})
	rig.On(job.Apply, "b", pt.Work(func(j *pt.Job) (job.Result, error) {
		return job.Result{Outcome: job.Failed, ErroredState: true}, j.Upload(job.ObjectErroredState, pt.State("errored", 1))
	}))
	errored := pushed(rig, pt.Kept("a", "v2"), pt.Stack("b", "v1"))
	rig.Approve(errored, "b")
	rig.Await(errored, run.RunFailed)
	open := pushed(rig, pt.Kept("a", "v3"), pt.Stack("b", "v1"))
	rig.Await(open, run.Waiting)
	rig.Quiet()
	events := len(ok(admin.Audit(ctx, "", 100))(t).Events)

	prune(24 * time.Hour)
	equal(t, "a recent run", left(replaced, "a"), "true true true")
	prune(48 * time.Hour)
	equal(t, "an old run", left(replaced, "a"), "false false false")
	equal(t, "the run last applied", left(current, "a"), "false false true")
	equal(t, "a run that waits", left(open, "a"), "true true true")
	equal(t, "the old run's record", rig.Statuses(replaced), "a:applied")
	equal(t, "audit events", len(ok(admin.Audit(ctx, "", 100))(t).Events), events)
	contains(t, string(ok(admin.ErroredState(ctx, errored, "b"))(t)), "errored")

	rig.Approve(open, "a")
	rig.Await(open, run.Succeeded)
	prune(24 * time.Hour)
	equal(t, "the run that waited", left(open, "a"), "true true true")
	equal(t, "a source that is no longer needed", left(current, "a"), "false false false")
	prune(48 * time.Hour)
	equal(t, "the run that waited, later", left(open, "a"), "false false true")
	for version := 1; version <= 3; version++ {
		ok(admin.PullState(ctx, api.StateRef{Stack: "a"}, version))(t)
	}
}

func TestRunsShareATreeUntilTheLastOfThemIsPruned(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment+"    approval: {timeout: 30d}\nretention_days: 2\n")
	rig.Commit(pt.Kept("a", "v1"))
	waiting := rig.Submit(run.Request{})
	rig.Await(waiting, run.Waiting)
	for _, kind := range []run.Kind{run.Drift, run.Preview} {
		rig.Await(rig.Submit(run.Request{Kind: kind, Select: run.All}), run.Succeeded)
	}
	rig.Quiet()
	rig.Advance(72 * time.Hour)
	if err := (retention.Pruner{DB: rig.DB, Access: rig.Access}).Prune(t.Context()); err != nil {
		t.Fatal(err)
	}
	rig.Approve(waiting, "a")
	rig.Await(waiting, run.Succeeded)
}
