package tests

import (
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

func (s *system) queue() string { return "onceward:" + s.group + ":" + s.topic.Name }

// awaitQueue waits until a queue has so many messages that are ready, and so many consumers.
func awaitQueue(t *testing.T, channel *amqp.Channel, name string, ready, consumers int) {
	t.Helper()
	testenv.Eventually(t, "the queue is as expected", func() bool {
		queue, err := channel.QueueDeclarePassive(name, true, false, false, false, nil)
		require.NoError(t, err)
		return queue.Messages == ready && queue.Consumers == consumers
	})
}

func publishTo(t *testing.T, channel *amqp.Channel, queue string, msgs ...amqp.Publishing) {
	for _, m := range msgs {
		confirmation, err := channel.PublishWithDeferredConfirm("", queue, true, false, m)
		require.NoError(t, err)
		require.True(t, confirmation.Wait())
	}
}

func TestRabbitMQWithNoQueueBoundYet(t *testing.T) {
	t.Parallel()
	s := systemAt(t, testenv.SharedRabbitMQ(t).URL)
	s.relay("--retry-delay", "10ms", "--max-attempts", "1")
	s.enqueueNumbers(1, 300, 10)
	s.AwaitCount(1, "onceward.parked WHERE attempts >= 3")
	require.Contains(t, s.parked("relay")[0].Error, "no queue is bound")
	s.consumer()
	s.enqueueNumbers(301, 600, 10)
	s.awaitNumbers(600)
}

func TestRabbitMQMemoryAlarm(t *testing.T) {
	t.Parallel()
	server := testenv.OwnRabbitMQ(t, testenv.Options{})
	ctl := func(args ...string) string {
		output, err := server.Ctl(t.Context(), args...)
		require.NoError(t, err)
		return output
	}
	s := systemAt(t, server.URL)
	s.started()
	relay := s.relay("--listen", "127.0.0.1:0")
	s.enqueueNumbers(1, 100, 10)
	s.awaitNumbers(100)

	ctl("set_vm_memory_high_watermark", "absolute", "1MB")
	s.enqueueNumbers(101, 200, 10)
	relay.awaitLog("RabbitMQ has an alarm").awaitHealth("publishing is failing")
	testenv.Eventually(t, "it has tried several times", func() bool { return strings.Count(relay.Output(), "has an alarm") >= 5 })
	require.Equal(t, 1, strings.Count(ctl("list_connections", "state"), "blocked"), "each try left a connection")
	require.Zero(t, s.Count("onceward.parked"))

	ctl("set_vm_memory_high_watermark", "0.6")
	s.awaitNumbers(200)
	relay.awaitHealth("ok")
}

func TestRabbitMQRefusesWhatIsTooLarge(t *testing.T) {
	t.Parallel()
	s := systemAt(t, testenv.OwnRabbitMQ(t, testenv.Options{Settings: map[string]string{"max_message_size": "500000"}}).URL)
	consumer := s.started()
	s.relay("--max-attempts", "2", "--retry-delay", "10ms")
	s.Do(`INSERT INTO onceward.outbox (topic, key, payload, headers) VALUES
		($1, 'other', '"a"', NULL),
		($1, 'header', '"refused"', jsonb_build_object('h', repeat('x', 200000))), ($1, 'header', '"c"', NULL),
		($1, 'body', to_json(repeat('x', 600000)), NULL), ($1, 'body', '"d"', NULL),
		($1, 'other', '"b"', jsonb_build_object('h', repeat('x', 128000)))`, s.topic.Name)
	s.AwaitCount(2, deadHolds)
	s.awaitEffects("a", "b")
	for key, cause := range map[string]string{"header": "frame_max", "body": "larger than"} {
		require.Contains(t, s.parked("relay", "--key", key)[0].Error, cause)
	}
	s.operate(0, "relay", "discard", "--error", "frame_max")
	s.awaitEffects("a", "b", "c")
	require.NotContains(t, consumer.Output(), "ERROR")
}

func TestRabbitMQFullQueueKeepsOrder(t *testing.T) {
	t.Parallel()
	server := testenv.SharedRabbitMQ(t)
	s := systemAt(t, server.URL)
	channel := server.Channel(t)
	// A classic queue, whose limit is exact. It gets room while later messages are on their way.
	_, err := channel.QueueDeclare(s.group, true, false, false, false, amqp.Table{"x-max-length": 20, "x-overflow": "reject-publish"})
	require.NoError(t, err)
	require.NoError(t, channel.ExchangeDeclare("onceward", amqp.ExchangeTopic, true, false, false, false, nil))
	require.NoError(t, channel.QueueBind(s.group, s.topic.Name, "onceward", false, nil))
	s.enqueueNumbers(1, 600, 30)
	s.relay("--retry-delay", "1ms").awaitLog("it may be full")
	s.consumer("--broker", s.broker()+"?prefetch=5&queue="+s.group)
	s.awaitNumbers(600)
}

func TestRabbitMQRedeliversTwentyFiveTimesWhileTheDatabaseIsDown(t *testing.T) {
	t.Parallel()
	server := testenv.SharedRabbitMQ(t)
	s := systemAt(t, server.URL)
	database, toDatabase := s.Proxied()
	url, toBroker := proxied(t, s.broker())
	s.started("--database", database.URL, "--broker", url)
	toDatabase.Swallow()
	s.relay()
	s.enqueueNumbers(1, 50, 5)
	s.awaitPublished()

	channel := server.Channel(t)
	for range 25 {
		awaitQueue(t, channel, s.queue(), 0, 1)
		toBroker.Swallow()
		toBroker.Cut()
		awaitQueue(t, channel, s.queue(), 50, 0)
		toBroker.Heal()
	}
	toDatabase.Heal()
	s.awaitNumbers(50)
	require.Zero(t, s.Count("effect WHERE attempt > 1"))
}

func TestRabbitMQAcknowledgementTimeout(t *testing.T) {
	t.Parallel()
	server := testenv.OwnRabbitMQ(t, testenv.Options{Settings: map[string]string{"consumer_timeout": "500"}})
	_, err := server.Ctl(t.Context(), "eval", "application:set_env(rabbit, channel_tick_interval, 200).")
	require.NoError(t, err)
	s := systemAt(t, server.URL)
	holder := s.Tx(holdSlow)
	consumer := s.started()
	s.relay()
	s.Do(`INSERT INTO onceward.outbox (topic, key, payload, headers) VALUES ($1, '1', '1', '{"lock": 1}')`, s.topic.Name)
	s.enqueueNumbers(2, 50, 5)
	consumer.awaitLog("delivery acknowledgement on channel")
	require.NoError(t, holder.Rollback(t.Context()))
	s.enqueueNumbers(51, 60, 5)
	s.awaitNumbers(60)
	consumer.terminate()
	awaitQueue(t, server.Channel(t), s.queue(), 0, 0)
}

func TestRabbitMQQueueThatExists(t *testing.T) {
	t.Parallel()
	server := testenv.SharedRabbitMQ(t)
	queue := testenv.Name("queue")
	s := systemAt(t, server.URL+"?queue="+queue)
	require.Equal(t, 1, s.consumer().awaitLog("no queue").exitCode())
	channel := server.Channel(t)
	_, err := channel.QueueDeclare(queue, true, false, false, false, nil)
	require.NoError(t, err)
	require.Equal(t, 1, s.consumer("--from", "latest").awaitLog("would have to purge").exitCode())
	require.Equal(t, 1, s.consumer("--broadcast", "--instance", "a").awaitLog("cannot broadcast").exitCode())

	active := s.started()
	awaitQueue(t, channel, queue, 0, 1)
	s.started().awaitLog("standing by")
	publish := func(first, last int) {
		for n := first; n <= last; n++ {
			publishTo(t, channel, queue, amqp.Publishing{
				MessageId: "m" + strconv.Itoa(n), Body: []byte(strconv.Itoa(n)), Type: "paid", Headers: amqp.Table{"onceward-key": "k", "n": int32(7)},
			})
		}
	}
	publish(1, 200)
	awaitQueue(t, channel, queue, 0, 1)
	active.kill()
	publish(150, 400)
	s.awaitNumbers(400)
	require.Equal(t, 400, s.Count(`effect WHERE id = 'm' || payload::text AND headers - 'routing_key' = '{"n": "7", "type": "paid"}'`))

	publishTo(t, channel, queue, amqp.Publishing{Body: []byte("{}")})
	s.AwaitCount(1, deadHolds)
	require.Contains(t, s.parked("consumer")[0].Error, "--id-from")
}

func TestRabbitMQQueueIsDeclaredAgainButNotChanged(t *testing.T) {
	t.Parallel()
	server := testenv.SharedRabbitMQ(t)
	s := systemAt(t, server.URL)
	consumer, channel := s.started(), server.Channel(t)
	awaitQueue(t, channel, s.queue(), 0, 1)
	require.Equal(t, 1, s.consumer("--unordered").awaitLog("ordered or --unordered until").exitCode())

	_, err := channel.QueueDelete(s.queue(), false, false, false)
	require.NoError(t, err)
	consumer.awaitLog("its queue was deleted")
	s.relay("--retry-delay", "10ms")
	s.enqueueNumbers(1, 10, 2)
	s.awaitNumbers(10)
}
