package status

import (
	"context"
	"sync"
	"time"

	"github.com/onceward/onceward/internal/pgrun"
)

const (
	// A reading is kept for rest times as long as it took, within these bounds.
	rest               = 20
	minFresh, maxFresh = time.Second, 30 * time.Second
	// patience is how long a caller waits for a new reading before it takes the old.
	patience = 3 * time.Second
)

// Cache shares one reading among callers. However often they ask, and however large
// the backlog, it keeps a connection busy for only a small part of the time.
type Cache[T any] struct {
	life context.Context
	read func(context.Context) (T, error)

	mu      sync.Mutex
	value   T
	err     error
	staleAt time.Time
	reading chan struct{} // closed when the reading under way ends
}

// NewCache returns a cache of what read returns. Its readings end with life.
func NewCache[T any](life context.Context, read func(context.Context) (T, error)) *Cache[T] {
	return &Cache[T]{life: life, read: read, err: context.DeadlineExceeded}
}

// Get returns the latest reading, which callers must not change.
func (c *Cache[T]) Get() (T, error) {
	select {
	case <-c.refresh():
	case <-time.After(patience):
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.value, c.err
}

func (c *Cache[T]) refresh() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	began := time.Now()
	if began.Before(c.staleAt) {
		return c.reading
	}
	done := make(chan struct{})
	c.reading, c.staleAt = done, began.Add(2*pgrun.Stuck)
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(c.life, pgrun.Stuck)
		defer cancel()
		value, err := c.read(ctx)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.value, c.err, c.staleAt = value, err, time.Now().Add(min(max(rest*time.Since(began), minFresh), maxFresh))
	}()
	return done
}
