package inbox

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/onceward/onceward/internal/pgerr"
	"github.com/onceward/onceward/internal/retry"
)

var conflictBackoff = retry.Backoff{First: time.Millisecond, Max: 5 * time.Second}

// worker applies the messages of its queue strictly in order: no message is
// committed while an earlier one is unfinished.
type worker struct {
	applier
	queue   <-chan *item
	pace    *pace
	backoff retry.Backoff // for a message that fails
	log     *slog.Logger

	held []*item // taken from the queue and not yet finished
	// suspects is how many of the first held items failed together, when it is
	// not known which was at fault.
	suspects int
	// outages and conflicts count those since the last commit.
	outages, conflicts int
}

// run starts batches until ctx ends. A batch that has started has until work ends.
func (w *worker) run(ctx, work context.Context) {
	for w.fill(ctx) {
		batch := w.nextBatch()
		if len(batch) == 0 {
			continue
		}
		patience := w.pace.patience(len(batch))
		began := time.Now()
		warning := w.warnIfSlow(batch[0].ID)
		took, err := w.apply(work, batch, patience)
		warning.Stop()
		if err == nil {
			w.committed(batch, took)
			continue
		}
		if work.Err() != nil {
			w.log.Warn("gave up on a transaction at the end of the grace period; its messages will come again", "id", batch[0].ID)
		}
		if ctx.Err() != nil {
			return
		}
		// Going by the clock also catches a timeout that the handler swallowed.
		stuck := patience > 0 && time.Since(began) >= patience
		if delay := w.failed(batch, err, stuck); delay > 0 {
			select {
			case <-time.After(delay):
			case <-batch[0].run.revoked:
			case <-ctx.Done():
			}
		}
	}
}

func (w *worker) warnIfSlow(id string) *time.Timer {
	return time.AfterFunc(10*time.Second, func() {
		w.log.Warn("a transaction has taken 10 s so far; it may be waiting for a lock", "id", id)
	})
}

// fill tops up the held items, waiting if there are none. It returns false once ctx has ended.
func (w *worker) fill(ctx context.Context) bool {
	if len(w.held) == 0 {
		select {
		case it := <-w.queue:
			w.held = append(w.held, it)
		case <-ctx.Done():
		}
	}
	for size := w.pace.batchSize(); len(w.held) < size && len(w.queue) > 0; {
		w.held = append(w.held, <-w.queue)
	}
	return ctx.Err() == nil
}

// nextBatch drops what has been revoked and returns the first of the rest.
// Should a partition be revoked midway, that drops later messages and keeps
// earlier ones, never the reverse.
func (w *worker) nextBatch() []*item {
	w.held = slices.DeleteFunc(w.held, func(it *item) bool {
		if !it.run.isRevoked() {
			return false
		}
		finish([]*item{it})
		return true
	})
	n := min(len(w.held), w.pace.batchSize())
	if w.suspects > 0 {
		n = min(n, (w.suspects+1)/2)
	}
	if i := slices.IndexFunc(w.held[:n], func(it *item) bool { return it.alone }); i >= 0 {
		n = max(i, 1)
	}
	return w.held[:n]
}

func (w *worker) committed(batch []*item, took timing) {
	if w.outages > 0 {
		w.log.Info("recovered", "failures", w.outages)
	}
	if m := batch[0]; m.Attempt > 1 {
		w.log.Info("a message that had failed is handled", "id", m.ID, "topic", m.Topic, "attempt", m.Attempt)
	}
	finish(batch)
	w.pace.committed(time.Now(), len(batch), took)
	w.suspects, w.outages, w.conflicts = max(0, w.suspects-len(batch)), 0, 0
	w.held = slices.Delete(w.held, 0, len(batch))
}

// failed is the one place that tells contention, an outage and a bad message
// apart. It returns how long to wait before the next try.
func (w *worker) failed(batch []*item, err error, stuck bool) time.Duration {
	f, blamed := errors.AsType[*failure](err)
	text := err.Error
	if blamed {
		text = func() string { return redact(err, batch) }
		blamed = !f.disconnected
	}
	switch {
	case pgerr.Contended(err) || stuck && (blamed || pgerr.TimedOut(err)):
		w.pace.contended(time.Now(), len(batch))
		w.conflicts++
		if w.conflicts >= 10 {
			w.log.Warn("a transaction keeps conflicting with others", "id", batch[0].ID, "error", text())
		}
		return conflictBackoff.Delay(w.conflicts)

	case !blamed || pgerr.ServerDown(err):
		w.pace.restart()
		w.outages++
		delay := retry.Outage.Delay(w.outages)
		w.log.Error("the database is unavailable; will try again", "id", batch[0].ID,
			"error", text(), "in", delay.Round(time.Millisecond).String())
		return delay

	case len(batch) == 1:
		m := batch[0]
		delay := w.backoff.Delay(m.Attempt)
		w.log.Error("a message failed; it will be tried again, and later ones wait", "id", m.ID, "topic", m.Topic,
			"attempt", m.Attempt, "error", text(), "in", delay.Round(time.Millisecond).String())
		m.Attempt++
		m.alone = true
		return delay

	case f.culprit != nil:
		f.culprit.alone = true
	default:
		w.suspects = len(batch)
	}
	return 0
}
