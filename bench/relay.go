package main

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	relay         subject = "Onceward's relay"
	relayHotKey   subject = "relay, one key"
	relayDebezium subject = "Debezium"
	relayTextbook subject = "Textbook poller"
	clientAlone   subject = "franz-go alone"
)

// relays has each relay drain a backlog.
func (b *bench) relays(ctx context.Context) error {
	w := b.usual(1_000_000)
	oneKey := w
	oneKey.keys = 1
	ours, err1 := b.newBacklog(ctx, ourOutbox, w)
	hot, err2 := b.newBacklog(ctx, ourOutbox, oneKey)
	textbook, err3 := b.newBacklog(ctx, textbookOutbox, w)
	if err := errors.Join(err1, err2, err3, b.warmDebezium(ctx)); err != nil {
		return err
	}
	return b.compare(
		contender{relay, func() (sample, error) { return ours.drainByRelay(ctx, b.postgres.Addr) }},
		contender{relayHotKey, func() (sample, error) { return hot.drainByRelay(ctx, b.postgres.Addr) }},
		contender{clientAlone, func() (sample, error) { return b.produceFromMemory(ctx, w) }},
		contender{relayTextbook, func() (sample, error) { return textbook.drainByPoller(ctx, b.postgres.Addr) }},
		contender{relayDebezium, func() (sample, error) { return b.drainByDebezium(ctx, w, b.postgres.Addr) }},
	)
}

// drain measures how fast a job brings a workload to a topic, which it creates.
func (b *bench) drain(ctx context.Context, topic string, w workload, j job) (sample, error) {
	if err := b.createTopic(ctx, topic, partitions); err != nil {
		return nil, err
	}
	s, err := b.metered(ctx, w.messages, func() (sample, error) {
		return during(ctx, func(ctx context.Context) (sample, error) {
			perSecond, err := arrivalRate(ctx, w, func() (int, error) { return b.stored(ctx, topic) })
			return sample{rate: perSecond}, err
		}, j)
	})
	if err != nil {
		return nil, err
	}
	return s, b.check(ctx, topic, w)
}

// drainClone drains a copy of the backlog that is reached through addr, and then calls inspect.
func (l backlog) drainClone(ctx context.Context, addr string, j func(*database) job, inspect func(*database, sample) error) (sample, error) {
	d, err := l.clone(ctx)
	if err != nil {
		return nil, err
	}
	d.addr = addr
	s, err := l.bench.drain(ctx, l.topic, l.workload, j(d))
	if err != nil {
		return nil, err
	}
	return s, errors.Join(inspect(d, s), d.drop(ctx), l.bench.dropTopic(ctx, l.topic))
}

// weigh returns an inspection that notes the size of tables.
func (l backlog) weigh(ctx context.Context, tables ...string) func(*database, sample) error {
	return func(d *database, s sample) (err error) {
		s[diskBytes], err = d.bytesEach(ctx, l.messages, tables...)
		return err
	}
}

func (l backlog) drainByRelay(ctx context.Context, addr string) (sample, error) {
	return l.drainClone(ctx, addr, func(d *database) job { return d.program("relay") }, l.weigh(ctx, "onceward.outbox", "onceward.receipt"))
}

func (l backlog) drainByPoller(ctx context.Context, addr string) (sample, error) {
	return l.drainClone(ctx, addr, func(d *database) job { return d.poller }, l.weigh(ctx, "textbook_outbox"))
}

// drainByDebezium fills a new database each time, since Debezium's backlog is in the log.
func (b *bench) drainByDebezium(ctx context.Context, w workload, addr string) (sample, error) {
	d, err := b.newDatabase(ctx)
	if err != nil {
		return nil, err
	}
	d.addr = addr
	topic := b.newName()
	if err := d.addConnector(ctx, forThroughput); err != nil {
		return nil, err
	}
	if err := errors.Join(d.load(ctx, debeziumOutbox, topic, w), d.do(ctx, "VACUUM ANALYZE debezium_outbox")); err != nil {
		return nil, err
	}
	s, err := b.drain(ctx, topic, w, d.connector)
	if err != nil {
		return nil, err
	}
	s[diskBytes], err = d.bytesEach(ctx, w.messages, "debezium_outbox")
	return s, errors.Join(err, d.drop(ctx), b.dropTopic(ctx, topic))
}

// produceFromMemory is the limit for any relay that uses this client.
func (b *bench) produceFromMemory(ctx context.Context, w workload) (sample, error) {
	topic, records := b.newName(), make([]*kgo.Record, w.messages)
	for n := range records {
		records[n] = w.record(topic, n)
	}
	s, err := b.drain(ctx, topic, w, func(ctx context.Context) (sample, error) {
		err := b.produce(ctx, len(records), func(n int) *kgo.Record { return records[n] })
		if err == nil {
			<-ctx.Done()
		}
		return nil, err
	})
	return sample{rate: s[rate]}, errors.Join(err, b.dropTopic(ctx, topic))
}
