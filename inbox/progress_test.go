package inbox

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/onceward/onceward/broker"
)

func TestAcknowledgesExactlyUpToTheFirstUnfinished(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var p progress
		var all []*item
		acked, released := 0, 0
		sizes := rapid.SliceOfN(rapid.IntRange(1, 5), 1, 5).Draw(t, "runs")
		for _, size := range sizes {
			base := len(all)
			r := p.add(broker.Run{Deliveries: make([]broker.Delivery, size), Ack: func(n int) { acked = base + n }}, func() { released++ })
			for i := range size {
				all = append(all, &item{run: r, index: i})
			}
		}

		left := rapid.Permutation(all).Draw(t, "order")
		for len(left) > 0 {
			n := rapid.IntRange(1, len(left)).Draw(t, "batch")
			finish(left[:n])
			left = left[n:]
			want := len(all)
			for _, it := range left {
				want = min(want, slices.Index(all, it))
			}
			require.Equal(t, want, acked)
		}
		require.Equal(t, len(sizes), released)
	})
}
