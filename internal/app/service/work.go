package service

import (
	"context"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/outbox"
)

// longestRest bounds how long a task waits for others to be done with it.
const longestRest = 250 * time.Millisecond

// Work does tasks and ticks until ctx ends, for a process that stays up.
// changed returns a channel that is closed when a task may have been added.
func (s *Service) Work(ctx context.Context, changed func() <-chan struct{}) {
	var workers sync.WaitGroup
	defer workers.Wait()
	// Each kind has its own loop, so that one slow service holds up no other.
	for kind, handler := range s.Tasks() {
		workers.Go(func() { s.workOn(ctx, kind, handler, changed) })
	}
	for ; ctx.Err() == nil; pause(ctx, time.Second, nil) {
		if err := s.Tick(ctx); err != nil && ctx.Err() == nil {
			s.DB.Logger().Error("queueing periodic tasks", "error", err)
		}
	}
}

func (s *Service) workOn(ctx context.Context, kind outbox.Kind, handler outbox.Handler, changed func() <-chan struct{}) {
	added := s.DB.Outbox.Added(kind)
	for busySince := time.Now(); ctx.Err() == nil; {
		ring, wait := changed(), time.Minute
		next, err := s.DB.Outbox.Work(ctx, map[outbox.Kind]outbox.Handler{kind: handler})
		if err != nil && ctx.Err() == nil {
			s.DB.Logger().Error("working the outbox", "error", err)
			wait = 5 * time.Second
		} else if !next.IsZero() {
			wait = min(wait, next.Sub(s.DB.Now()))
		}
		// The tasks of the first second are done at once. Those of a long run are better done together.
		rest, began := min(max(time.Since(busySince)-time.Second, 0)/20, longestRest), time.Now()
		pause(ctx, rest, nil)
		more := false
		select {
		case <-ctx.Done():
		case <-time.After(wait - rest):
		case <-added:
			more = true
		case <-ring:
			// Every write rings, and few are tasks from another process.
			more = pause(ctx, min(wait, longestRest), added)
		}
		if !more || time.Since(began) > rest+longestRest {
			busySince = time.Now()
		}
	}
}

// pause reports whether it was ended by a signal.
func pause(ctx context.Context, d time.Duration, signal <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-signal:
		return true
	case <-time.After(d):
	}
	return false
}
