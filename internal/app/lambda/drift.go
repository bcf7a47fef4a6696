package lambda

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/stepform/stepform/internal/access"
)

// DriftEvent is what a rule's schedule sends. Its time tells a repeat from the next one.
type DriftEvent struct {
	Repository string    `json:"repository"`
	Rule       string    `json:"rule"`
	Time       time.Time `json:"time"`
}

func (d *Deployment) equipDrift() { d.service.Drift.Scheduler = true }

func (d *Deployment) checkDrift(ctx context.Context, event DriftEvent) error {
	err := d.control.Drift().Fire(ctx, event.Repository, event.Rule, event.Time)
	// CloudFormation removes a rule's schedule some time after it has updated the function.
	if refusal, ok := errors.AsType[*access.Refusal](err); ok && refusal.Reason == access.NotFound {
		slog.Warn("ignoring an event", "error", err)
		return nil
	}
	return err
}
