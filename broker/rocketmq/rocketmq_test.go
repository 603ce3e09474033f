package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/brokertest"
	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func TestConformance(t *testing.T) {
	t.Parallel()
	server := testenv.OwnRocketMQ(t, testenv.Options{Proxied: true})
	brokertest.Suite{
		Features: brokertest.Features{Sharing: brokertest.ByPartition, Redelivers: true, Keeps: true, MaxHeader: 33_000},
		Open: func(t *testing.T) broker.Broker {
			b, err := Open(server.URL, testenv.Logger(t))
			require.NoError(t, err)
			return b
		},
		Create: func(t *testing.T, topic string) {
			require.NoError(t, server.CreateTopic(t.Context(), strings.ReplaceAll(topic, ".", "|"), 4))
		},
		Network: server.Proxy,
		Restart: func(t *testing.T) {
			server.Crash()
			require.NoError(t, server.Restart(t.Context()))
		},
	}.Run(t)
}

func open(t *testing.T, url string) *Broker {
	b, err := Open(url, testenv.Logger(t))
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

func keyed(topic string, keys int) (msgs []broker.Message) {
	for key := range keys {
		msgs = append(msgs, broker.Message{Topic: topic, Key: fmt.Append(nil, key), Payload: []byte("1")})
	}
	return msgs
}

// Consumers in containers can have the same address and process id, as these two do.
func TestTwoMembersInOneProcessDrainEveryQueue(t *testing.T) {
	t.Parallel()
	server := testenv.SharedRocketMQ(t)
	b, topic := open(t, strings.Replace(server.URL, "127.0.0.1", "localhost", 1)), server.NewTopic(t, 4)
	sub := broker.Subscription{
		Group: testenv.Name("group"), Topics: []string{topic},
		Saved: func(context.Context, string) (broker.Position, error) { return nil, nil },
	}
	var mu sync.Mutex
	var runs [2][]broker.Run
	for i := range runs {
		stream, err := b.Subscribe(t.Context(), sub)
		require.NoError(t, err)
		testenv.Go(t, func(ctx context.Context) error {
			for ctx.Err() == nil {
				fetched, _ := stream.Fetch(ctx)
				mu.Lock()
				runs[i] = append(runs[i], fetched...)
				mu.Unlock()
			}
			return stream.Close(context.Background())
		})
	}
	require.NoError(t, errors.Join(b.Publish(t.Context(), keyed(topic, 100))...))
	testenv.Eventually(t, "each has two of the queues", func() bool {
		mu.Lock()
		defer mu.Unlock()
		readers := map[string]int{}
		for i := range runs {
			for _, run := range runs[i] {
				select {
				case <-run.Revoked:
				default:
					readers[run.Partition] |= 1 << i
				}
			}
		}
		return slices.Equal(slices.Sorted(maps.Values(readers)), []int{1, 1, 2, 2})
	})
}

func TestKeysOfABrokerThatHasDroppedOutOfTheRouteWait(t *testing.T) {
	t.Parallel()
	server := testenv.SharedRocketMQ(t)
	b, topic := open(t, server.URL), server.NewTopic(t, 2)
	b.queueCounts[topic] = map[string]int{"a": 2, "gone": 2}
	waiting := slices.DeleteFunc(b.Publish(t.Context(), keyed(topic, 100)), func(err error) bool { return err == nil })
	require.InDelta(t, 50, len(waiting), 10)
	require.True(t, broker.IsOutage(waiting[0]), waiting[0])
}

func TestATopicNameThatRocketMQCannotHave(t *testing.T) {
	t.Parallel()
	b := open(t, testenv.SharedRocketMQ(t).URL)
	require.ErrorIs(t, b.Publish(t.Context(), keyed(strings.Repeat("t", 128), 1))[0], broker.ErrTopic)
	_, err := b.Subscribe(t.Context(), broker.Subscription{Group: "g", Topics: []string{"two words"}})
	require.ErrorIs(t, err, broker.ErrTopic)
}
