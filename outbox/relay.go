package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/db"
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
	p.log.Info("relay stopped", "published", p.published)
	return nil
}

// pipeline reads, publishes and deletes at the same time, each on its own batch.
type pipeline struct {
	store         store
	publisher     broker.Publisher
	log           *slog.Logger
	sweepInterval time.Duration

	rewind    atomic.Bool // asks the reader to start again from the first stamp
	published int         // belongs to settle
}

type batch struct {
	rows []pending
	// sweep, if set, is the reader as it stood after this batch. Once the batch
	// is deleted, no row can be left below its floor.
	sweep *reader
}

// check fails on what no retry would cure. Without it, a relay that may read
// but not delete would publish the same messages at every start.
func (p *pipeline) check(ctx context.Context) error {
	if err := db.Check(ctx, p.store.pool); err != nil {
		return err
	}
	if _, err := newReader(p.store).next(ctx); err != nil {
		return err
	}
	return p.store.markPublished(ctx, nil)
}

func (p *pipeline) read(ctx context.Context, out chan<- batch) {
	r := newReader(p.store)
	busyAt, sweptAt := time.Now(), time.Now()
	for {
		if p.rewind.Swap(false) {
			r.rewind(r.identity)
		}
		var b batch
		if retry.Forever(ctx, p.log, func() (err error) { b.rows, err = r.next(ctx); return err }) != nil {
			return
		}
		if time.Since(sweptAt) >= p.sweepInterval {
			b.sweep, sweptAt = new(*r), time.Now()
		}
		if len(b.rows) > 0 || b.sweep != nil {
			select {
			case out <- b:
			case <-ctx.Done():
				return
			}
		}
		if len(b.rows) > 0 {
			busyAt = time.Now()
		} else if !retry.Sleep(ctx, pollDelay(time.Since(busyAt))) {
			return
		}
	}
}

// pollDelay grows with the time since the last message. The relay polls because
// NOTIFY would put a server-wide lock into every producer's commit.
func pollDelay(idle time.Duration) time.Duration {
	return min(max(idle/8, time.Millisecond), 200*time.Millisecond)
}

// publish passes on what the broker has acknowledged, and does not take the
// next batch while any of this one is left. It retries until ctx ends, and
// waits for the broker until work ends.
func (p *pipeline) publish(ctx, work context.Context, in <-chan batch, out chan<- batch) {
	for b := range in {
		left := b.rows
		err := retry.Forever(ctx, p.log, func() error {
			done, failed, err := p.attempt(work, left)
			if left = failed; len(failed) == 0 {
				out <- batch{rows: done, sweep: b.sweep}
			} else {
				out <- batch{rows: done}
			}
			return err
		})
		if err != nil {
			return
		}
	}
}

// attempt publishes rows once. Its error is that of the first that failed.
func (p *pipeline) attempt(ctx context.Context, rows []pending) (done, failed []pending, err error) {
	done = make([]pending, 0, len(rows))
	msgs := make([]broker.Message, 0, len(rows))
	for _, row := range rows {
		if row.message.Topic != "" {
			msgs = append(msgs, row.message)
		}
	}
	var outcomes []error
	if len(msgs) > 0 {
		outcomes = p.publisher.Publish(ctx, msgs)
	}
	for _, row := range rows {
		var outcome error
		if row.message.Topic == "" {
			p.log.Error("a message was removed from the outbox before it was published", "id", row.message.ID)
		} else {
			outcome, outcomes = outcomes[0], outcomes[1:]
		}
		if outcome == nil {
			done = append(done, pending{stamp: row.stamp, id: row.id})
			continue
		}
		if failed = append(failed, row); err == nil {
			err = fmt.Errorf("publish message %s to %s: %w", row.message.ID, row.message.Topic, outcome)
		}
	}
	return done, failed, err
}

// settle deletes the pending rows of published messages. Any that it has to
// give up on stay pending, and are published again by the next relay.
func (p *pipeline) settle(ctx context.Context, in <-chan batch) {
	for b := range in {
		if len(b.rows) > 0 {
			if retry.Forever(ctx, p.log, func() error { return p.store.markPublished(ctx, b.rows) }) != nil {
				continue
			}
			p.published += len(b.rows)
		}
		if b.sweep != nil {
			p.sweep(ctx, b.sweep)
		}
	}
}

// sweep is the safety net under the cursor: it looks where nothing should be.
func (p *pipeline) sweep(ctx context.Context, r *reader) {
	identity, stamp, err := p.store.missed(ctx, r.cursor.floor())
	if err != nil && ctx.Err() == nil {
		p.log.Warn("skipped a sweep", "error", err)
	} else if stamp.Valid && identity == r.identity {
		p.log.Error("found a pending message that the relay had passed; publishing it late. "+
			"Unless onceward.stamp or onceward.pending was changed by hand, this is a bug in Onceward", "stamp", stamp.Int64)
		p.rewind.Store(true)
	}
}
