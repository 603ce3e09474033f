package rocketmq

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/brokertest"
	"github.com/onceward/onceward/internal/testenv"
)

// scene is a topic of one queue.
type scene struct {
	t      *testing.T
	server *testenv.RocketMQ
	b      *Broker
	topic  string
}

func newScene(t *testing.T, server *testenv.RocketMQ) scene {
	return scene{t: t, server: server, b: open(t, server.URL), topic: server.NewTopic(t, 1)}
}

// add publishes messages, and returns the position after them.
func (s scene) add(numbers ...int) broker.Position {
	var msgs []broker.Message
	for _, n := range numbers {
		msgs = append(msgs, broker.Message{Topic: s.topic, Key: []byte("k"), Payload: fmt.Append(nil, n)})
	}
	before := s.lag(broker.Position{})
	require.NoError(s.t, errors.Join(s.b.Publish(s.t.Context(), msgs)...))
	testenv.Eventually(s.t, "the queue lists them", func() bool { return s.lag(broker.Position{}) == before+int64(len(msgs)) })
	position, err := s.b.Locate(s.t.Context(), s.topic, time.Time{})
	require.NoError(s.t, err)
	stored := time.Now()
	testenv.Eventually(s.t, "the clock has moved on", func() bool { return time.Since(stored) > 2*time.Millisecond })
	return position
}

func (s scene) lag(saved broker.Position) int64 {
	lag, err := s.b.Lag(s.t.Context(), "billing", s.topic, saved)
	require.NoError(s.t, err)
	return lag
}

func (s scene) remake() {
	require.NoError(s.t, s.server.DeleteTopic(s.t.Context(), s.topic))
	require.NoError(s.t, s.server.CreateTopic(s.t.Context(), s.topic, 1))
}

func TestTheBacklogIsWhatTheGroupGets(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		arrange func(s scene, saved broker.Position)
		want    []int
		gap     bool
	}{
		"nothing is lost":                  {want: []int{3}, arrange: func(s scene, _ broker.Position) { s.add(3) }},
		"the topic was made again, longer": {want: []int{3, 4, 5}, gap: true, arrange: func(s scene, _ broker.Position) { s.remake(); s.add(3, 4, 5) }},
		"or shorter":                       {want: []int{3}, gap: true, arrange: func(s scene, _ broker.Position) { s.remake(); s.add(3) }},
		"the queue has lost its tail": {want: []int{3}, gap: true, arrange: func(s scene, saved broker.Position) {
			s.add(3)
			saved[s.topic+"/a/0"] += 5 * perNumber
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testenv.SharedRocketMQ(t))
			saved := s.add(1, 2)
			c.arrange(s, saved)
			gaps := brokertest.RequireBacklog(t, s.b, testenv.Name("group"), s.topic, saved, c.want, func() { s.add(0) })
			require.Equal(t, c.gap, gaps > 0)
		})
	}
}

func TestUnreadFailsWithoutABrokerOfTheGroup(t *testing.T) {
	t.Parallel()
	s := newScene(t, testenv.SharedRocketMQ(t))
	unread := func(saved broker.Position) error {
		return s.b.Unread(t.Context(), "billing", s.topic, saved, func(broker.Message) {})
	}
	here, elsewhere := s.add(1), broker.Position{s.topic + "/gone/0": 0}
	require.ErrorContains(t, unread(elsewhere), "the broker gone")
	require.ErrorIs(t, unread(nil), broker.ErrUnsupported)
	require.NoError(t, s.server.DeleteTopic(t.Context(), s.topic))
	require.ErrorContains(t, unread(elsewhere), "the broker gone")
	require.NoError(t, unread(here), "its broker is up, so the topic is gone")
}

func TestLagKeepsOneClientAndStaysOutOfTheGroup(t *testing.T) {
	t.Parallel()
	s := newScene(t, testenv.SharedRocketMQ(t))
	saved := s.add(1)
	s.add(2, 3)
	first, _ := s.b.visitors.idle.Load(s.topic)
	require.EqualValues(t, 2, s.lag(saved))
	require.Equal(t, []int{2, 3}, brokertest.Unread(t, s.b, "billing", s.topic, saved))
	_, err := s.b.Lag(t.Context(), "billing", s.topic, nil)
	require.ErrorIs(t, err, broker.ErrUnsupported)
	require.Same(t, first, s.b.visitors.take(s.topic))
	s.b.visitors.put(first.(*member))

	admin, err := s.b.adminClient()
	require.NoError(t, err)
	groups, err := admin.GetAllSubscriptionGroup(t.Context(), s.server.BrokerAddr, time.Minute)
	require.NoError(t, err)
	require.Contains(t, groups.SubscriptionGroupTable, toolsGroup)
	require.NotContains(t, groups.SubscriptionGroupTable, "billing", "the broker creates a group that is joined")
}

// A broker removes nothing in its first minute, whatever its settings.
func TestLookingAtAServerThatExpiresMessages(t *testing.T) {
	t.Parallel()
	hours := make([]string, 24)
	for hour := range hours {
		hours[hour] = fmt.Sprintf("%02d", hour)
	}
	server := testenv.OwnRocketMQ(t, testenv.Options{Settings: map[string]string{
		"autoCreateTopicEnable": "false", "mappedFileSizeCommitLog": "65536",
		"fileReservedTime": "0", "deleteWhen": strings.Join(hours, ";"), "cleanResourceInterval": "200",
	}})
	s := newScene(t, server)
	found, err := s.b.Inspect(t.Context(), []string{s.topic, "missing"})
	require.NoError(t, err)
	brokertest.RequireConcerns(t, found.Concerns, map[string]broker.Level{"does not exist": broker.Fault, "settings": broker.Unknown, "how long": broker.Unknown})

	saved := s.add(1)
	s.add(2, 3)
	filler := broker.Message{Topic: server.NewTopic(t, 1), Payload: make([]byte, 3000)} // too small to be compressed
	require.NoError(t, errors.Join(s.b.Publish(t.Context(), slices.Repeat([]broker.Message{filler}, 30))...))
	testenv.Eventually(t, "they have expired", func() bool { return s.lag(saved) == 0 })
	s.add(4)
	require.Positive(t, brokertest.RequireBacklog(t, s.b, "billing", s.topic, saved, []int{4}, func() { s.add(0) }))
}

func TestInspectLooksForTopics(t *testing.T) {
	t.Parallel()
	s := newScene(t, testenv.SharedRocketMQ(t))
	found, err := s.b.Inspect(t.Context(), []string{s.topic, "missing", "two words"})
	require.NoError(t, err)
	brokertest.RequireConcerns(t, found.Concerns, map[string]broker.Level{
		"will create it": broker.Risk, "this name": broker.Fault, "settings": broker.Unknown, "how long": broker.Unknown,
	})
}
