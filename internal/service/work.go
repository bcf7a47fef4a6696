package service

import (
	"context"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/chore"
)

// Work does chores and ticks until ctx ends, for a process that stays up.
// changed returns a channel that is closed when a chore may have been added.
func (s *Service) Work(ctx context.Context, changed func() <-chan struct{}) {
	var workers sync.WaitGroup
	defer workers.Wait()
	// Each kind has its own loop, so that one slow service holds up no other.
	for kind, handler := range s.Chores() {
		workers.Go(func() { s.workOn(ctx, map[string]chore.Handler{kind: handler}, changed) })
	}
	for ; ctx.Err() == nil; pause(ctx, time.Second, nil) {
		if err := s.Tick(ctx); err != nil && ctx.Err() == nil {
			s.Pipeline.Logger().Error("queueing periodic chores", "error", err)
		}
	}
}

func (s *Service) workOn(ctx context.Context, handlers map[string]chore.Handler, changed func() <-chan struct{}) {
	for ctx.Err() == nil {
		ring, wait := changed(), time.Minute
		next, err := s.Pipeline.Chores.Work(ctx, handlers)
		if err != nil && ctx.Err() == nil {
			s.Pipeline.Logger().Error("doing chores", "error", err)
			wait = 5 * time.Second
		} else if !next.IsZero() {
			wait = min(wait, next.Sub(s.Pipeline.Now()))
		}
		// A busy run rings all the time, and its chores are better done together.
		pause(ctx, 50*time.Millisecond, nil)
		pause(ctx, wait, ring)
	}
}

func pause(ctx context.Context, d time.Duration, ring <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-ring:
	case <-time.After(d):
	}
}
