package cli

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/onceward/onceward/internal/retry"
)

// budgetMemory has the collector make use of so many bytes, unless the environment has its own say.
// Both programs keep only a few batches and allocate much, so by default they would collect far more
// often, and still overshoot. The budget grows while large messages need more, or they would do little else.
func budgetMemory(ctx context.Context, budget int64) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(budget)
	go func() {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		for limit := budget; retry.Sleep(ctx, time.Second); {
			metrics.Read(live)
			if next := max(budget, int64(live[0].Value.Uint64())*8/5); next != limit {
				limit = next
				debug.SetMemoryLimit(limit)
			}
		}
	}()
}
