//go:build deployed

package console

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/browser"
	"github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestALargePlanIsPagedAndSearched(t *testing.T) {
	const keys = 600
	rules := plan.Resource{Address: "aws_thing.rules", Action: "create"}
	for i := range keys {
		rules.Attributes = append(rules.Attributes, plan.Attribute{Path: fmt.Sprint("rules.key_", i), After: strconv.Quote(strings.Repeat("x", 1000))})
	}
	rules.Attributes[keys-2].After, rules.Attributes[keys-1].After = `"0.0.0.0/0"`, strconv.Quote(`C:\temp`)
	site := consoletest.New(t, consoletest.Deployment)
	site.Commit(pipelinetest.Stack("app", "v1"))
	site.On(job.Plan, "app", pipelinetest.Plan(plan.Summary{Facts: plan.Facts{Changes: true, Counts: plan.Counts{Add: 1}}, Resources: []plan.Resource{rules}}))
	id := site.Submit(run.Request{})
	site.Await(id, run.Waiting)

	b := signedIn(t, site, consoletest.Approver)
	b.Size(390, 844)
	b.Open(site.URL + "/runs/" + id + "/plan?stack=app")
	rows := func() int { return browser.Eval[int](b, `document.querySelectorAll(".diff dt").length`) }
	b.Await("continued on the next page")
	first := rows()
	b.Follow("a[rel=next]")
	if b.Await("0.0.0.0/0"); first+rows() != keys {
		t.Errorf("the pages have %d and %d values", first, rows())
	}
	if browser.Eval[bool](b, "document.documentElement.scrollWidth > innerWidth") {
		t.Error("a long value makes the page wider than the phone")
	}

	for query, key := range map[string]string{"0.0.0.0/0": "key_598", `C:\temp`: "key_599"} {
		b.Type("input[type=search]", query)
		if b.Await("1 of 600 values match"); rows() != 1 || !strings.Contains(b.Text(), key) {
			t.Errorf("a search for %s shows:\n%.2000s", query, b.Text())
		}
		b.Follow("#diff p a")
		b.Await("Page 1 of 2")
	}
}
