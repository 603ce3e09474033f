package tests

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

func TestRocketMQFirstOfTwoMessagesOnAQueueFails(t *testing.T) {
	t.Parallel()
	s := rocketMQWith(t, 3, func(n int, m *primitive.Message) { m.WithShardingKey(map[bool]string{true: "other"}[n == 3] + "key") })
	s.Do("ALTER TABLE effect ADD CONSTRAINT broken CHECK (payload <> '1')")
	s.consumer("--max-attempts", "2")
	s.AwaitCount(1, deadHolds)
	s.awaitEffects("3")
	s.Do("ALTER TABLE effect DROP CONSTRAINT broken")
	s.operate(0, "consumer", "retry", "--all")
	s.awaitEffects("3", "1", "2")
}

func TestRocketMQSendThatReturnsAFlushTimeoutDoesNotCount(t *testing.T) {
	t.Parallel()
	// The log is flushed only after the time limit.
	server := testenv.OwnRocketMQ(t, testenv.Options{Settings: map[string]string{"syncFlushTimeout": "-1000"}})
	s := systemAt(t, server.URL)
	relay := s.relay()
	last := 0
	testenv.Eventually(t, "a send meets a flush timeout", func() bool {
		if s.Count("onceward.pending") == 0 {
			s.enqueueNumbers(last+1, last+20, 5)
			last += 20
		}
		return relay.logged("a flush timeout")
	})
	require.Zero(t, s.Count("onceward.parked"))
	require.NoError(t, server.Configure(t.Context(), "syncFlushTimeout", "5000"))
	s.awaitPublished()
	s.consumer()
	s.awaitDropped() // so it was sent again
	s.awaitNumbers(last)
}

func TestRocketMQMessagesOfOtherProducers(t *testing.T) {
	t.Parallel()
	s := rocketMQWith(t, 4, func(n int, m *primitive.Message) {
		m.WithTag([]string{"", "paid", "viewed", "paid", "paid"}[n]).WithKeys([]string{"order-1"})
		m.WithProperty("region", "eu")
		if n >= 3 { // the producer sent it twice
			m.Body = []byte("3")
			m.WithProperty(primitive.PropertyUniqueClientMessageIdKeyIndex, "AC1100")
		}
	})
	s.consumer("--tag", "paid")
	s.awaitDropped()
	s.awaitEffects("1", "3")
	require.Equal(t, 1, s.Count(`effect WHERE id = 'AC1100' AND key = 'order-1' AND headers = '{"tag": "paid", "region": "eu", "KEYS": "order-1"}'`))
}

func TestRocketMQGroupGoesOnFromAnotherProgramsOffsets(t *testing.T) {
	t.Parallel()
	s := rocketMQWith(t, 5, ownKey)
	server := testenv.SharedRocketMQ(t)
	server.Commit(t, s.group, s.topic.Name, 3)
	first := s.consumer("--workers", "1")
	s.awaitEffects("4", "5")
	first.terminate()

	// The group has read one more, which the broker then lost.
	s.Do("UPDATE onceward.position SET next_offset = next_offset + 1000000 WHERE partition NOT LIKE '%/since'")
	s.consumer("--workers", "1").awaitLog("reading it again")
	server.Produce(t, primitive.NewMessage(s.topic.Name, []byte("6")))
	s.AwaitCount(1, "effect WHERE payload = '6'")
	s.awaitEffects("4", "5", "6")
}

func TestRocketMQTopicIsMadeAgain(t *testing.T) {
	t.Parallel()
	for name, last := range map[string]int{"shorter": 12, "longer": 40} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.SharedRocketMQ(t)
			s := rocketMQWith(t, 10, ownKey)
			first := s.consumer()
			s.awaitNumbers(10)
			first.terminate()

			require.NoError(t, server.DeleteTopic(t.Context(), s.topic.Name))
			require.NoError(t, server.CreateTopic(t.Context(), s.topic.Name, 1))
			s.relay()
			s.enqueueNumbers(11, last, 1)
			s.awaitPublished()
			s.consumer().awaitLog("reading it again")
			s.awaitNumbers(last)
		})
	}
}

func TestRocketMQMissingTopicAndStoppedBroker(t *testing.T) {
	t.Parallel()
	server := testenv.OwnRocketMQ(t, testenv.Options{Settings: map[string]string{"autoCreateTopicEnable": "false"}})
	s := systemAt(t, server.URL)
	s.consumer().awaitLog("the topic does not exist yet")
	relay := s.relay("--retry-delay", "10ms")
	s.enqueueNumbers(1, 10, 3)
	s.AwaitCount(10, "onceward.parked")
	require.NoError(t, server.CreateTopic(t.Context(), s.topic.Name, 2))
	s.awaitNumbers(10)
	s.AwaitCount(0, "onceward.hold")

	// A name server forgets the topics of a broker that is down.
	server.Crash()
	s.enqueueNumbers(11, 20, 3)
	testenv.Eventually(t, "the relay knows", func() bool {
		return relay.logged("no RocketMQ broker is registered") || relay.logged("cannot reach a RocketMQ name server")
	})
	require.Zero(t, s.Count("onceward.parked"))
	require.NoError(t, server.Restart(t.Context()))
	s.awaitNumbers(20)
}
