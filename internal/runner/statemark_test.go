package runner

import (
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/brokertest"
)

func TestAJobMarksTheStateThatItFoundOrLeft(t *testing.T) {
	t.Parallel()
	for _, engine := range testkit.EnginesFor(t) {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			eachBackend(t, engine, func(r *rig, stored func() string) {
				marks := func(j *brokertest.Job, count int) {
					r.Helper()
					want := job.State{StateMark: plan.MarkOf([]byte(stored())), Own: !r.work.Stack.State.Kept}
					if got := j.Result().State; got != want || got.Count != count {
						r.Errorf("the mark is %+v, want %+v with %d objects", got, want, count)
					}
				}
				r.write("main.tf", `resource "terraform_data" "a" {}`)
				planned := r.plan()
				if got := planned.Result().State; !got.Empty() {
					r.Errorf("the first mark is %+v", got)
				}
				marks(r.run(r.addApply(planned), job.Succeeded), 1)
				marks(r.run(r.add(job.Drift), job.Succeeded), 1)

				r.write("moved.tf", "resource \"terraform_data\" \"b\" {}\nmoved {\n  from = terraform_data.a\n  to = terraform_data.b\n}\n")
				r.write("main.tf", "resource \"terraform_data\" \"c\" {\n  provisioner \"local-exec\" { command = \"exit 1\" }\n}\n")
				planned = r.plan()
				marks(planned, 1)
				marks(r.run(r.addApply(planned), job.Failed), 2)
			})
		})
	}
}
