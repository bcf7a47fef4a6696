package pipelinetest

import (
	"slices"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
)

func TestTheRigRunsADeploy(t *testing.T) {
	rig := New(t, Deployment)
	rig.Commit(Kept("network", "v1"), Stack("app", "v1", "network"))
	rig.On(job.Apply, "app", Fail("no quota"))
	id := rig.Submit(run.Request{})
	rig.Approve(id, "network", "app")
	rig.Await(id, run.RunFailed)
	rig.CheckIdle()

	if got, want := rig.Jobs(id), []string{"checkout", "plan network", "apply network", "plan app", "apply app"}; !slices.Equal(got, want) {
		t.Errorf("jobs = %q, want %q", got, want)
	}
	if network, app := rig.World("network"), rig.World("app"); network != "v1" || app != Partial {
		t.Errorf("the world has network at %q and app at %q", network, app)
	}
}
