package control_test

import (
	"testing"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestAStackThatStillWaitsIsUnappliedAndNoFailedCheck(t *testing.T) {
	r := newDriftRig(t, "[{match: '**'}]")
	unready := pt.Work(func(*pt.Job) (job.Result, error) { return job.Result{Outcome: job.Unready}, nil })
	r.On(job.Drift, "db", unready, unready)
	r.Commit(
		waitingFor(pt.Stack("app", "v2"), flow.Condition{Signal: "up", Timeout: time.Hour}),
		waitingFor(pt.Stack("db", "v2"), flow.Condition{Probe: &flow.Script{Name: "ready", Run: "false"}, Timeout: time.Hour}))
	r.Await(r.check(), run.Succeeded)
	r.knows("app:unapplied db:unapplied")

	raise(t, r.Rig, "up")
	r.Deploy(run.Request{})
	_, err := r.Client(pt.Cy).Signal(t.Context(), api.Signal{Name: "up", Clear: true})
	r.must(err)
	r.SetWorld("app", "by hand")
	r.Await(r.check(), run.RunFailed)
	r.knows("app:drifted+ db:failed")
}
