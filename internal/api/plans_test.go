package api_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestAPlanIsPagedAndSearched(t *testing.T) {
	t.Parallel()
	const lines = 20_000
	text := plan.TextOpen + strings.Repeat("line\n", lines-1) + `C:\temp` + plan.TextClose
	rig := pt.New(t, pt.Deployment)
	rig.Commit(pt.Stack("app", "v1"))
	rig.On(job.Plan, "app", pt.Plan(plan.Summary{Facts: plan.Facts{Changes: true}, Resources: []plan.Resource{
		{Address: "a.text", Action: "create", Attributes: []plan.Attribute{{Path: "content", After: text}}}, {Address: "a.other", Action: "create"},
	}}))
	id := rig.Submit(run.Request{})
	rig.Await(id, run.Waiting)
	line := "GET /runs/" + id + "/diff?stack=app&"
	get := func(query string) (page api.PlanPage) {
		answer := ask(rig, pt.Ann, line+query, "")
		conforms(t, "GET /runs/{run}/diff", answer)
		must(t, json.Unmarshal(answer.Body.Bytes(), &page))
		return page
	}

	first, seen := get(""), 0
	for n := 1; n <= first.Pages; n++ {
		for _, e := range get(fmt.Sprint("digest=", first.Digest, "&page=", n)).Entries {
			for _, v := range e.Values {
				seen += len(v.Lines)
			}
		}
	}
	equal(t, "there are several pages", first.Pages > 1, true)
	equal(t, "the lines on them", seen, lines)

	found := get("q=c:%5Ctemp")
	equal(t, "matches and pages", fmt.Sprint(found.Matched, found.Total, found.Pages), "1 2 1")
	equal(t, "the line found", found.Entries[0].Values[0].Lines[3], api.PlanLine{Kind: "added", Text: `C:\temp`})
	refusal(t, "a page too far", ask(rig, pt.Ann, line+"page=99", ""), http.StatusNotFound, "no page 99")
	refusal(t, "a page that is no number", ask(rig, pt.Ann, line+"page=two", ""), http.StatusBadRequest, "page must be")
	refusal(t, "another digest", ask(rig, pt.Ann, line+"digest=sha256:0", ""), http.StatusConflict, "another plan")
}
