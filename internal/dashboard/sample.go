package dashboard

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/onceward/onceward/internal/meter"
)

// sample is one point of the charts. What is not known is nil, and is drawn as a gap.
type sample struct {
	At      int64 `json:"at"` // in Unix milliseconds
	Standby bool  `json:"standby"`

	// These are the process's, since the sample before: messages a second, and seconds.
	Done   float64  `json:"done"`
	Failed float64  `json:"failed"`
	P50    *float64 `json:"p50"`
	P99    *float64 `json:"p99"`

	// These are messages of the whole outbox or group.
	Waiting *float64 `json:"waiting"`
	Parked  *float64 `json:"parked"`
}

// gathering is the metrics at one moment, by their names without the program's prefix.
type gathering struct {
	at      time.Time
	scope   scope
	metrics map[string][]*dto.Metric
}

func gather(metrics prometheus.Gatherer, s scope) gathering {
	families, _ := metrics.Gather() // what could be gathered comes all the same
	g := gathering{at: time.Now(), scope: s, metrics: map[string][]*dto.Metric{}}
	for _, family := range families {
		name := strings.TrimPrefix(strings.TrimPrefix(family.GetName(), "onceward_relay_"), "onceward_consumer_")
		g.metrics[name] = family.GetMetric()
	}
	return g
}

// sum adds up a counter or a gauge over its topics.
func (g gathering) sum(name string) (sum float64) {
	for _, m := range g.metrics[name] {
		sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
	}
	return sum
}

func (g gathering) latency() *dto.Histogram {
	if metrics := g.metrics["latency_seconds"]; len(metrics) > 0 {
		return metrics[0].GetHistogram()
	}
	return nil
}

func (g gathering) since(last gathering) sample {
	rate := func(name string) float64 { return (g.sum(name) - last.sum(name)) / g.at.Sub(last.at).Seconds() }
	s := sample{At: g.at.UnixMilli(), P50: quantile(0.5, last.latency(), g.latency()), P99: quantile(0.99, last.latency(), g.latency())}
	counted := g.sum("status_up") == 1
	if counted {
		s.Parked = new(g.sum("parked_messages"))
	}
	if g.scope.isRelay() {
		s.Done, s.Failed, s.Standby = rate("published_total"), rate("refused_total"), g.sum("active") == 0
		if counted {
			s.Waiting = new(g.sum("backlog_messages"))
		}
		return s
	}
	s.Done, s.Failed = rate("handled_total"), rate("failed_total")
	if len(g.metrics["lag_messages"]) >= min(len(g.scope.topics), meter.MaxTopics) { // a part would pass for the whole
		s.Waiting = new(g.sum("lag_messages"))
	}
	return s
}

// quantile estimates it for what was observed between two readings of a histogram, as Prometheus would.
func quantile(q float64, before, after *dto.Histogram) *float64 {
	rank := q * float64(after.GetSampleCount()-before.GetSampleCount())
	if rank == 0 || len(before.GetBucket()) != len(after.GetBucket()) {
		return nil
	}
	var lower, below float64
	for i, bucket := range after.GetBucket() {
		upper, upTo := bucket.GetUpperBound(), float64(bucket.GetCumulativeCount()-before.GetBucket()[i].GetCumulativeCount())
		if upTo >= rank {
			return new(lower + (upper-lower)*(rank-below)/(upTo-below))
		}
		lower, below = upper, upTo
	}
	return &lower
}
