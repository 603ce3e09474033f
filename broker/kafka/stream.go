package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/broker"
)

const maxFetchRecords = 2000

// stream is a member of a consumer group.
//
// A rebalance does not wait for messages in hand. The new owner reads them
// again, and the inbox lets only one of the two apply each.
type stream struct {
	client *kgo.Client
	abort  context.CancelFunc // ends whatever the client is waiting for
	start  map[string]broker.Position

	mu sync.Mutex
	// assigned holds a channel for each partition, closed when it is revoked.
	// A partition that comes back gets a new one.
	assigned map[topicPartition]chan struct{}
}

type topicPartition struct {
	topic     string
	partition int32
}

// Subscribe implements [broker.Subscriber]. It reads only committed records,
// and waits for a topic that does not exist rather than creating it.
func (b *Broker) Subscribe(ctx context.Context, sub broker.Subscription) (broker.Stream, error) {
	topics := slices.Sorted(maps.Keys(sub.Topics))
	if err := b.checkTopics(ctx, topics); err != nil {
		return nil, err
	}

	life, abort := context.WithCancel(context.WithoutCancel(ctx))
	s := &stream{abort: abort, start: sub.Topics, assigned: map[topicPartition]chan struct{}{}}
	s.mu.Lock() // keeps the callbacks, which start with onAssigned, from running before client is set
	defer s.mu.Unlock()
	var err error
	s.client, err = b.newClient(
		kgo.WithContext(life),
		kgo.ConsumerGroup(sub.Group),
		kgo.ConsumeTopics(topics...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(8<<20),
		// Also for an offset that is out of range. Reading again is safe; skipping is not.
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.AdjustFetchOffsetsFn(s.adjustOffsets),
		// Only offsets that Ack has marked are ever committed.
		kgo.AutoCommitMarks(),
		kgo.AutoCommitInterval(time.Second),
		// The least that Kafka allows by default. It is how long a killed member's partitions wait.
		kgo.SessionTimeout(6*time.Second),
		kgo.HeartbeatInterval(time.Second),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(s.onAssigned),
		kgo.OnPartitionsRevoked(s.onRevoked),
		kgo.OnPartitionsLost(s.onLost),
	)
	if err != nil {
		abort()
		return nil, err
	}
	return s, nil
}

// checkTopics speaks up for topics that the group would wait for in silence.
func (b *Broker) checkTopics(ctx context.Context, topics []string) error {
	client, err := b.newClient(kgo.WithContext(ctx))
	if err != nil {
		return err
	}
	defer client.Close()
	for _, topic := range topics {
		if _, err := describe(ctx, client, topic); errors.Is(err, kerr.UnknownTopicOrPartition) {
			b.log.Warn("the topic does not exist yet; waiting for it", "topic", topic)
		} else if err != nil {
			return classify(err)
		}
	}
	return nil
}

func (s *stream) Fetch(ctx context.Context) ([]broker.Run, error) {
	// Rebalances wait until each record is tied to the assignment that it was
	// read under. Tied to a later one, it could acknowledge records that were dropped.
	fetches := s.client.PollRecords(ctx, maxFetchRecords)
	defer s.client.AllowRebalance()

	var runs []broker.Run
	var errs []error
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for _, partition := range topic.Partitions {
				if partition.Err != nil && topic.Topic == "" {
					errs = append(errs, partition.Err)
				} else if partition.Err != nil {
					errs = append(errs, fmt.Errorf("topic %s, partition %d: %w", topic.Topic, partition.Partition, partition.Err))
				}
				if len(partition.Records) > 0 {
					runs = append(runs, s.newRun(topic.TopicID, partition.Records))
				}
			}
		}
	}
	return runs, errors.Join(errs...)
}

func (s *stream) newRun(topicID [16]byte, records []*kgo.Record) broker.Run {
	deliveries := make([]broker.Delivery, len(records))
	for i, r := range records {
		headers := make(broker.Headers, len(r.Headers))
		for h, header := range r.Headers {
			headers[h] = broker.Header{Name: header.Key, Value: header.Value}
		}
		deliveries[i] = broker.Delivery{
			Message: broker.Message{Topic: r.Topic, Key: r.Key, Payload: r.Value, Headers: headers},
			Offset:  r.Offset,
			Time:    r.Timestamp,
		}
	}

	tp := topicPartition{records[0].Topic, records[0].Partition}
	s.mu.Lock()
	defer s.mu.Unlock()
	revoked := s.assigned[tp]
	return broker.Run{
		Partition:  partitionName(tp.topic, topicID, tp.partition),
		Deliveries: deliveries,
		Revoked:    revoked,
		Ack: func(n int) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.assigned[tp] == revoked {
				s.client.MarkCommitRecords(records[n-1])
			}
		},
	}
}

func (s *stream) Close(ctx context.Context) error {
	defer s.abort()
	defer context.AfterFunc(ctx, s.abort)()
	defer s.client.Close()
	if err := s.client.CommitMarkedOffsets(ctx); err != nil {
		return fmt.Errorf("commit offsets: %w", err)
	}
	return nil
}

func (s *stream) adjustOffsets(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	return offsets, applyStart(ctx, s.client, s.start, offsets)
}

func (s *stream) onAssigned(_ context.Context, _ *kgo.Client, added map[string][]int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for topic, partitions := range added {
		for _, partition := range partitions {
			if tp := (topicPartition{topic, partition}); s.assigned[tp] == nil {
				s.assigned[tp] = make(chan struct{})
			}
		}
	}
}

func (s *stream) onRevoked(ctx context.Context, client *kgo.Client, lost map[string][]int32) {
	s.onLost(ctx, client, lost)
	_ = client.CommitMarkedOffsets(ctx) // a failure only costs the next owner some duplicates
}

func (s *stream) onLost(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for topic, partitions := range lost {
		for _, partition := range partitions {
			if tp := (topicPartition{topic, partition}); s.assigned[tp] != nil {
				close(s.assigned[tp])
				delete(s.assigned, tp)
			}
		}
	}
}
