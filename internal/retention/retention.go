// Package retention paces the pruning of old rows.
package retention

import (
	"context"
	"log/slog"
	"time"

	"github.com/onceward/onceward/internal/retry"
)

const (
	maxRows  = 5000
	slowStep = time.Second
	// rest is how many times as long as a step the pause after it is, while messages are waiting.
	rest = 3
)

// Step prunes about so many rows in one transaction, and reports whether more may have expired.
type Step func(ctx context.Context, rows int) (more bool, err error)

// Run prunes in rounds until ctx ends. A round goes step after step while rows
// are left, but makes way while its program is behind. Its steps remember where they got
// to, and so pass over locked rows, and dead ones that an old snapshot keeps, once.
func Run(ctx context.Context, log *slog.Logger, keep time.Duration, behind func() bool, newRound func() Step) {
	rows := maxRows / 8
	for retry.Sleep(ctx, min(max(keep/2, 100*time.Millisecond), 10*time.Second)) {
		step := newRound()
		for more := true; more; {
			began := time.Now()
			var err error
			if more, err = step(ctx, rows); err != nil && ctx.Err() == nil {
				log.Error("pruning failed, and will be tried again", "error", err)
			}
			// Large rows are slow to delete, and a step that always timed out would never progress.
			if more = more && err == nil; time.Since(began) > slowStep {
				rows = max(1, rows/4)
			} else if more {
				rows = min(2*rows, maxRows)
			}
			if more && behind() {
				retry.Sleep(ctx, rest*time.Since(began))
			}
		}
	}
}
