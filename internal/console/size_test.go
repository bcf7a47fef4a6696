package console_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	ct "github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// The client fails any response over view.MaxPageSize, so these tests only have to ask.

func largePlan(t testing.TB) (site *ct.Site, address string) {
	summary := plan.Summary{Facts: plan.Facts{Changes: true, Counts: plan.Counts{Add: 4970, Destroy: 30}}}
	for i := range 5000 {
		r := plan.Resource{Address: fmt.Sprintf("module.fleet.aws_instance.node[%d]", i), Action: "create"}
		for j := range 20 {
			r.Attributes = append(r.Attributes, plan.Attribute{Path: fmt.Sprint("attribute_", j), After: `"arn:aws:iam::111111111111:role/example"`})
		}
		if i >= 4970 {
			r.Action = "delete"
		}
		summary.Resources = append(summary.Resources, r)
	}
	site = ct.New(t, ct.Deployment)
	site.On(job.Plan, "app", pipelinetest.Plan(summary))
	return site, "/runs/" + waiting(site, "github:pat") + "/plan?stack=app"
}

func TestAPlanOf5000Resources(t *testing.T) {
	t.Parallel()
	site, address := largePlan(t)
	ann := as(t, site, ct.Approver)
	ann.get("/").shows("destroy module.fleet.aws_instance.node[4970]", "and 4990 more, 20 of them destroyed", "Approve, destroying 30")
	ann.get(address).shows("node[4970]", "node[0]", "Page 1 of").follow("Next").shows("Page 2 of", "Approve, destroying 30")
}

// BenchmarkPlanPage includes the test client's parsing of the page.
func BenchmarkPlanPage(b *testing.B) {
	site, address := largePlan(b)
	for b.Loop() {
		b.ReportMetric(float64(as(b, site, ct.Approver).get(address).Body.Len()), "bytes/page")
	}
}

func TestManyStacksAndRunsArePaged(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	var stacks []stack.Stack
	for i := range 53 {
		stacks = append(stacks, pipelinetest.Stack(fmt.Sprintf("s%02d", i), "v1"))
	}
	site.Commit(stacks...)
	id := site.Submit(run.Request{})
	site.Await(id, run.Waiting)
	ann := as(t, site, ct.Approver)
	for _, address := range []string{"/", "/runs/" + id, "/stacks"} {
		ann.get(address).shows("s49").lacks(">s50<").follow("Next").shows("s50", "s52").lacks(">s49<")
	}
	ann.get("/").shows("53 plans wait", "Approve 50 stacks")

	for range 25 {
		site.Advance(time.Second)
		site.Await(site.Submit(run.Request{Kind: run.Preview, Stacks: []string{"s00"}}), run.Succeeded)
	}
	ann.get("/runs").lacks(id).follow("Older").shows("53 stacks").lacks("Older").follow("Newest").lacks(id)
	ann.get("/runs?kind=preview").lacks("Older")
}

func TestALongLogComesWholeInPieces(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	chunks := []string{strings.Repeat("<", 200<<10), strings.Repeat("<<<<<<<\n", job.MaxChunk/8), "\x1b[31mred\x1b[0m \x1b]0;title\a"}
	site.On(job.Plan, "app", pipelinetest.Work(func(j *pipelinetest.Job) (job.Result, error) {
		for _, chunk := range chunks {
			if _, err := j.Beat(chunk); err != nil {
				return job.Result{}, err
			}
		}
		return j.Do()
	}))
	id, val := waiting(site, "github:pat"), as(t, site, ct.Viewer)
	val.get("/runs/" + id).follow("Read on").follow("Read on").shows("red").lacks("Read on")

	var whole strings.Builder
	for address := "/runs/" + id + "/log?stack=app"; ; {
		var part struct{ Text, More, Next string }
		if err := json.Unmarshal(val.get(address).Body.Bytes(), &part); err != nil {
			t.Fatal(err)
		}
		whole.WriteString(part.Text)
		if address = part.More; part.Next == "" {
			break
		}
	}
	if want := "plan app\n" + chunks[0] + chunks[1] + `red \x1b]0;title\a`; whole.String() != want {
		t.Errorf("got %d bytes of %d", whole.Len(), len(want))
	}
}

func TestTheExportHasEveryEventOnce(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	const events = 400
	record := func() {
		if err := site.DB.Audit(t.Context(), access.Itself, audit.Event{Action: "reject", Detail: strings.Repeat("&", 2000)}); err != nil {
			t.Fatal(err)
		}
	}
	for range events {
		record()
	}
	admin := as(t, site, ct.Admin)
	first := admin.get("/audit").follow("Older").follow("Export").shows("too long for one file")
	record() // A later event must not push one out of the first file.
	seen, lines := map[string]bool{}, 0
	for _, part := range []answer{first, first.follow("Older").lacks("too long")} {
		for line := range strings.Lines(part.follow("Download").Body.String()) {
			var event audit.Event
			if err := json.Unmarshal([]byte(line), &event); err != nil {
				t.Fatal(err)
			}
			seen[event.ID], lines = true, lines+1
		}
	}
	if len(seen) != events || lines != events {
		t.Errorf("%d lines have %d of %d events", lines, len(seen), events)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	t.Parallel()
	const hostile = `"><script>x</script>&a=#%` + "\u202e"
	site := ct.New(t, ct.Deployment)
	site.Land(run.Change{Number: "1", Title: hostile, URL: "javascript:x", Authors: []string{hostile}}, pipelinetest.Kept(hostile, "v1"), pipelinetest.Stack("app", "v1", hostile))
	site.On(job.Apply, hostile, pipelinetest.Fail(hostile))
	id := site.Submit(run.Request{})
	site.Await(id, run.Waiting)
	admin, shown := as(t, site, ct.Admin), strings.ReplaceAll(hostile, "\u202e", `\u202e`)
	home := admin.get("/")
	pages := []answer{home, home.follow(shown)}
	home.press("Approve", "comment", hostile).onward()
	site.Await(id, run.RunFailed)
	pages = append(pages, admin.get("/freezes").press("Freeze", "reason", hostile).onward(), admin.get("/runs/"+id).follow(shown),
		admin.get("/stacks"), admin.get("/stacks").follow(shown), admin.get("/stacks/graph"), admin.get("/audit"))
	for _, a := range pages {
		if a.shows(shown).lacks("<script>x", "javascript:"); strings.Contains(text(a.root), "\u202e") {
			t.Errorf("%s has a character that reorders text", a.address)
		}
	}
}

func TestEveryCautionIsShown(t *testing.T) {
	t.Parallel()
	summary := plan.Summary{Facts: plan.Facts{Changes: true}}
	for i := range 15 {
		summary.Unusual = append(summary.Unusual, fmt.Sprintf("oddity %d.", i))
	}
	site := ct.New(t, ct.Deployment)
	site.On(job.Plan, "app", pipelinetest.Plan(summary))
	id := waiting(site, "github:pat")
	for _, address := range []string{"/", "/runs/" + id, "/runs/" + id + "/plan?stack=app"} {
		as(t, site, ct.Approver).get(address).shows(summary.Unusual...)
	}
}
