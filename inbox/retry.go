package inbox

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/retry"
)

const (
	// A turn is some batches' worth from the lanes that were due first. It is
	// short, so that no lane waits long behind slow ones.
	turnBatches = 4
	turnBytes   = 4 << 20
	turnTime    = 5 * time.Second

	// idlePoll is how soon an operator's retry, or another process's lane, is noticed.
	idlePoll = time.Second
)

// retry handles parked messages as they fall due, until ctx ends. Of the
// workers that share picking, only one at a time polls.
func (w *worker) retry(ctx, work context.Context, picking *sync.Mutex) {
	defer w.loop.Close()
	for {
		picking.Lock()
		lanes := w.awaitLanes(ctx)
		picking.Unlock()
		if len(lanes) == 0 {
			return
		}
		picked := time.Now()
		if last := w.takeTurn(ctx, work, lanes); time.Since(picked) > parking.Lease {
			lanes = []parking.Lane{last} // the others may be another retrier's by now
		}
		if err := w.lot.Release(work, lanes); err != nil && ctx.Err() == nil {
			w.Logger.Warn("parked keys stay leased for a few seconds", "error", err)
		}
		w.wakeRetrier()
	}
}

func (s *session) wakeRetrier() {
	select {
	case s.parked <- struct{}{}:
	default:
	}
}

// awaitLanes returns none only once ctx has ended.
func (w *worker) awaitLanes(ctx context.Context) (lanes []parking.Lane) {
	for ctx.Err() == nil {
		var wait time.Duration
		err := retry.Forever(ctx, w.Logger, func() (err error) {
			lanes, wait, err = w.lot.Pick(ctx, w.Topics, w.pace.batchSize(), idlePoll)
			return err
		})
		if err == nil && len(lanes) > 0 {
			return lanes
		}
		select {
		case <-w.parked:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return nil
}

// takeTurn returns the last lane that it worked on.
func (w *worker) takeTurn(ctx, work context.Context, lanes []parking.Lane) parking.Lane {
	var renewing sync.WaitGroup
	defer renewing.Wait()
	turn, end := context.WithCancel(work)
	defer end()
	// Only the lane in hand is renewed, so a slow message lets the others lapse to another retrier.
	var inHand atomic.Pointer[parking.Lane]
	inHand.Store(&lanes[0])
	renewing.Go(func() {
		for retry.Sleep(turn, parking.Lease/3) {
			_ = w.lot.Renew(turn, *inHand.Load()) // the lease only saves work
		}
	})

	if retry.Forever(ctx, w.Logger, func() (err error) { w.held, err = w.fronts(ctx, lanes); return err }) != nil {
		return lanes[0]
	}
	for began := time.Now(); len(w.held) > 0 && ctx.Err() == nil; {
		// The turn ends only between messages, so what is known of a troubled one is kept.
		before := len(w.held)
		inHand.Store(new(w.held[0].lane))
		if w.step(ctx, work); len(w.held) < before && time.Since(began) > turnTime {
			break
		}
	}
	w.held, w.suspects = nil, 0
	return *inHand.Load()
}
