package api_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// unstarted returns a deployment whose runs are written and never executed.
func unstarted(t *testing.T) *pt.Rig {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Intercept(func(op pt.Op, do func() error) error {
		if op.Verb == pt.Start {
			return nil
		}
		return do()
	})
	return rig
}

func TestPagesOfRunsAndEventsMissAndRepeatNothing(t *testing.T) {
	rig := unstarted(t)
	var want []string
	// More local runs in a row than one read of the store returns.
	for i := range 125 {
		rig.Advance(time.Millisecond)
		if i >= 10 && i < 115 {
			_, err := rig.Client(pt.Local).Start(t.Context(), api.RunRequest{Repository: rig.LocalRepository("/home/infra"), Dir: "/home/infra"})
			must(t, err)
			continue
		}
		started, err := rig.Client(pt.Ann).Start(t.Context(), api.RunRequest{})
		must(t, err)
		want = slices.Insert(want, 0, started.ID)
	}
	for _, filter := range []api.RunFilter{{Limit: 7}, {Limit: 10}, {Limit: 7, Open: true}, {Limit: 1000}} {
		var got []string
		for more := true; more; {
			page, err := rig.Client(pt.Ann).Runs(t.Context(), filter)
			must(t, err)
			equal(t, "the page has a fit size", len(page.Runs) > 0 && len(page.Runs) <= filter.Limit, true)
			for _, r := range page.Runs {
				got = append(got, r.ID)
			}
			filter.Before, more = page.Next, page.Next != ""
		}
		equal(t, fmt.Sprint(filter), fmt.Sprint(got), fmt.Sprint(want))
	}

	var events []string
	for before, more := "", true; more; {
		page, err := rig.Client(pt.Admin).Audit(t.Context(), before, 8)
		must(t, err)
		for _, event := range page.Events {
			if event.Actor == pt.Ann {
				events = append(events, event.Run)
			}
		}
		before, more = page.Next, page.Next != ""
	}
	equal(t, "events", fmt.Sprint(events), fmt.Sprint(want))
}

func TestRunsAreFilteredByWhatTheyShow(t *testing.T) {
	rig, waiting := busy(t, run.Request{})
	preview := rig.Submit(run.Request{Kind: run.Preview, Stacks: []string{"x"}})
	rig.Await(preview, run.Succeeded)
	for query, want := range map[string]string{"open=true": waiting, "kind=preview": preview, "status=succeeded": preview, "status=awaiting_approval": waiting} {
		body := ask(rig, pt.Ann, "GET /runs?"+query, "").Body.String()
		equal(t, query, [2]bool{strings.Contains(body, waiting), strings.Contains(body, preview)}, [2]bool{want == waiting, want == preview})
	}
}

func TestALogIsReadInPagesAcrossJobs(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Commit(pt.Stack("a", "v1"))
	held := rig.Hold(job.Plan, "a")
	id := rig.Submit(run.Request{})
	var want, got, cursor string
	readOn := func() (page api.Log) {
		for more := true; more; more = page.More {
			var err error
			page, err = rig.Client(pt.Cy).Log(t.Context(), id, "a", cursor)
			must(t, err)
			equal(t, "the page fits a response", len(page.Text) < 1<<20, true)
			got, cursor = got+page.Text, page.Cursor
		}
		equal(t, "the log is whole", got == want, true)
		return page
	}
	j := held.Claimed()
	for i := range 80 {
		line := fmt.Sprintln(i, strings.Repeat("é", i/70*100_000))
		_, err := j.Beat(line)
		must(t, err)
		want += line
	}
	equal(t, "done while it plans", readOn().Done, false)
	j.Release(pt.Succeed)
	rig.Approve(id, "a")
	rig.Await(id, run.Succeeded)
	want += "plan a\napply a\n"
	equal(t, "done at its end", readOn().Done, true)

	checkout, err := rig.Client(pt.Cy).Log(t.Context(), id, "", "")
	must(t, err)
	equal(t, "the checkout's log", checkout, api.Log{Text: "checkout \n", Cursor: "0.1", Done: true})
}

func TestARunOfLongErrorsFitsAResponse(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	var stacks []stack.Stack
	for i := range 24 {
		stacks = append(stacks, pt.Stack(fmt.Sprint(i), "v1"))
		stacks[i].Error = strings.Repeat("é", 50_000)
	}
	rig.Commit(stacks...)
	id := rig.Submit(run.Request{})
	rig.Quiet()
	for _, line := range []string{"GET /runs", "GET /runs/" + id} {
		answer := ask(rig, pt.Ann, line, "")
		if body := answer.Body.String(); answer.Code != http.StatusOK || len(body) >= 2<<20 || !strings.Contains(body, "é [cut]") {
			t.Errorf("%s gives %d, with %d bytes: %.500s", line, answer.Code, len(body), body)
		}
	}
}
