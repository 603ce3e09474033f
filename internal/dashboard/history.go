package dashboard

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onceward/onceward/internal/retry"
)

const (
	samplePeriod = 2 * time.Second
	maxSamples   = int(15 * time.Minute / samplePeriod)
)

// history is the latest samples, oldest first.
type history struct {
	mu      sync.Mutex
	samples []sample
}

func (h *history) keep(ctx context.Context, metrics prometheus.Gatherer, s scope) {
	last := gather(metrics, s)
	for retry.Sleep(ctx, samplePeriod) {
		next := gather(metrics, s)
		h.add(next.since(last))
		last = next
	}
}

func (h *history) add(s sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples[max(len(h.samples)+1-maxSamples, 0):], s)
}

// after takes Unix milliseconds.
func (h *history) after(at int64) []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(append([]sample{}, h.samples...), func(s sample) bool { return s.At <= at })
}
