package lambda

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/stepform/stepform/internal/pipeline"
)

// DriftEvent is what a rule's schedule sends. Its time tells a repeat from the next one.
type DriftEvent struct {
	Repository string    `json:"repository"`
	Rule       string    `json:"rule"`
	Time       time.Time `json:"time"`
}

func (d *Deployment) equipDrift() { d.service.Drift.Scheduler = true }

func (d *Deployment) checkDrift(ctx context.Context, event DriftEvent) error {
	err := d.pipeline.FireDrift(ctx, event.Repository, event.Rule, event.Time)
	// CloudFormation removes a rule's schedule some time after it has updated the function.
	if refusal, ok := errors.AsType[*pipeline.Refusal](err); ok && refusal.Reason == pipeline.NotFound {
		slog.Warn("ignoring an event", "error", err)
		return nil
	}
	return err
}
