package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/testenv"
)

const onKafka subject = "Kafka"

// What is measured on each broker. They follow its name in a subject.
const (
	ourRelay     subject = ", relay"
	ourConsumer  subject = ", consumer"
	sendingAlone subject = ", its client sending"
	readingAlone subject = ", its client reading"
)

// plainClient is a broker's server, and its client with nothing of Onceward around it.
type plainClient interface {
	url() string
	// create makes a topic that keeps messages for a group, and drop removes it.
	create(ctx context.Context, topic, group string) error
	drop(ctx context.Context, topic, group string) error
	stored(ctx context.Context, topic, group string) (int, error)
	// send returns once the broker has confirmed msgs as durably as it does the relay's.
	send(ctx context.Context, msgs []broker.Message) error
	// read reads and acknowledges a topic's n messages.
	read(ctx context.Context, topic, group string, n int) error
}

// otherBroker is one that is compared with Kafka.
type otherBroker struct {
	name     subject
	messages int
	start    func(context.Context) (plainClient, *testenv.Node, error)
}

var otherBrokers = []otherBroker{
	{"RabbitMQ", 100_000, startRabbitMQ},
	{"Redis Streams", 500_000, startRedisStream},
	{"Redis Pub/Sub", 100_000, startRedisPubSub},
	{"RocketMQ", 500_000, startRocketMQ},
}

// brokers has the relay and a SQL function work through each broker, one server at a time.
func (b *bench) brokers(ctx context.Context) error {
	w := b.usual(500_000)
	l, err1 := b.newBacklog(ctx, ourOutbox, w)
	f, err2 := b.newFeed(ctx, w, partitions)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	err := b.compare(
		contender{onKafka + ourRelay, func() (sample, error) { return l.drainByRelay(ctx, b.postgres.Addr) }},
		b.applying(ctx, onKafka+ourConsumer, b.postgres.Addr, f, function("record_effect")),
	)
	for _, other := range otherBrokers {
		if err = errors.Join(err, b.clear(ctx)); err == nil {
			err = b.measureOn(ctx, other)
		}
	}
	return err
}

func (b *bench) measureOn(ctx context.Context, other otherBroker) error {
	client, node, err := other.start(ctx)
	if err != nil {
		return err
	}
	defer node.Close()
	if version := strings.Join(strings.Fields(strings.ReplaceAll(node.Origin, ",", ""))[:2], " "); !slices.Contains(b.servers, version) {
		b.servers = append(b.servers, version)
	}
	l, err := b.newBacklog(ctx, ourOutbox, b.usual(other.messages))
	if err != nil {
		return err
	}
	for run := -1; run < b.runs; run++ { // the first only warms the server
		r := &brokerRun{backlog: l, client: client, samples: map[subject]sample{}}
		if err := errors.Join(r.alone(ctx), r.ours(ctx)); err != nil {
			return fmt.Errorf("%s: %w", other.name, err)
		}
		for _, what := range []subject{sendingAlone, readingAlone, ourRelay, ourConsumer} {
			if run >= 0 {
				b.record(other.name+what, r.samples[what])
			}
		}
	}
	return nil
}

// brokerRun is one run on one broker.
type brokerRun struct {
	backlog
	client  plainClient
	samples map[subject]sample
}

// wire returns the workload as the relay would hand it to an adapter.
func (r *brokerRun) wire(topic string) []broker.Message {
	msgs := make([]broker.Message, r.messages)
	for n := range msgs {
		id := uuid.Must(uuid.NewV7()).String()
		msgs[n] = broker.Message{ID: id, Topic: topic, Key: []byte(r.key(n)), Payload: r.payload(n), Headers: broker.Headers{
			{Name: broker.HeaderID, Value: []byte(id)},
			{Name: broker.HeaderCreatedAt, Value: time.Now().UTC().Truncate(time.Microsecond).AppendFormat(nil, time.RFC3339Nano)},
		}}
	}
	return msgs
}

func (r *brokerRun) alone(ctx context.Context) error {
	topic, group := r.bench.newName(), r.bench.newName()
	if err := r.client.create(ctx, topic, group); err != nil {
		return err
	}
	msgs := r.wire(topic)
	timed := func(what subject, step func() error) error {
		s, err := r.bench.metered(ctx, r.messages, func() (sample, error) {
			began := time.Now()
			err := step()
			return sample{rate: float64(r.messages) / time.Since(began).Seconds()}, err
		})
		r.samples[what] = sample{rate: s[rate]}
		return err
	}
	if err := timed(sendingAlone, func() error { return r.client.send(ctx, msgs) }); err != nil {
		return err
	}
	if _, keepsNothing := r.client.(*redisPubSub); keepsNothing { // sending has waited for the subscriber
		r.samples[readingAlone] = r.samples[sendingAlone]
	} else if err := timed(readingAlone, func() error { return r.client.read(ctx, topic, group, r.messages) }); err != nil {
		return err
	}
	return r.client.drop(ctx, topic, group)
}

// ours has the relay fill a topic, and then the consumer apply that, which checks them both.
func (r *brokerRun) ours(ctx context.Context) error {
	producer, err1 := r.clone(ctx)
	receiver, err2 := r.bench.newDatabase(ctx)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	topic, group, flag := r.topic, receiver.name, []string{"--broker", r.client.url()}
	if err := r.client.create(ctx, topic, group); err != nil {
		return err
	}
	var err error
	r.samples[ourRelay], err = r.bench.metered(ctx, r.messages, func() (sample, error) {
		return during(ctx, func(ctx context.Context) (sample, error) {
			perSecond, err := arrivalRate(ctx, r.workload, func() (int, error) { return r.client.stored(ctx, topic, group) })
			return sample{rate: perSecond}, err
		}, producer.program("relay", flag...))
	})
	if err != nil {
		return err
	}

	pubsub, keepsNothing := r.client.(*redisPubSub)
	var msgs []broker.Message
	if keepsNothing {
		msgs = r.wire(topic)
	}
	r.samples[ourConsumer], err = receiver.apply(ctx, feed{r.workload, topic}, func(ctx context.Context, d *database, _ feed) (sample, error) {
		return during(ctx, func(ctx context.Context) (sample, error) {
			if keepsNothing {
				if err := pubsub.handOver(ctx, msgs); err != nil {
					return nil, err
				}
			}
			return nil, awaitCount(ctx, time.Second, r.messages, func() (int, error) { return d.count(ctx, "SELECT count(*) FROM effect") })
		}, d.program("consumer", append(d.consumerArgs(topic, "record_effect"), flag...)...))
	})
	return errors.Join(err, producer.drop(ctx), receiver.drop(ctx), r.client.drop(ctx, topic, group))
}

// brokerTable is empty unless the brokers were measured.
func brokerTable(f figures) string {
	var rows [][]string
	for _, side := range []struct {
		label       string
		ours, alone subject
	}{{"Relay", ourRelay, sendingAlone}, {"Consumer", ourConsumer, readingAlone}} {
		if len(f[onKafka+side.ours]) == 0 {
			continue
		}
		rows = append(rows, []string{side.label, string(onKafka), f.spread(onKafka+side.ours, rate), "", "", ""})
		for _, other := range otherBrokers {
			lower := min(f.median(other.name+side.alone, rate), f.median(onKafka+side.ours, rate))
			ratio, bound := f.median(other.name+side.ours, rate)/lower, "≥ 0.5"
			if ratio < 0.5 {
				bound += " **missed**"
			}
			rows = append(rows, []string{"", string(other.name), f.spread(other.name+side.ours, rate), f.spread(other.name+side.alone, rate), number(ratio), bound})
		}
	}
	return table("Messages a second on each broker", []string{"side", "broker", "Onceward", "its client alone", "ratio to the lower of that and Kafka", "target"}, rows)
}
