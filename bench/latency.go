package main

import (
	"context"
	"errors"
)

const (
	steadyRelay    subject = "Producers and relay at 1,000 a second"
	steadyDebezium subject = "Producers and Debezium at 1,000 a second"
	steadyBoth     subject = "Producers, relay and consumer at 1,000 a second"
)

// latencies measures how long a message takes while there is no backlog.
func (b *bench) latencies(ctx context.Context) error {
	ours, err1 := b.newDatabase(ctx)
	theirs, err2 := b.newFollowedDatabase(ctx)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	return b.compare(
		contender{steadyRelay, func() (sample, error) { return ours.steady(ctx, ourOutbox, ours.program("relay"), false) }},
		contender{steadyDebezium, func() (sample, error) { return theirs.steady(ctx, debeziumOutbox, theirs.connector, false) }},
		contender{steadyBoth, func() (sample, error) { return ours.steady(ctx, ourOutbox, ours.program("relay"), true) }},
	)
}

// newFollowedDatabase has a stopped connector that is tuned for latency.
func (b *bench) newFollowedDatabase(ctx context.Context) (*database, error) {
	if err := b.warmDebezium(ctx); err != nil {
		return nil, err
	}
	d, err := b.newDatabase(ctx)
	if err != nil {
		return nil, err
	}
	return d, d.addConnector(ctx, forLatency)
}

// steady commits 1,000 messages a second while relay runs, and perhaps the
// consumer. The first two seconds are not counted.
func (d *database) steady(ctx context.Context, table outboxTable, relay job, consume bool) (sample, error) {
	w := d.bench.usual(12_000)
	t, err := d.newTrickle(ctx, table, w, consume)
	if err != nil {
		return nil, err
	}
	jobs := []job{relay}
	if consume {
		jobs = append(jobs, d.program("consumer", d.consumerArgs(t.topic, "record_effect")...))
	}
	cost, err := d.bench.metered(ctx, w.messages, func() (sample, error) {
		return during(ctx, func(ctx context.Context) (sample, error) {
			return nil, t.run(ctx, func(ctx context.Context) error { return t.sendRest(ctx, 1000) })
		}, jobs...)
	})
	if err != nil {
		return nil, err
	}
	return cost.plus(t.delays(w.messages/6, w.messages)), d.bench.dropTopic(ctx, t.topic)
}
