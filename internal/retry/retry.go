// Package retry paces the loops that must outlive a fault.
package retry

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"
)

// Backoff is a delay that doubles from First to Max.
type Backoff struct{ First, Max time.Duration }

// Outage is the backoff for a server that is out of reach. Its cap bounds both
// the time to recover and the rate of log lines.
var Outage = Backoff{First: 100 * time.Millisecond, Max: 5 * time.Second}

// Delay returns how long to wait after so many failures in a row. Up to a
// tenth is added at random, within the cap, so that processes do not retry in step.
func (b Backoff) Delay(failures int) time.Duration {
	delay := b.First
	for ; failures > 1 && delay < b.Max; failures-- {
		delay = min(2*delay, b.Max)
	}
	return min(delay+rand.N(delay/10+1), max(b.Max, b.First))
}

// Sleep waits for d, and returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// While runs step until it succeeds, its error is not transient, or ctx ends,
// and returns its last error. It runs step at least once.
func While(ctx context.Context, log *slog.Logger, transient func(error) bool, step func() error) error {
	for failures := 1; ; failures++ {
		err := step()
		if err == nil && failures > 1 {
			log.Info("recovered", "failures", failures-1)
		}
		if err == nil || ctx.Err() != nil || !transient(err) {
			return err
		}
		delay := Outage.Delay(failures)
		log.Error("failed, and will try again", "error", err, "in", delay.Round(time.Millisecond).String())
		if !Sleep(ctx, delay) {
			return err
		}
	}
}

// Forever is [While] for a step whose every error is worth another try.
func Forever(ctx context.Context, log *slog.Logger, step func() error) error {
	return While(ctx, log, func(error) bool { return true }, step)
}
