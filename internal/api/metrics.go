package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/variables"
)

const MetricsRoute = "GET /metrics"

// Metrics serves the gauges of the stacks that its caller sees, as Prometheus's
// text. Names of stacks are not public, so it takes the API's credentials. It
// reads only stacks and open runs, so its cost does not grow with the runs stored.
// A client library would add its start-up work to every function.
func (s *Server) Metrics(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	actor, err := s.Authenticate(r)
	if err != nil && !errors.Is(err, ErrUnavailable) {
		w.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	} else if err == nil && !s.Access.Sees(actor, "", "") {
		http.Error(w, actor.Name+" has no role in this deployment", http.StatusForbidden)
		return
	}
	gauges := scrape{Server: s, actor: actor, series: map[gauge]map[string]int64{}}
	if err == nil {
		err = gauges.gather(r.Context())
	}
	if err != nil {
		// Half of the gauges would read as drift that has cleared.
		s.DB.Logger().Error("gathering metrics", "error", err)
		http.Error(w, "the server failed: its log says why", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = io.WriteString(w, gauges.text())
}

type gauge struct{ name, help string }

var (
	driftStacks   = gauge{"drift_stacks", "Stacks by their drift status."}
	drifted       = gauge{"stack_drifted", "1 while drift is known, even if later checks could not tell."}
	driftChanges  = gauge{"stack_drift_changes", "Resources that a deploy would add, change or destroy to correct the drift."}
	checkFailed   = gauge{"stack_drift_check_failed", "1 if the last drift check failed."}
	checked       = gauge{"stack_drift_checked_timestamp_seconds", "When the last drift check ended."}
	standings     = gauge{"stacks", "Stacks by whether their code is applied."}
	openRuns      = gauge{"runs_open", "Runs that have not ended."}
	awaiting      = gauge{"plans_awaiting_approval", "Plans that wait for a person."}
	oldestWaiting = gauge{"oldest_approval_wait_seconds", "How long the oldest of those plans has waited."}
	jobsRunning   = gauge{"jobs_running", "Jobs that hold a slot."}
	jobsQueued    = gauge{"jobs_queued", "Jobs that wait for a slot."}
	jobSlots      = gauge{"job_slots", "The deployment's max_jobs."}
)

type scrape struct {
	*Server
	actor access.Actor
	// series has each gauge's values by their labels.
	series map[gauge]map[string]int64
}

// add takes the labels' names and values in turn.
func (s *scrape) add(g gauge, value int64, labels ...string) {
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+`="`+escapes.Replace(strings.ToValidUTF8(pair[1], "\uFFFD"))+`"`)
	}
	key := ""
	if len(pairs) > 0 {
		key = "{" + strings.Join(pairs, ",") + "}"
	}
	if s.series[g] == nil {
		s.series[g] = map[string]int64{}
	}
	s.series[g][key] += value
}

var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func one(holds bool) int64 { return lo.Ternary[int64](holds, 1, 0) }

func (s *scrape) text() string {
	var out strings.Builder
	for _, g := range slices.SortedFunc(maps.Keys(s.series), func(a, b gauge) int { return strings.Compare(a.name, b.name) }) {
		fmt.Fprintf(&out, "# HELP stepform_%[1]s %[2]s\n# TYPE stepform_%[1]s gauge\n", g.name, g.help)
		for _, labels := range slices.Sorted(maps.Keys(s.series[g])) {
			fmt.Fprintf(&out, "stepform_%s%s %d\n", g.name, labels, s.series[g][labels])
		}
	}
	return out.String()
}

func (s *scrape) gather(ctx context.Context) error {
	open, err := s.Control.Runs(ctx, control.Filter{Open: true, For: &s.actor})
	if err != nil {
		return err
	}
	for _, r := range s.Access.Config.Repositories {
		if !s.Access.Sees(s.actor, r.Name, "") {
			continue
		}
		if err := errors.Join(s.stacks(ctx, r.Name), s.runs(ctx, r.Name, open)); err != nil {
			return err
		}
	}
	load, err := s.Control.Steps.Load(ctx)
	s.add(jobsRunning, int64(load.Running))
	s.add(jobsQueued, int64(load.Queued))
	s.add(jobSlots, int64(load.Slots))
	return err
}

func (s *scrape) stacks(ctx context.Context, repository string) error {
	ledgers, err := s.DB.Ledgers(ctx, repository)
	if err != nil {
		return err
	}
	byName, err := variables.Hasher{DB: s.DB, Access: s.Access}.Standings(ctx, repository, ledgers)
	if err != nil {
		return err
	}
	byStanding, byStatus := map[run.Standing]int64{}, map[drift.Status]int64{}
	for name, standing := range byName {
		byStanding[standing] += one(s.Access.Sees(s.actor, repository, name))
	}
	records, err := s.Control.Drift().RecordsOf(ctx, repository, ledgers)
	for _, d := range records {
		if s.Access.Sees(s.actor, repository, d.Stack) {
			byStatus[d.Status()]++
			s.stack(repository, d)
		}
	}
	for _, standing := range []run.Standing{run.StandsApplied, run.StandsUnapplied, run.StandsUnverified, run.StandsRemoved} {
		s.add(standings, byStanding[standing], "repository", repository, "status", string(standing))
	}
	for _, status := range drift.Statuses {
		s.add(driftStacks, byStatus[status], "repository", repository, "status", string(status))
	}
	return err
}

// stack gives no series to one that was never checked, since a zero would say that it is clean.
func (s *scrape) stack(repository string, d drift.Record) {
	if d.Status() == drift.Unchecked {
		return
	}
	labels := []string{"repository", repository, "stack", d.Stack}
	s.add(drifted, one(d.Drift != nil), labels...)
	s.add(checkFailed, one(d.Status() == drift.Failed), labels...)
	s.add(checked, d.Check.Ended.Unix(), labels...)
	counts := lo.FromPtr(d.Drift).Counts
	for action, n := range map[string]int{"add": counts.Add, "change": counts.Change, "destroy": counts.Destroy} {
		s.add(driftChanges, int64(n), append(labels, "action", action)...)
	}
}

func (s *scrape) runs(ctx context.Context, repository string, open []run.Run) error {
	byKind := map[run.Kind]int64{}
	var waiting int64
	var longest time.Duration
	for _, r := range open {
		if r.Request.Repository != repository {
			continue
		}
		if byKind[r.Request.Kind]++; r.Request.Kind != run.Deploy {
			continue
		}
		stacks, err := s.DB.Stacks(ctx, r)
		if err != nil {
			return err
		}
		for _, stack := range stacks {
			if stack.Status == run.AwaitingApproval && s.Access.Sees(s.actor, repository, stack.Name()) {
				waiting, longest = waiting+1, max(longest, s.DB.Now().Sub(stack.Gate.Opened))
			}
		}
	}
	for _, kind := range run.Kinds {
		s.add(openRuns, byKind[kind], "repository", repository, "kind", string(kind))
	}
	s.add(awaiting, waiting, "repository", repository)
	s.add(oldestWaiting, int64(longest.Seconds()), "repository", repository)
	return nil
}

// The names in CloudWatch, which the alarms go by.
const (
	MetricNamespace     = "Stepform"
	MetricDimension     = "Deployment"
	MetricDriftedStacks = "DriftedStacks"
	MetricFailedChecks  = "FailedDriftChecks"
)

// logLine is a document in the embedded metric format.
type logLine struct {
	AWS struct {
		Timestamp         int64
		CloudWatchMetrics []directive
	} `json:"_aws"`
	Deployment                       string
	DriftedStacks, FailedDriftChecks int64
}

type directive struct {
	Namespace  string
	Dimensions [][]string
	Metrics    []definition
}

type definition struct{ Name, Unit string }

// WriteCloudWatch writes a line that a function's log turns into metrics. It counts
// the stacks whose rule has a schedule, since nothing would check the others
// again and end an alarm. Without any schedule it reads and writes nothing.
func WriteCloudWatch(ctx context.Context, drifts drift.Tracker, log io.Writer) error {
	schedules := drifts.Access.Config.DriftSchedules()
	if len(schedules) == 0 {
		return nil
	}
	line := logLine{Deployment: drifts.Access.Config.Name}
	for _, r := range drifts.Access.Config.Repositories {
		if !slices.ContainsFunc(schedules, func(s deployment.DriftSchedule) bool { return s.Repository == r.Name }) {
			continue
		}
		records, err := drifts.Records(ctx, r.Name)
		if err != nil {
			return fmt.Errorf("counting the drift of %s: %w", r.Name, err)
		}
		for _, d := range records {
			if rule, _ := drifts.Access.Config.RuleFor(r.Name, d.Stack); rule.Drift.Schedule != "" {
				line.DriftedStacks += one(d.Drift != nil)
				line.FailedDriftChecks += one(d.Status() == drift.Failed)
			}
		}
	}
	line.AWS.Timestamp = drifts.DB.Now().UnixMilli()
	line.AWS.CloudWatchMetrics = []directive{{
		Namespace: MetricNamespace, Dimensions: [][]string{{MetricDimension}}, Metrics: []definition{{MetricDriftedStacks, "Count"}, {MetricFailedChecks, "Count"}},
	}}
	return json.NewEncoder(log).Encode(line)
}
