package notify_test

import (
	"net/http"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

var warnings = plan.Diagnostics{List: []plan.Diagnostic{
	{Summary: "Deprecated " + value},
	{Summary: "Check block assertion failed", Detail: "It is " + value, Address: "check.health", File: "app/main.tf", Line: 7},
}}

// locates requires that the nth mail and post count the warnings and say where the check is, without their text.
func (w *world) locates(n int) {
	w.t.Helper()
	mail := w.inbox(pt.Ann, n)
	for _, text := range []string{mail.Text, mail.HTML, w.channel(deploys, n).String()} {
		contains(w.t, text, "1 failed check and 1 warning", "check.health")
		lacks(w.t, text, value)
	}
}

func TestAMessageLocatesWarningsAndItsLinkHasTheirText(t *testing.T) {
	w := newWorld(t, bySRE)
	w.On(job.Plan, "app", pt.Plan(plan.Summary{Facts: destructive.Facts, Warnings: warnings}))
	w.merge("cy", pt.Stack("app", "v1"))
	w.locates(1)
	w.get(w.link(pt.Ann)).want(http.StatusOK, "Deprecated "+value, "It is "+value, "app/main.tf:7")
}

func TestACheckBlockThatBeginsToFailIsToldOnce(t *testing.T) {
	w := newWorld(t, bySRE)
	w.Commit(pt.Stack("app", "v1"))
	w.Deploy(run.Request{})
	check := func(list []plan.Diagnostic) {
		w.On(job.Drift, "app", pt.Plan(plan.Summary{Warnings: plan.Diagnostics{List: list}}))
		w.Submit(run.Request{Kind: run.Drift})
		w.work()
	}
	check(warnings.List[:1])
	w.inbox(pt.Ann, 0)
	for n := 1; n <= 2; n++ {
		check(warnings.List)
		check(warnings.List)
		w.locates(n)
		check(nil)
	}
}
