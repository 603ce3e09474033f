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
	behind atomic.Bool // the last read was cut short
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
	pass := func(b batch) bool {
		select {
		case out <- b:
			return true
		case <-ctx.Done():
			return false
		}
	}
	for {
		if p.rewind.Swap(false) {
			r.rewind()
		}
		var b batch
		if persist(ctx, p.log, p.reading, func() (err error) { b, err = r.next(ctx); return err }) != nil {
			return
		}
		p.behind.Store(b.cutShort)
		if time.Since(sweptAt) >= p.sweepInterval {
			b.sweep, sweptAt = r.sweep(), time.Now()
		}
		if len(b.rows) > 0 || b.scheduledDue || b.parkedDue || b.sweep != nil {
			// Without a backlog, reading ahead would leave newer messages waiting for one more
			// round trip to the broker. The sender takes an empty batch once it is done with b.
			if !pass(b) || !b.cutShort && !pass(batch{}) {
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

// pollDelay follows an empty read, and grows with the time since the last message.
// The relay polls because NOTIFY would put a server-wide lock into every producer's commit.
func pollDelay(idle time.Duration) time.Duration {
	return min(max(idle/8, time.Millisecond), 300*time.Millisecond)
}
