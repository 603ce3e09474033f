package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func open(t *testing.T, url string) *Broker {
	b, err := Open(url, testenv.Logger(t))
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

// message has a header n, and a payload that does not compress.
func message(topic, key string, n, size int) broker.Message {
	payload := make([]byte, size)
	rand.Read(payload)
	return broker.Message{Topic: topic, Key: []byte(key), Payload: payload, Headers: broker.Headers{{Name: "n", Value: []byte(strconv.Itoa(n))}}}
}

func stored(topic *testenv.Topic, key string) (numbers []string) {
	for _, r := range topic.Records() {
		if string(r.Key) == key {
			numbers = append(numbers, string(r.Headers[0].Value))
		}
	}
	return numbers
}

func TestNothingOvertakesARefusedMessage(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"by the broker": 900_000, "by the client": 2_000_000} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topic := testenv.SharedKafka(t).Topic(t).Create(1, map[string]*string{"max.message.bytes": new("500000")})
			b := open(t, topic.Kafka.URL)
			for round := range 10 { // the first finds the topic unknown to the client, the rest known
				key := strconv.Itoa(round)
				outcomes := b.Publish(t.Context(), []broker.Message{
					message(topic.Name, key, 1, 10), message(topic.Name, key, 2, size), message(topic.Name, "other", round, 10),
					message(topic.Name, key, 3, 200_000), message(topic.Name, key, 4, 10),
				})
				require.NoError(t, outcomes[0])
				require.ErrorIs(t, outcomes[1], broker.ErrRefused)
				require.NoError(t, outcomes[2], "a neighbour is not blamed")
				require.ErrorIs(t, outcomes[3], broker.ErrBlocked)
				require.ErrorIs(t, outcomes[4], broker.ErrBlocked)
				require.Equal(t, []string{"1"}, stored(topic, key))
			}
		})
	}
}

func TestBatchesShrinkToFitTheTopic(t *testing.T) {
	t.Parallel()
	topic := testenv.SharedKafka(t).Topic(t).Create(1, map[string]*string{"max.message.bytes": new("20000")})
	var msgs []broker.Message
	var want []string
	for n := range 300 {
		msgs, want = append(msgs, message(topic.Name, "k", n, 1000)), append(want, strconv.Itoa(n))
	}
	require.NoError(t, errors.Join(open(t, topic.Kafka.URL).Publish(t.Context(), msgs)...))
	require.Equal(t, want, stored(topic, "k"))
}

func TestTheLargestOutboxRowFitsADefaultTopic(t *testing.T) {
	t.Parallel()
	topic := testenv.NewTopic(t, 1)
	msgs := []broker.Message{message(topic.Name, "k", 1, 1_000_000), message(topic.Name, "k", 2, 1_000_000)}
	require.NoError(t, errors.Join(open(t, topic.Kafka.URL).Publish(t.Context(), msgs)...))
	require.Equal(t, []string{"1", "2"}, stored(topic, "k"))
}

func TestPublishFollowsARecreatedTopic(t *testing.T) {
	t.Parallel()
	topic := testenv.NewTopic(t, 1)
	b := open(t, topic.Kafka.URL)
	require.NoError(t, b.Publish(t.Context(), []broker.Message{message(topic.Name, "k", 1, 1)})[0])
	topic.Delete()
	topic.Create(1, nil)

	testenv.Eventually(t, "the new topic takes a message", func() bool {
		return b.Publish(t.Context(), []broker.Message{message(topic.Name, "k", 2, 1)})[0] == nil
	})
	require.Equal(t, []string{"2"}, slices.Compact(stored(topic, "k")))
}

// scripted returns a broker whose faults a test can script.
func scripted(t *testing.T) (*kfake.Cluster, *Broker) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "a", "b"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster, open(t, cluster.ListenAddrs()[0])
}

func TestProducerIsIdempotentAndWaitsForAllReplicas(t *testing.T) {
	t.Parallel()
	cluster, b := scripted(t)
	requests := make(chan *kmsg.ProduceRequest, 1)
	cluster.ControlKey(kmsg.Produce.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		requests <- r.(*kmsg.ProduceRequest)
		return nil, nil, false
	})
	require.NoError(t, b.Publish(t.Context(), []broker.Message{message("a", "k", 1, 1)})[0])

	request := <-requests
	var batch kmsg.RecordBatch
	require.NoError(t, batch.ReadFrom(request.Topics[0].Partitions[0].Records))
	require.EqualValues(t, -1, request.Acks)
	require.GreaterOrEqual(t, batch.ProducerID, int64(0))
}

// Kafka's sequence numbers usually stop a batch that follows a rejected one.
// They do not once the broker has forgotten the producer, as after a quiet day.
func TestNothingOvertakesAtABrokerThatChecksNoSequence(t *testing.T) {
	t.Parallel()
	cluster, b := scripted(t)
	var taken atomic.Int32
	cluster.ControlKey(kmsg.Produce.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		topic := r.(*kmsg.ProduceRequest).Topics[0]
		answer := kmsg.NewProduceResponseTopicPartition()
		if len(topic.Partitions[0].Records) > 500_000 {
			answer.ErrorCode = kerr.MessageTooLarge.Code
		} else {
			taken.Add(1)
		}
		response := r.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{answer}}}
		return response, nil, true
	})

	for round := range 20 {
		require.NoError(t, b.Publish(t.Context(), []broker.Message{message("a", "k", 1, 1)})[0])
		outcomes := b.Publish(t.Context(), []broker.Message{message("a", "k", 2, 900_000), message("a", "k", 3, 200_000)})
		require.ErrorIs(t, outcomes[0], broker.ErrRefused)
		require.EqualValues(t, round+1, taken.Load())
	}
}

func TestAMessageWithoutATopicFails(t *testing.T) {
	t.Parallel()
	_, b := scripted(t)
	require.Error(t, b.Publish(t.Context(), []broker.Message{{}})[0])
}

func TestATopicThatRefusesEverythingFailsAlone(t *testing.T) {
	t.Parallel()
	for _, refusal := range []*kerr.Error{kerr.TopicAuthorizationFailed, kerr.InvalidTimestamp} {
		t.Run(refusal.Message, func(t *testing.T) {
			t.Parallel()
			cluster, b := scripted(t)
			cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "a", Err: refusal})
			outcomes := b.Publish(t.Context(), []broker.Message{message("a", "k", 1, 1), message("a", "k", 2, 1), message("b", "k", 3, 1)})
			require.ErrorIs(t, outcomes[0], broker.ErrTopic)
			require.ErrorIs(t, outcomes[1], broker.ErrTopic)
			require.NoError(t, outcomes[2])
			require.Zero(t, cluster.PartitionInfo("a", 0).HighWatermark)
		})
	}
}

func TestPublishReturnsWhenTheBrokerNeverAnswers(t *testing.T) {
	t.Parallel()
	cluster, b := scripted(t)
	ctx, cancel := context.WithCancel(t.Context())
	cluster.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cancel()
		return nil, nil, true
	})
	msgs := []broker.Message{message("a", "k", 1, 1), message("a", "k", 2, 1)}
	for _, outcome := range b.Publish(ctx, msgs) {
		require.ErrorIs(t, outcome, context.Canceled)
	}
	require.NoError(t, errors.Join(b.Publish(t.Context(), msgs)...))
	require.EqualValues(t, 2, cluster.PartitionInfo("a", 0).HighWatermark)
}
