package outbox

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// settleInterval is how long published messages wait for more to be recorded
// with. Otherwise a steady trickle would cost a transaction and a receipt each.
const settleInterval = 50 * time.Millisecond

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

// settle records published messages. Any that it has to give up on are published again by the next relay.
func (p *pipeline) settle(ctx context.Context, in <-chan settlement) (published int) {
	// A sweep walks the dead rows that an old snapshot keeps, so no message waits for one.
	var sweeping errgroup.Group
	sweeping.SetLimit(1)
	defer func() { _ = sweeping.Wait() }()
	sweeps, stopSweeping := context.WithCancel(ctx)
	defer stopSweeping()

	for s := range in {
		s = gather(s, in)
		if len(s.published) > 0 {
			if persist(ctx, p.log, p.settling, func() error { return p.store.markPublished(ctx, s.published) }) == nil {
				published += len(s.published)
			}
		}
		if s.sweep != nil {
			sweeping.TryGo(func() error { p.sweep(sweeps, s.sweep); return nil })
		}
		if s.done != nil {
			close(s.done)
		}
	}
	return published
}

// gather adds to s what follows it soon, until it is large or something waits for it.
func gather(s settlement, in <-chan settlement) settlement {
	timeUp := time.After(settleInterval)
	for s.sweep == nil && s.done == nil && len(s.published) < batchRows/2 {
		select {
		case next, open := <-in:
			if !open {
				return s
			}
			next.published = append(s.published, next.published...)
			s = next
		case <-timeUp:
			return s
		}
	}
	return s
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
