package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/broker"
)

func (b *bench) createTopic(ctx context.Context, topic string, partitions int) error {
	err := await(ctx, func() (bool, error) {
		_, err := b.admin.CreateTopic(ctx, int32(partitions), 1, nil, topic)
		if errors.Is(err, kerr.TopicAlreadyExists) { // it is still being deleted
			return false, nil
		}
		return err == nil, err
	})
	if err != nil {
		return fmt.Errorf("create the topic %s: %w", topic, err)
	}
	b.topics[topic] = true
	return await(ctx, func() (bool, error) { _, err := b.stored(ctx, topic); return err == nil, nil })
}

func (b *bench) dropTopic(ctx context.Context, topic string) error {
	delete(b.topics, topic)
	_, err := b.admin.DeleteTopic(ctx, topic)
	return err
}

// stored returns how many records a topic holds.
func (b *bench) stored(ctx context.Context, topic string) (n int, err error) {
	ends, err := b.admin.ListEndOffsets(ctx, topic)
	for _, end := range ends[topic] {
		n += int(end.Offset)
	}
	return n, errors.Join(err, ends.Error())
}

// arrivalRate waits for a workload to be stored. Its clock starts with the
// first messages, so no contender is charged for starting up.
func arrivalRate(ctx context.Context, w workload, stored func() (int, error)) (float64, error) {
	var first, last int
	var lastAt time.Time
	firstAt := time.Now()
	err := awaitCount(ctx, 10*time.Millisecond, w.messages, func() (_ int, err error) {
		if last, err = stored(); first == 0 && last < w.messages {
			first, firstAt = last, time.Now()
		}
		lastAt = time.Now()
		return last, err
	})
	return float64(last-first) / lastAt.Sub(firstAt).Seconds(), err
}

// read checks that a topic holds a workload and nothing else. It calls arrived with the number of each message.
func (b *bench) read(ctx context.Context, topic string, w workload, arrived func(n int)) error {
	client, err := b.client(kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	defer client.Close()
	t := newTally(w)
	for t.arrived < w.messages {
		patient, cancel := context.WithTimeout(ctx, stallLimit)
		fetches := client.PollFetches(patient)
		cancel()
		if err := fetches.Err(); err != nil {
			return errors.Join(err, t.complete())
		}
		for record := range fetches.RecordsAll() {
			n, err := t.addRecord(record.Key, record.Value)
			if err != nil {
				return err
			}
			arrived(n)
		}
	}
	if t.arrived, err = b.stored(ctx, topic); err != nil {
		return err
	}
	return t.complete()
}

func (b *bench) check(ctx context.Context, topic string, w workload) error {
	return b.read(ctx, topic, w, func(int) {})
}

// newRecord returns a message as the relay sends it.
func newRecord(topic string, key, payload []byte, id uuid.UUID, createdAt time.Time) *kgo.Record {
	return &kgo.Record{Topic: topic, Key: key, Value: payload, Headers: []kgo.RecordHeader{
		{Key: broker.HeaderID, Value: []byte(id.String())},
		{Key: broker.HeaderCreatedAt, Value: createdAt.UTC().Truncate(time.Microsecond).AppendFormat(nil, time.RFC3339Nano)},
	}}
}

func (w workload) record(topic string, n int) *kgo.Record {
	return newRecord(topic, []byte(w.key(n)), w.payload(n), uuid.Must(uuid.NewV7()), time.Now())
}

// produce sends so many records with the client alone. Its defaults are an idempotent producer and acks from all replicas.
func (b *bench) produce(ctx context.Context, records int, record func(n int) *kgo.Record) error {
	client, err := b.client(kgo.ProducerBatchMaxBytes(1<<20), kgo.MaxBufferedRecords(50_000))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	answered := func(_ *kgo.Record, err error) {
		if err != nil {
			fail(err)
		}
	}
	for n := 0; n < records && ctx.Err() == nil; n++ {
		client.Produce(ctx, record(n), answered)
	}
	return errors.Join(client.Flush(ctx), context.Cause(ctx))
}

// feed is a topic that holds a workload.
type feed struct {
	workload
	topic string
}

func (b *bench) newFeed(ctx context.Context, w workload, partitions int) (feed, error) {
	f := feed{w, b.newName()}
	if err := b.createTopic(ctx, f.topic, partitions); err != nil {
		return f, err
	}
	return f, b.produce(ctx, w.messages, func(n int) *kgo.Record { return w.record(f.topic, n) })
}

// warmKafka has the JVM compile what producing and fetching need, or the first contender would pay for that.
func (b *bench) warmKafka(ctx context.Context) error {
	f := feed{b.usual(1_500_000), b.newName()}
	if err := b.createTopic(ctx, f.topic, partitions); err != nil {
		return err
	}
	client, err := b.client(kgo.ProducerLinger(0))
	if err != nil {
		return err
	}
	defer client.Close()
	group, warming := errgroup.WithContext(ctx)
	group.Go(func() error { return b.check(warming, f.topic, f.workload) })
	group.Go(func() error {
		var records []*kgo.Record
		for n := range f.messages { // in many requests, since it is calls that count
			if records = append(records, f.record(f.topic, n)); len(records) == 100 || n == f.messages-1 {
				if err := client.ProduceSync(warming, records...).FirstErr(); err != nil {
					return err
				}
				records = nil
			}
		}
		return nil
	})
	return errors.Join(group.Wait(), b.clear(ctx))
}
