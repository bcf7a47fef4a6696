package bounded

import (
	"sync"
	"time"
)

const maxCached = 1000

// Cache keeps values for a while. Its zero value is ready, and safe for concurrent use.
type Cache[K comparable, V any] struct {
	mu    sync.Mutex
	known map[K]cached[V]
}

type cached[V any] struct {
	value V
	until time.Time
}

// Get returns a key's value, or else loads it and keeps it for life. A failure is not kept.
func (c *Cache[K, V]) Get(key K, now time.Time, life time.Duration, load func() (V, error)) (V, error) {
	c.mu.Lock()
	known := c.known[key]
	c.mu.Unlock()
	if now.Before(known.until) {
		return known.value, nil
	}
	value, err := load()
	if err != nil {
		return value, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil || len(c.known) >= maxCached {
		c.known = map[K]cached[V]{}
	}
	// Round(0) compares wall time, which goes on while a machine sleeps.
	c.known[key] = cached[V]{value, now.Round(0).Add(life)}
	return value, nil
}
