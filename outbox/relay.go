package outbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/grace"
	"github.com/onceward/onceward/internal/pgerr"
	"github.com/onceward/onceward/internal/retry"
)

// Relay publishes the outbox's committed messages, each at least once and each
// key in commit order. Run one for each database: a second is safe, but sends
// most messages again.
type Relay struct {
	// Pool is the database that holds the outbox. The relay uses two connections.
	Pool      *pgxpool.Pool
	Publisher broker.Publisher

	// Grace is how long messages in hand may take once Run is asked to stop.
	// The default is 10 seconds.
	Grace time.Duration
	// Logger defaults to [slog.Default].
	Logger *slog.Logger

	sweepInterval time.Duration // one minute, except in tests
}

// Run publishes until ctx ends, then finishes the messages in hand and returns
// nil. It outlasts outages of the database and the broker. A message that the
// broker refuses is tried again until it is taken, and later messages wait.
//
// Run returns an error only if it cannot start, as when the schema is not
// current or a privilege is missing.
func (r *Relay) Run(ctx context.Context) error {
	switch {
	case r.Pool == nil:
		return errors.New("outbox.Relay: Pool is required")
	case r.Publisher == nil:
		return errors.New("outbox.Relay: Publisher is required")
	case r.Grace < 0:
		return errors.New("outbox.Relay: Grace cannot be negative")
	}
	p := &pipeline{
		store:         store{r.Pool},
		publisher:     r.Publisher,
		log:           cmp.Or(r.Logger, slog.Default()),
		sweepInterval: cmp.Or(r.sweepInterval, time.Minute),
	}
	err := retry.While(ctx, p.log, pgerr.Unavailable, func() error { return p.check(ctx) })
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}

	work, cancel := grace.Extend(ctx, cmp.Or(r.Grace, grace.Default))
	defer cancel()
	p.log.Info("relay started")
	read, published := make(chan batch), make(chan batch, 1)
	var wg sync.WaitGroup
	wg.Go(func() { defer close(read); p.read(ctx, read) })
	wg.Go(func() { defer close(published); p.publish(ctx, work, read, published) })
	p.settle(work, published)
	wg.Wait()
	if work.Err() != nil {
		p.log.Warn("gave up at the end of the grace period; the messages in hand stay in the outbox")
	}
	p.log.Info("relay stopped", "published", p.published)
	return nil
}
