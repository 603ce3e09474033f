package rabbitmq

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/brokertest"
	"github.com/onceward/onceward/internal/testenv"
)

func openInspector(t *testing.T, url string) *Broker {
	b, err := Open(url, testenv.Logger(t))
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

// requireConcerns takes for granted those that AMQP leaves open.
func requireConcerns(t *testing.T, b *Broker, topic string, want map[string]broker.Level) {
	t.Helper()
	found, err := b.Inspect(t.Context(), []string{topic})
	require.NoError(t, err)
	want["nodes"], want["policies"], want["alarm"] = broker.Unknown, broker.Unknown, broker.Unknown
	brokertest.RequireConcerns(t, found.Concerns, want)
}

func TestInspectLooksForTheExchange(t *testing.T) {
	t.Parallel()
	server, exchange := testenv.SharedRabbitMQ(t), testenv.Name("exchange")
	b := openInspector(t, server.URL+"?exchange="+exchange)
	for range 2 { // the first look has not declared it
		requireConcerns(t, b, "orders", map[string]broker.Level{exchange + " does not exist": broker.Risk})
	}
	require.NoError(t, server.Channel(t).ExchangeDeclare(exchange, amqp.ExchangeDirect, true, false, false, false, nil))
	requireConcerns(t, b, "orders", map[string]broker.Level{})
	requireConcerns(t, b, strings.Repeat("t", 256), map[string]broker.Level{"too long": broker.Fault})
}

func TestLookingAtAQueueThatTheURLNames(t *testing.T) {
	t.Parallel()
	server, queue := testenv.SharedRabbitMQ(t), testenv.Name("queue")
	b, channel := openInspector(t, server.URL+"?queue="+queue), server.Channel(t)
	requireConcerns(t, b, "orders", map[string]broker.Level{queue + " does not exist": broker.Fault})

	_, err := channel.QueueDeclare(queue, true, false, false, false, nil)
	require.NoError(t, err)
	for range 3 {
		confirmation, err := channel.PublishWithDeferredConfirm("", queue, true, false, amqp.Publishing{})
		require.NoError(t, err)
		require.True(t, confirmation.Wait())
	}
	requireConcerns(t, b, "orders", map[string]broker.Level{})
	lag, err := b.Lag(t.Context(), "billing", "orders", nil)
	require.NoError(t, err)
	require.EqualValues(t, 3, lag)
}

func TestADeletedQueueIsAGap(t *testing.T) {
	t.Parallel()
	server, topic := testenv.SharedRabbitMQ(t), testenv.Name("topic")
	b := openInspector(t, server.URL)
	var gaps atomic.Int64
	stream, err := b.Subscribe(t.Context(), broker.Subscription{
		Group: "billing", Topics: []string{topic}, OnGap: func(string) { gaps.Add(1) },
		Saved: func(context.Context, string) (broker.Position, error) { return nil, nil },
	})
	require.NoError(t, err)
	defer stream.Close(t.Context())
	for deletions := range int64(3) {
		testenv.Eventually(t, "the group reads its queue", func() bool {
			var queue amqp.Queue
			_ = b.look(t.Context(), func(c *connection) (err error) { queue, err = c.inspect(queueName("billing", topic)); return err })
			return queue.Consumers == 1
		})
		require.Equal(t, deletions, gaps.Load())
		_, err := server.Channel(t).QueueDelete(queueName("billing", topic), false, false, false)
		require.NoError(t, err)
	}
}
