package outbox

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/retry"
)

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
	rows  []pending
	sweep *sweep
}

// sweep is where the reader stood after a batch. Once that batch is deleted, no
// row can be left below the floor.
type sweep struct {
	identity string
	floor    int64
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
			b.sweep, sweptAt = &sweep{identity: r.identity, floor: r.cursor.floor()}, time.Now()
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
		left := slices.DeleteFunc(b.rows, func(row pending) bool {
			if row.orphan {
				p.log.Error("a message was removed from the outbox before it was published", "id", row.message.ID)
				out <- batch{rows: []pending{row}}
			}
			return row.orphan
		})
		err := retry.Forever(ctx, p.log, func() (err error) {
			var done []pending
			if done, left, err = p.attempt(work, left); len(done) > 0 {
				out <- batch{rows: done}
			}
			return err
		})
		if err != nil {
			return
		}
		if b.sweep != nil {
			out <- batch{sweep: b.sweep}
		}
	}
}

// attempt publishes rows once. Its error is that of the first that failed.
func (p *pipeline) attempt(ctx context.Context, rows []pending) (done, failed []pending, err error) {
	if len(rows) == 0 {
		return nil, nil, nil
	}
	msgs := make([]broker.Message, len(rows))
	for i, row := range rows {
		msgs[i] = row.message
	}
	done = make([]pending, 0, len(rows))
	for i, outcome := range p.publisher.Publish(ctx, msgs) {
		if outcome == nil {
			done = append(done, pending{stamp: rows[i].stamp, id: rows[i].id})
		} else if failed = append(failed, rows[i]); err == nil {
			err = fmt.Errorf("publish message %s to %s: %w", msgs[i].ID, msgs[i].Topic, outcome)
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
func (p *pipeline) sweep(ctx context.Context, s *sweep) {
	identity, stamp, err := p.store.missed(ctx, s.floor)
	if err != nil && ctx.Err() == nil {
		p.log.Warn("skipped a sweep", "error", err)
	} else if stamp.Valid && identity == s.identity {
		p.log.Error("found a pending message that the relay had passed; publishing it late. "+
			"Unless onceward.stamp or onceward.pending was changed by hand, this is a bug in Onceward", "stamp", stamp.Int64)
		p.rewind.Store(true)
	}
}
