package github

import (
	"context"
	"sync"
	"time"
)

// expiring keeps a value for a while. Callers who find it missing share one load.
type expiring[T any] struct {
	mu     sync.Mutex
	latest *loading[T]
}

type loading[T any] struct {
	done  chan struct{}
	until time.Time
	value T
	err   error
}

func (e *expiring[T]) get(ctx context.Context, lifetime time.Duration, load func(context.Context) (T, error)) (T, error) {
	e.mu.Lock()
	l := e.latest
	// Round drops the monotonic reading, which stands still while a machine sleeps.
	if now := time.Now().Round(0); l == nil || now.After(l.until) {
		l = &loading[T]{done: make(chan struct{}), until: now.Add(lifetime)}
		e.latest = l
		go func() {
			defer close(l.done)
			// One caller's giving up must not fail the others.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*requestTimeout)
			defer cancel()
			if l.value, l.err = load(ctx); l.err != nil {
				e.forget()
			}
		}()
	}
	e.mu.Unlock()
	select {
	case <-l.done:
		return l.value, l.err
	case <-ctx.Done():
		var zero T
		return zero, ctx.Err()
	}
}

func (e *expiring[T]) forget() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.latest = nil
}
