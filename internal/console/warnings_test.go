package console_test

import (
	"fmt"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/consoletest"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestWarningsAreShownWithAPlanAndInDrift(t *testing.T) {
	t.Parallel()
	var warnings plan.Diagnostics
	for i := range 30 {
		warnings.List = append(warnings.List, plan.Diagnostic{Summary: "Deprecated", Detail: fmt.Sprintf("Use <b>new_%d</b>.", i)})
	}
	warnings.List = append(warnings.List, plan.Diagnostic{Summary: "Check block assertion failed", Detail: "Too small.", Address: "check.size"})
	site := consoletest.New(t, consoletest.Deployment)
	site.Commit(pt.Stack("app", "v1"))
	site.Deploy(run.Request{})
	ann := as(t, site, consoletest.Approver)

	site.On(job.Drift, "app", pt.Plan(plan.Summary{Warnings: warnings}))
	site.Await(site.Submit(run.Request{Kind: run.Drift}), run.Succeeded)
	ann.get("/drift").shows("1 clean", "check.size").follow("1 failed check and 30 warnings").shows("Too small.", "Use <b>new_29</b>.")

	site.On(job.Plan, "app", pt.Plan(plan.Summary{Facts: plan.Facts{Changes: true}, Warnings: warnings}))
	id := site.Submit(run.Request{Select: run.All})
	site.Await(id, run.Waiting)
	for _, address := range []string{"/", "/runs/" + id} {
		ann.get(address).shows("Too small.", "Use <b>new_0</b>.", "21 more warnings")
	}
	ann.get("/runs/"+id+"/plan?stack=app&q=new_29").shows("1 of 31 match", "Use <b>new_29</b>.").lacks("new_28")
}
