package service

import (
	"context"
	"net/http"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/outbox"
)

// Drift is what differs between the engines for drift checks.
type Drift struct {
	// Scheduler is true where something outside says when a schedule is due. Otherwise Tick does.
	Scheduler bool
}

func (s *Service) driftPart() part {
	p := part{
		routes: map[string]http.Handler{api.MetricsRoute: api.Metrics{DB: s.DB, Access: s.Access, Control: s.Control, Authenticate: s.SignIn().Authenticate}},
		tick:   func(ctx context.Context) error { return s.Control.Drift().Tick(ctx, !s.Drift.Scheduler) },
	}
	if s.Access.Config.Remediates() {
		p.tasks = map[outbox.Kind]outbox.Handler{outbox.Remediate: s.Control.Drift().RemediateByRule}
	}
	return p
}
