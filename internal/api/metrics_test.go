package api_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

const (
	odd    = `dev/"é\`
	config = pt.Base + `access: [{match: "prod/**", teams: {sre: approver}}]
rules: [{match: "prod/**", drift: {schedule: rate(1 day)}}, {match: "**"}]
`
)

// scene has drift in prod/db and in the odd stack, a failed check of prod/web, and a plan that waits.
func scene(t *testing.T) *pt.Rig {
	t.Parallel()
	rig := pt.New(t, config)
	rig.Commit(pt.Stack("prod/db", "v1"), pt.Stack("prod/web", "v1"), pt.Stack(odd, "v1"))
	admin := rig.Client(pt.Admin)
	rig.On(job.Drift, "prod/web", pt.Fail("no credentials"))
	for _, request := range []run.Request{{Select: run.Changed}, {Kind: run.Drift}, {Stacks: []string{"prod/db"}}} {
		if _, err := admin.Start(t.Context(), api.RunRequest(request)); err != nil {
			t.Fatal(err)
		}
		rig.Quiet()
	}
	return rig
}

func get(rig *pt.Rig, token string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/metrics", nil)
	r.Header.Set("Authorization", "Bearer "+token)
	rig.Server.Metrics(w, r)
	return w
}

// scrape has each value by its name and its labels' values.
func scrape(t *testing.T, rig *pt.Rig, token string) map[string]float64 {
	w, parser := get(rig, token), expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(w.Body)
	if err != nil || expfmt.ResponseFormat(w.Header()).FormatType() != expfmt.TypeTextPlain {
		t.Fatalf("%v, %v", w.Header(), err)
	}
	values := map[string]float64{}
	for name, family := range families {
		for _, m := range family.GetMetric() {
			key := strings.TrimPrefix(name, "stepform_")
			for _, label := range m.GetLabel() {
				key += " " + label.GetValue()
			}
			values[key] = m.GetGauge().GetValue()
		}
	}
	return values
}

func TestPrometheusReadsWhatTheCallerSees(t *testing.T) {
	rig := scene(t)
	all, some := scrape(t, rig, pt.Admin), scrape(t, rig, pt.Ann)
	for key, want := range map[string]float64{
		"drift_stacks infra drifted": 2, "drift_stacks infra failed": 1, "drift_stacks infra clean": 0, "stack_drifted infra " + odd: 1,
		"stack_drift_changes infra prod/db add": 1, "stack_drift_changes infra prod/db destroy": 0, "stack_drift_check_failed infra prod/web": 1,
		"stacks infra unverified": 3, "runs_open infra deploy": 1, "plans_awaiting_approval infra": 1, "jobs_queued": 0, "job_slots": 10,
	} {
		if got, ok := all[key]; !ok || got != want {
			t.Errorf("%s = %v (%t), want %v", key, got, ok, want)
		}
	}
	if age := float64(rig.Now().Unix()) - all["stack_drift_checked_timestamp_seconds infra prod/db"]; age < 0 || age > 600 {
		t.Errorf("the check is %v s old", age)
	}
	if _, shown := some["stack_drifted infra "+odd]; shown || some["drift_stacks infra drifted"] != 1 || some["stacks infra unverified"] != 2 {
		t.Errorf("a caller with a role on prod/** gets %v", some)
	}
	if found, err := rig.Client(pt.Ann).Drift(t.Context(), ""); err != nil || len(found.Stacks) != 2 {
		t.Errorf("the API gives that caller %+v, %v", found, err)
	}
	for token, want := range map[string]int{"unknown": http.StatusUnauthorized, pt.Cy: http.StatusForbidden} {
		if w := get(rig, token); w.Code != want || strings.Contains(w.Body.String(), "prod") {
			t.Errorf("%s: %d %s", token, w.Code, w.Body)
		}
	}

	rows := func() int64 {
		before := rig.Rows()
		scrape(t, rig, pt.Admin)
		return rig.Rows() - before
	}
	few := rows()
	for range 3 {
		rig.Await(rig.Submit(run.Request{Kind: run.Preview, Stacks: []string{"prod/web"}}), run.Succeeded)
	}
	if rig.Quiet(); rows() != few || few == 0 {
		t.Errorf("a scrape read %d rows, and reads %d after more runs", few, rows())
	}
}

func TestCloudWatchCountsTheScheduledStacks(t *testing.T) {
	rig := scene(t)
	var log strings.Builder
	if err := api.WriteCloudWatch(t.Context(), rig.Control.Drift().Tracker, &log); err != nil {
		t.Fatal(err)
	}
	var line map[string]any
	if err := json.Unmarshal([]byte(log.String()), &line); err != nil || strings.Count(log.String(), "\n") != 1 {
		t.Fatalf("%q: %v", log.String(), err)
	}
	const directive = `"CloudWatchMetrics":[{"Namespace":"Stepform","Dimensions":[["Deployment"]],` +
		`"Metrics":[{"Name":"DriftedStacks","Unit":"Count"},{"Name":"FailedDriftChecks","Unit":"Count"}]}]`
	if line[api.MetricDimension] != "stepform" || line[api.MetricDriftedStacks] != 1.0 || line[api.MetricFailedChecks] != 1.0 ||
		!strings.Contains(log.String(), directive) || line["_aws"].(map[string]any)["Timestamp"].(float64) < 1e12 {
		t.Error(log.String())
	}

	log.Reset()
	rig.Access.Config.Rules[0].Drift.Schedule = ""
	before := rig.Rows()
	if err := api.WriteCloudWatch(t.Context(), rig.Control.Drift().Tracker, &log); err != nil || log.Len() > 0 || rig.Rows() != before {
		t.Errorf("without a schedule: %q, %v", log.String(), err)
	}
}
