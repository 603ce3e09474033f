package outbox

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/health"
	"github.com/onceward/onceward/internal/pgrun"
	"github.com/onceward/onceward/internal/retry"
)

// pipeline reads, publishes and deletes at the same time, each on its own batch.
type pipeline struct {
	store             store
	sender            *sender
	log               *slog.Logger
	reading, settling *health.Loop
	sweepInterval     time.Duration

	rewind atomic.Bool // asks the reader to start again from the first stamp
}

// sweep is where the reader stood after a batch. Once that batch is settled, no
// row can be left below the floor.
type sweep struct {
	identity string
	floor    int64
}

// settlement is what the sender passes on. Any of its fields may be empty.
type settlement struct {
	published []entry
	sweep     *sweep
	done      chan struct{} // closed once all before it is recorded
}

// run starts work until ctx ends, and waits for it until work ends. It returns
// how many messages were published.
func (p *pipeline) run(ctx, work context.Context) int {
	read, sent := make(chan batch), make(chan settlement, 1)
	p.sender.out = sent
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { defer close(read); p.read(ctx, read) })
	wg.Go(func() { defer close(sent); p.sender.run(ctx, work, read) })
	return p.settle(work, sent)
}

func (p *pipeline) flowing() bool {
	return p.reading.Flowing(stallLimit) && p.sender.loop.Flowing(stallLimit) && p.settling.Flowing(stallLimit)
}

func (p *pipeline) close() {
	p.reading.Close()
	p.sender.loop.Close()
	p.settling.Close()
}

// persist runs a step on the database until it succeeds or ctx ends.
func persist(ctx context.Context, log *slog.Logger, loop *health.Loop, step func() error) error {
	return retry.Forever(ctx, log, func() error { return loop.Do(pgrun.Stuck, step) })
}

func (p *pipeline) read(ctx context.Context, out chan<- batch) {
	r := newReader(p.store)
	busyAt, sweptAt := time.Now(), time.Now()
	for {
		if p.rewind.Swap(false) {
			r.rewind()
		}
		var b batch
		if persist(ctx, p.log, p.reading, func() (err error) { b, err = r.next(ctx); return err }) != nil {
			return
		}
		if time.Since(sweptAt) >= p.sweepInterval {
			b.sweep, sweptAt = r.sweep(), time.Now()
		}
		if len(b.rows) > 0 || b.scheduledDue || b.parkedDue || b.sweep != nil {
			select {
			case out <- b:
			case <-ctx.Done():
				return
			}
		}
		if p.sender.worked.Swap(false) || len(b.rows) > 0 {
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

// settle records published messages. Any that it has to give up on are published again by the next relay.
func (p *pipeline) settle(ctx context.Context, in <-chan settlement) (published int) {
	for s := range in {
		if len(s.published) > 0 {
			if persist(ctx, p.log, p.settling, func() error { return p.store.markPublished(ctx, s.published) }) == nil {
				published += len(s.published)
			}
		}
		if s.sweep != nil {
			p.sweep(ctx, s.sweep)
		}
		if s.done != nil {
			close(s.done)
		}
	}
	return published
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
