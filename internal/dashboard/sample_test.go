package dashboard

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/health"
	"github.com/onceward/onceward/internal/meter"
)

func TestASampleTellsOnlyOfItsOwnPeriod(t *testing.T) {
	t.Parallel()
	set := meter.NewSet("onceward_consumer_", nil, new(health.Monitor))
	handled, latency := set.Counter("handled_total", "-"), set.Latency("-")
	up, lag := set.Gauge("status_up", "-"), set.TopicGauge("lag_messages", "-")
	lags := map[string]int64{"a": 3, "b": 4}
	set.Read = func(r meter.Reading) {
		r.Flag(up, len(lags) > 0)
		for topic, n := range lags {
			r.Count(lag, topic, n)
		}
	}
	registry, s := prometheus.NewRegistry(), scope{group: "g", topics: []string{"a", "b"}}
	registry.MustRegister(set)

	handled.Add("a", 1000)
	latency.Observe(100)
	last := gather(registry, s)
	next := func() sample {
		before := last
		last = gather(registry, s)
		last.at = before.at.Add(4 * time.Second)
		return last.since(before)
	}

	handled.Add("a", 60)
	handled.Add("b", 40)
	for range 50 {
		latency.Observe(0.007)
	}
	for range 50 {
		latency.Observe(0.7)
	}
	got := next()
	require.InDelta(t, 25, got.Done, 1e-9)
	require.InDelta(t, 0.01, *got.P50, 1e-9)
	require.InDelta(t, 0.99, *got.P99, 1e-9)
	require.Equal(t, new(7.0), got.Waiting)
	require.Equal(t, new(0.0), got.Parked)

	delete(lags, "b")
	got = next()
	require.Equal(t, sample{At: got.At, Parked: new(0.0)}, got, "no latency without messages, and no lag without all of it")

	clear(lags)
	latency.Observe(1e6)
	got = next()
	require.Nil(t, got.Parked)
	require.Equal(t, new(3600.0), got.P99)
}

func TestHistoryIsBounded(t *testing.T) {
	t.Parallel()
	var h history
	for at := range int64(3 * maxSamples) {
		h.add(sample{At: at + 1})
	}
	require.Len(t, h.after(0), maxSamples)
	require.Equal(t, []sample{{At: int64(3 * maxSamples)}}, h.after(int64(3*maxSamples-1)))
}
