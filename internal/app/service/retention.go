package service

import (
	"context"
	"encoding/json"

	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/pipeline"
)

const chorePrune = "prune"

func (s *Service) retentionPart() part {
	prune := func(ctx context.Context, _ string, _ []json.RawMessage) error { return s.Pipeline.Prune(ctx) }
	return part{
		chores: map[string]outbox.Handler{chorePrune: prune},
		tick: func(ctx context.Context) error {
			return s.Pipeline.Chores.Every(ctx, chorePrune, "", pipeline.PruneEvery)
		},
	}
}
