package tests

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

// bothWays runs a case with a plain consumer, which must double an effect, and with Onceward's.
func bothWays(t *testing.T, without, with func(*testing.T)) {
	t.Parallel()
	t.Run("without the inbox", func(t *testing.T) { t.Parallel(); without(t) })
	t.Run("with the inbox", func(t *testing.T) { t.Parallel(); with(t) })
}

// awaitDoubled waits until each of n messages has taken effect, and one of them twice.
func (s *system) awaitDoubled(n int) {
	s.t.Helper()
	s.AwaitCount(n, "(SELECT DISTINCT payload FROM effect) e")
	testenv.Eventually(s.t, "an effect is doubled", func() bool { return s.Count("effect") > n })
}

// awaitDropped waits until the inbox has met a duplicate.
func (s *system) awaitDropped() {
	s.t.Helper()
	testenv.Eventually(s.t, "a message has come again", func() bool { return s.Count("onceward.inbox WHERE deliveries > 1") > 0 })
}

func TestClassicRabbitMQKilledBetweenCommitAndAck(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		s := systemAt(t, testenv.SharedRabbitMQ(t).URL)
		doomed := s.plainConsumer("die after 5000")
		s.enqueueNumbers(1, 10_000, 1000)
		s.relay()
		require.Equal(t, 3, doomed.exitCode())
		s.plainConsumer("live")
		s.awaitDoubled(10_000)
	}, func(t *testing.T) {
		s := systemAt(t, testenv.SharedRabbitMQ(t).URL)
		url, proxy := proxied(t, s.broker())
		doomed := s.started("--broker", url)
		holder := s.Tx(holdSlow)
		s.enqueueNumbers(1, 4999, 1000)
		s.Do(`INSERT INTO onceward.outbox (topic, key, payload, headers) VALUES ($1, '0', '5000', '{"lock": 1}')`, s.topic.Name)
		s.enqueueNumbers(5001, 10_000, 1000)
		s.relay()
		s.awaitWaiter()
		proxy.Strand() // no acknowledgement gets through from here on
		require.NoError(t, holder.Rollback(t.Context()))
		s.AwaitCount(1, "effect WHERE payload = '5000'")
		doomed.kill()
		proxy.Cut()
		s.consumer()
		s.awaitDropped()
		s.awaitNumbers(10_000)
	})
}

// rocketMQWith returns a system whose one queue holds the numbers from 1 to n, from a plain producer.
func rocketMQWith(t *testing.T, n int, change func(int, *primitive.Message)) *system {
	server := testenv.SharedRocketMQ(t)
	s := systemAt(t, server.URL)
	require.NoError(t, server.CreateTopic(t.Context(), s.topic.Name, 1))
	var msgs []*primitive.Message
	for i := 1; i <= n; i++ {
		if msgs = append(msgs, primitive.NewMessage(s.topic.Name, []byte(strconv.Itoa(i)))); change != nil {
			change(i, msgs[i-1])
		}
	}
	server.Produce(t, msgs...)
	return s
}

func ownKey(n int, m *primitive.Message) { m.WithShardingKey(strconv.Itoa(n)) }

func TestClassicRocketMQKilledBeforeItsOffsetsAreSaved(t *testing.T) {
	bothWays(t, func(t *testing.T) {
		s := rocketMQWith(t, 20, ownKey)
		require.Equal(t, 3, s.plainConsumer("die after 20").exitCode())
		s.plainConsumer("live")
		s.awaitDoubled(20)
	}, func(t *testing.T) {
		s := rocketMQWith(t, 20, ownKey)
		s.Do(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE EXCEPTION ''not now''; END';
			CREATE TRIGGER refuse BEFORE UPDATE ON onceward.position FOR EACH ROW EXECUTE FUNCTION refuse()`)
		doomed := s.consumer()
		s.awaitNumbers(20)
		doomed.kill()
		s.Disconnect()
		s.Do("DROP TRIGGER refuse ON onceward.position")
		s.consumer()
		s.AwaitCount(20, "onceward.inbox WHERE deliveries > 1")
		s.awaitNumbers(20)
	})
}

func TestClassicRocketMQBatchFailsHalfWay(t *testing.T) {
	prepare := func(t *testing.T) *system {
		s := rocketMQWith(t, 10, func(_ int, m *primitive.Message) { m.WithShardingKey("k") })
		s.Do(`CREATE SEQUENCE tries;
			CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$
			BEGIN IF nextval('tries') = 1 THEN RAISE 'the sixth fails'; END IF; RETURN NEW; END $$;
			CREATE TRIGGER fail_once BEFORE INSERT ON effect FOR EACH ROW WHEN (NEW.payload = '6') EXECUTE FUNCTION fail_once()`)
		return s
	}
	bothWays(t, func(t *testing.T) {
		s := prepare(t)
		s.plainConsumer("in batches")
		s.awaitDoubled(10)
	}, func(t *testing.T) {
		s := prepare(t)
		s.consumer("--batch-size", "10")
		s.awaitNumbers(10)
		require.Equal(t, 1, s.Count("tries WHERE last_value = 2"))
	})
}

func TestClassicRocketMQLaterMessagesFinishFirst(t *testing.T) {
	run := func(t *testing.T, start func(*system) program) *system {
		s := rocketMQWith(t, 40, func(n int, m *primitive.Message) {
			if ownKey(n, m); n == 1 {
				m.WithProperty("lock", "1")
			}
		})
		holder := s.Tx(holdSlow)
		doomed := start(s)
		s.awaitWaiter()
		testenv.Eventually(t, "later messages have finished", func() bool { return s.Count("effect") > 0 })
		doomed.kill()
		s.Do("SELECT pg_terminate_backend(pid, 10000) FROM " + testenv.LockWaiters)
		require.NoError(t, holder.Rollback(t.Context()))
		require.Zero(t, s.Count("effect WHERE payload = '1'"))
		start(s)
		return s
	}
	bothWays(t, func(t *testing.T) {
		run(t, func(s *system) program { return s.plainConsumer("live") }).awaitDoubled(40)
	}, func(t *testing.T) {
		s := run(t, func(s *system) program { return s.consumer() })
		s.awaitDropped()
		s.awaitNumbers(40)
	})
}

func TestClassicFourSubscribersGetOneSensorReading(t *testing.T) {
	run := func(t *testing.T, start func(*system) program) *system {
		server := testenv.SharedRedis(t)
		s := systemAt(t, server.PubSubURL)
		for range 4 {
			start(s)
		}
		receivers := server.Client.Publish(t.Context(), s.topic.Name, `{"reading": {"id": "boiler-7-1801"}, "celsius": 131}`)
		require.EqualValues(t, 4, receivers.Val())
		return s
	}
	bothWays(t, func(t *testing.T) {
		run(t, func(s *system) program { return s.plainConsumer("live") }).AwaitCount(4, "effect")
	}, func(t *testing.T) {
		s := run(t, func(s *system) program { return s.started("--id-from", "json:reading.id") })
		s.AwaitCount(1, "onceward.inbox WHERE deliveries = 4")
		require.Equal(t, []string{"boiler-7-1801"}, s.Strings("SELECT id FROM effect"))
	})
}

func TestClassicVisitCounterDiesHalfWayThroughAMessage(t *testing.T) {
	prepare := func(t *testing.T) *system {
		server := testenv.SharedRedis(t)
		s := systemAt(t, server.URL)
		s.Do(`CREATE TABLE counter AS SELECT 0 AS visits;
			CREATE OR REPLACE FUNCTION handle(m onceward.message) RETURNS void LANGUAGE sql AS $$
				UPDATE counter SET visits = visits + 1;
				SELECT pg_advisory_xact_lock(1) WHERE m.payload->>'visit' = '50';
				INSERT INTO effect (payload) VALUES (m.payload);
			$$`)
		for n := 1; n <= 100; n++ {
			require.NoError(t, server.Client.XAdd(t.Context(), &redis.XAddArgs{Stream: s.topic.Name, Values: []any{"visit", n}}).Err())
		}
		return s
	}
	bothWays(t, func(t *testing.T) {
		s := prepare(t)
		require.Equal(t, 3, s.plainConsumer(`die after {"visit": "50"}`).exitCode())
		s.plainConsumer("live")
		s.awaitDoubled(100)
		s.AwaitCount(1, "counter WHERE visits = 101")
	}, func(t *testing.T) {
		s := prepare(t)
		holder := s.Tx(holdSlow)
		doomed := s.consumer("--workers", "1", "--batch-size", "1")
		s.awaitWaiter()
		doomed.kill()
		require.NoError(t, holder.Rollback(t.Context()))
		s.consumer()
		s.AwaitCount(100, "(SELECT DISTINCT payload FROM effect) e")
		require.Equal(t, 1, s.Count("counter WHERE visits = 100"))
	})
}

func TestClassicKafkaAcknowledgementIsLostAndTheRelaySendsAgain(t *testing.T) {
	t.Parallel()
	server, proxy := testenv.ProxiedKafka(t)
	s := newSystem(t, server.Topic(t).Create(1, nil))
	doomed := s.relay()
	s.Do(s.insert("k", "first"))
	s.awaitPublished()

	// The message is large enough to be told from the client's other traffic.
	var large strings.Builder
	for large.Len() < 200_000 {
		large.WriteString(rand.Text())
	}
	proxy.DropReplies()
	before := proxy.Carried()
	s.Do(s.insert("k", large.String()))
	testenv.Eventually(t, "it has been sent", func() bool { return proxy.Carried()-before > 200_000 })
	doomed.kill()
	proxy.Heal()
	testenv.Eventually(t, "it is stored", func() bool { return len(s.topic.Records()) == 2 })
	require.Equal(t, 1, s.Count("onceward.pending"))
	s.relay()
	s.awaitPublished()

	t.Run("without the inbox", func(t *testing.T) {
		other := systemAt(t, "")
		for _, record := range s.topic.Records() {
			require.NoError(t, plain{pool: other.Pool}.apply(string(record.Value), ""))
		}
		require.Equal(t, 2, other.Count(fmt.Sprintf("effect WHERE length(payload #>> '{}') = %d", large.Len())))
	})
	t.Run("with the inbox", func(*testing.T) {
		s.consumer()
		s.awaitDropped()
		s.awaitEffects("first", large.String())
	})
}
