// Package meter is what the relay's and the consumer's Prometheus metrics have in common.
package meter

import (
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onceward/onceward/health"
	"github.com/onceward/onceward/internal/status"
)

const (
	// MaxTopics is how many topics get a label of their own. Producers choose topics, so their number has no other bound.
	MaxTopics = 200
	// Other is the label of the rest. No topic of an outbox can have that name.
	Other = "(other)"
)

// Set is the metrics of one relay or consumer. Add them all before it is registered.
type Set struct {
	// Read is called at each scrape, for the values of the gauges.
	Read func(Reading)

	monitor     *health.Monitor
	live, ready *Gauge

	prefix string
	labels prometheus.Labels

	collectors []prometheus.Collector
	gauges     []*Gauge

	mu     sync.Mutex
	topics map[string]bool
}

// NewSet returns a set whose names start with prefix.
func NewSet(prefix string, labels prometheus.Labels, monitor *health.Monitor) *Set {
	s := &Set{monitor: monitor, prefix: prefix, labels: labels, topics: map[string]bool{}}
	s.live = s.Gauge("live", "1 unless a loop is stuck, as /healthz says.")
	s.ready = s.Gauge("ready", "1 while work can be done, as /readyz says.")
	return s
}

func (s *Set) label(topic string) string {
	topic = strings.ToValidUTF8(topic, "\uFFFD") // or Prometheus would panic before Run could refuse it
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.topics[topic] && len(s.topics) >= MaxTopics {
		return Other
	}
	s.topics[topic] = true
	return topic
}

// Counter counts by topic.
type Counter struct {
	set *Set
	vec *prometheus.CounterVec
}

// Counter adds a counter.
func (s *Set) Counter(name, help string) Counter {
	vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: s.prefix + name, Help: help, ConstLabels: s.labels}, []string{"topic"})
	s.collectors = append(s.collectors, vec)
	return Counter{s, vec}
}

// Add counts n messages of a topic.
func (c Counter) Add(topic string, n int) { c.vec.WithLabelValues(c.set.label(topic)).Add(float64(n)) }

// Tally counts n messages, of which topic names each. Those in a row with the same topic cost one look-up.
func (c Counter) Tally(n int, topic func(int) string) {
	for first, next := 0, 1; next <= n; next++ {
		if next == n || topic(next) != topic(first) {
			c.Add(topic(first), next-first)
			first = next
		}
	}
}

// Latency adds the histogram latency_seconds.
func (s *Set) Latency(help string) prometheus.Observer {
	histogram := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: s.prefix + "latency_seconds", Help: help, ConstLabels: s.labels,
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600},
	})
	s.collectors = append(s.collectors, histogram)
	return histogram
}

// Gauge is a value that is read at each scrape.
type Gauge struct {
	desc    *prometheus.Desc
	byTopic bool
}

// Gauge adds a gauge without labels.
func (s *Set) Gauge(name, help string) *Gauge { return s.gauge(name, help) }

// TopicGauge adds a gauge with the label topic.
func (s *Set) TopicGauge(name, help string) *Gauge { return s.gauge(name, help, "topic") }

func (s *Set) gauge(name, help string, labels ...string) *Gauge {
	g := &Gauge{prometheus.NewDesc(s.prefix+name, help, labels, s.labels), len(labels) > 0}
	s.gauges = append(s.gauges, g)
	return g
}

// Reading is the gauges' values for one scrape. One that is not given a value is left out.
type Reading struct {
	set    *Set
	values map[series]float64
}

type series struct {
	gauge *Gauge
	topic string
}

// Flag sets a gauge to 1 or 0.
func (r Reading) Flag(g *Gauge, on bool) {
	if r.values[series{gauge: g}] = 0; on {
		r.values[series{gauge: g}] = 1
	}
}

// Count gives a topic's number of messages. Topics that share a label add up.
func (r Reading) Count(g *Gauge, topic string, n int64) {
	r.values[series{g, r.set.label(topic)}] += float64(n)
}

// Age gives a topic's age. Of topics that share a label, the oldest counts.
func (r Reading) Age(g *Gauge, topic string, seconds float64) {
	at := series{g, r.set.label(topic)}
	r.values[at] = max(r.values[at], seconds)
}

// Parking adds the gauges of parked messages, and returns the function that gives them their values.
func (s *Set) Parking() func(r Reading, topic string, p status.Parking) {
	parked := s.TopicGauge("parked_messages", "Messages that have failed, and those behind them.")
	dead := s.TopicGauge("dead_messages", "Parked messages that wait for an operator.")
	age := s.TopicGauge("parked_age_seconds", "How long the oldest parked message has been parked.")
	return func(r Reading, topic string, p status.Parking) {
		r.Count(parked, topic, p.Parked)
		r.Count(dead, topic, p.Dead)
		r.Age(age, topic, float64(p.OldestParked))
	}
}

// Describe implements [prometheus.Collector].
func (s *Set) Describe(descs chan<- *prometheus.Desc) {
	for _, c := range s.collectors {
		c.Describe(descs)
	}
	for _, g := range s.gauges {
		descs <- g.desc
	}
}

// Collect implements [prometheus.Collector].
func (s *Set) Collect(metrics chan<- prometheus.Metric) {
	r := Reading{set: s, values: map[series]float64{}}
	s.Read(r)
	r.Flag(s.live, s.monitor.Live() == nil)
	r.Flag(s.ready, s.monitor.Ready() == nil)
	for at, value := range r.values {
		var labels []string
		if at.gauge.byTopic {
			labels = append(labels, at.topic)
		}
		metrics <- prometheus.MustNewConstMetric(at.gauge.desc, prometheus.GaugeValue, value, labels...)
	}
	for _, c := range s.collectors {
		c.Collect(metrics)
	}
}
