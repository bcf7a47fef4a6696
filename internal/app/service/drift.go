package service

import (
	"context"
	"net/http"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/pipeline"
)

// Drift is what differs between the engines for drift checks.
type Drift struct {
	// Scheduler is true where something outside says when a schedule is due. Otherwise Tick does.
	Scheduler bool
}

func (s *Service) driftPart() part {
	p := part{
		routes: map[string]http.Handler{api.MetricsRoute: api.Metrics{Pipeline: s.Pipeline, Authenticate: s.SignIn().Authenticate}},
		tick:   func(ctx context.Context) error { return s.Pipeline.TickDrift(ctx, !s.Drift.Scheduler) },
	}
	// Each kind of chore costs a query at every tick.
	if s.Pipeline.Config.Remediates() {
		p.chores = map[string]outbox.Handler{pipeline.ChoreRemediate: s.Pipeline.RemediateByRule}
	}
	return p
}
