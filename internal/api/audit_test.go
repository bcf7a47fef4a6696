package api_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestTheAuditTrailIsSearchedByCommitAndDate(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	// The test begins at noon, so that no deploy spans two days.
	rig.Advance(rig.Now().Truncate(24 * time.Hour).Add(36 * time.Hour).Sub(rig.Now()))
	var commits, days []string
	for _, version := range []string{"v1", "v2", "v3"} {
		commits, days = append(commits, rig.Commit(pt.Stack("a", version))), append(days, rig.Now().Format(time.DateOnly))
		id := rig.Submit(run.Request{})
		rig.Approve(id, "a")
		rig.Await(id, run.Succeeded)
		must(t, rig.DB.Audit(t.Context(), access.Itself, audit.Event{Action: "note", Detail: version}))
		rig.Advance(24 * time.Hour)
	}
	for search, want := range map[api.AuditSearch]string{
		{Commit: strings.ToUpper(commits[1][:7])}:      "apply approve run",
		{Words: "approve " + commits[0][:8]}:           "apply approve",
		{Commit: commits[1], Since: days[2]}:           "",
		{Since: days[1], Until: days[1]}:               "notev2 apply approve run",
		{Words: "note", Since: days[1]}:                "notev3 notev2",
		{Words: "note", Until: days[1] + "T01:00:00Z"}: "notev1",
		{Words: "note " + days[0]}:                     "notev1",
	} {
		var got []string
		for page, first := (api.Audit{}), true; first || page.Next != ""; first = false {
			var err error
			page, err = search.Page(t.Context(), rig.Client(pt.Admin), page.Next, 2)
			must(t, err)
			for _, e := range page.Events {
				if equal(t, "an event has its run's commit", e.Commit != "", e.Run != ""); e.Action == "note" {
					e.Action += e.Detail
				}
				got = append(got, e.Action)
			}
		}
		equal(t, audit.Search(search).Query().Encode(), strings.Join(got, " "), want)
	}
	for query, why := range map[string]string{"commit=main": "not a commit", "since=yesterday": "not a date", "since=2026-02-02&until=2026-02-01": "before it begins"} {
		refusal(t, query, ask(rig, pt.Admin, "GET /audit?"+query, ""), http.StatusBadRequest, why)
	}
}
