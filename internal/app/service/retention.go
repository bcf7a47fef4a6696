package service

import (
	"context"
	"encoding/json"

	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/retention"
)

// Pruner is the deployment's retention.
func (s *Service) Pruner() retention.Pruner {
	return retention.Pruner{DB: s.DB, Access: s.Access, Forget: s.Forget}
}

func (s *Service) retentionPart() part {
	prune := func(ctx context.Context, _ string, _ []json.RawMessage) error { return s.Pruner().Prune(ctx) }
	return part{
		tasks: map[outbox.Kind]outbox.Handler{outbox.Prune: prune},
		tick:  func(ctx context.Context) error { return s.DB.Outbox.Every(ctx, outbox.Prune, "", retention.Every) },
	}
}
