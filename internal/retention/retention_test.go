package retention

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPruningMakesWayOnlyWhileMessagesWait(t *testing.T) {
	for behind, want := range map[bool]int{false: 100, true: 25} {
		synctest.Test(t, func(t *testing.T) {
			const firstRound, step = 10 * time.Second, 10 * time.Millisecond
			ctx, cancel := context.WithTimeout(t.Context(), firstRound+100*step-time.Millisecond)
			defer cancel()
			steps := 0
			Run(ctx, slog.New(slog.DiscardHandler), time.Hour, func() bool { return behind }, func() Step {
				return func(ctx context.Context, _ int) (bool, error) {
					if ctx.Err() != nil {
						return false, ctx.Err()
					}
					steps++
					time.Sleep(step)
					return true, nil
				}
			})
			require.Equal(t, want, steps)
		})
	}
}
