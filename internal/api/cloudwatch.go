package api

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/drift"
)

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
