package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// join starts a client that takes part in the group.
func (s *stream) join() error {
	s.mu.Lock() // keeps the callbacks, which start with onAssigned, from running before client is set
	defer s.mu.Unlock()
	life, abort := context.WithCancel(context.Background())
	client, err := s.broker.newClient(
		kgo.WithContext(life),
		kgo.ConsumerGroup(s.sub.Group),
		kgo.ConsumeTopics(s.sub.Topics...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// A fetch from each of Kafka's nodes may wait in memory, where it takes about three times this.
		kgo.FetchMaxBytes(2<<20),
		// A partition that is new to the member waits for the fetch under way.
		kgo.FetchMaxWait(500*time.Millisecond),
		// Also for an offset that is out of range. Reading again is safe; skipping is not.
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.AdjustFetchOffsetsFn(s.resume),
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
		return err
	}
	s.client, s.abort = client, abort
	return nil
}

// rejoin replaces the client, which never follows a topic that was deleted and
// made again. Aborting it first keeps it from committing the old topic's
// offsets to the new one.
func (s *stream) rejoin() error {
	s.abort()
	s.client.Close()
	s.mu.Lock()
	for tp := range s.assigned {
		s.revoke(tp)
	}
	s.mu.Unlock()
	return s.join()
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
			s.revoke(topicPartition{topic, partition})
		}
	}
}

// revoke is called with mu held.
func (s *stream) revoke(tp topicPartition) {
	if revoked := s.assigned[tp]; revoked != nil {
		close(revoked)
		delete(s.assigned, tp)
		delete(s.expected, tp)
	}
}
