package redisstream

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/brokertest"
	"github.com/onceward/onceward/internal/testenv"
)

func open(t *testing.T, url string) *Broker {
	b, err := Open(url, testenv.Logger(t))
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

// scene is a stream in which the message n has the id n-0, and the group "billing".
type scene struct {
	t      *testing.T
	b      *Broker
	client *redis.Client
	topic  string
}

func newScene(t *testing.T, messages int) scene {
	server := testenv.SharedRedis(t)
	s := scene{t: t, b: open(t, server.URL), client: server.Client, topic: testenv.Name("topic")}
	s.add(1, messages)
	return s
}

func (s scene) do(args ...any) { require.NoError(s.t, s.client.Do(s.t.Context(), args...).Err()) }

func (s scene) add(first, last int) {
	pipe := s.client.Pipeline()
	for n := first; n <= last; n++ {
		pipe.Do(s.t.Context(), "XADD", s.topic, fmt.Sprint(n, "-0"), marker, version, payloadField, n)
	}
	_, err := pipe.Exec(s.t.Context())
	require.NoError(s.t, err)
}

// give makes the group, and gives it the first n messages. It acknowledges all but pending.
func (s scene) give(n int, pending ...int) {
	s.do("XGROUP", "CREATE", s.topic, "billing", "0")
	s.do("XREADGROUP", "GROUP", "billing", holder, "COUNT", n, "STREAMS", s.topic, ">")
	ack := []any{"XACK", s.topic, "billing"}
	for i := 1; i <= n; i++ {
		if !slices.Contains(pending, i) {
			ack = append(ack, fmt.Sprint(i, "-0"))
		}
	}
	s.do(ack...)
}

// after returns the position after a message.
func (s scene) after(n uint64) broker.Position {
	partition, err := group{s.client, s.topic, "billing"}.partition(s.t.Context())
	require.NoError(s.t, err)
	return broker.Position{partition: entryID{ms: n}.offset() + 1}
}

func (s scene) lag(saved broker.Position) int64 {
	lag, err := s.b.Lag(s.t.Context(), "billing", s.topic, saved)
	require.NoError(s.t, err)
	return lag
}

func TestTheBacklogIsWhatTheGroupGets(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		arrange func(scene) broker.Position
		want    []int
		gap     bool
	}{
		"there is no group":                             {want: []int{3, 4, 5}, arrange: func(s scene) broker.Position { return s.after(2) }},
		"the group is behind":                           {want: []int{3, 4, 5}, arrange: func(s scene) broker.Position { s.give(2); return s.after(4) }},
		"the group is ahead":                            {want: []int{3, 4, 5}, arrange: func(s scene) broker.Position { s.give(4, 4); return s.after(2) }},
		"nothing is saved":                              {want: []int{1, 2, 3, 4, 5}, arrange: func(s scene) broker.Position { s.give(4); return broker.Position{} }},
		"entries are pending":                           {want: []int{1, 3, 5}, arrange: func(s scene) broker.Position { s.give(4, 1, 3); return s.after(4) }},
		"some are pending on each side of the position": {want: []int{1, 3, 4, 5}, arrange: func(s scene) broker.Position { s.give(4, 1, 4); return s.after(2) }},
		"a pending entry is deleted": {want: []int{1, 5}, gap: true, arrange: func(s scene) broker.Position {
			s.give(4, 1, 3)
			s.do("XDEL", s.topic, "3-0")
			return s.after(4)
		}},
		"a pending entry is trimmed": {want: []int{3, 5}, gap: true, arrange: func(s scene) broker.Position {
			s.give(4, 1, 3)
			s.do("XTRIM", s.topic, "MINID", 2)
			return s.after(4)
		}},
		"unread entries are trimmed": {want: []int{4, 5}, gap: true, arrange: func(s scene) broker.Position {
			s.give(1)
			s.do("XTRIM", s.topic, "MINID", 4)
			return s.after(1)
		}},
		"it is trimmed past a restored position": {want: []int{4, 5}, gap: true, arrange: func(s scene) broker.Position {
			s.give(5)
			s.do("XTRIM", s.topic, "MINID", 4)
			return s.after(1)
		}},
		"the stream was made again with lower ids": {want: []int{1, 2}, gap: true, arrange: func(s scene) broker.Position {
			s.do("DEL", s.topic)
			s.add(1, 2)
			return s.after(4)
		}},
		"everything was lost": {want: []int{1, 2, 3}, gap: true, arrange: func(s scene) broker.Position {
			saved := s.after(2)
			s.do("DEL", s.topic, "onceward:incarnation:"+s.topic)
			s.add(1, 3)
			return saved
		}},
		"only the stream's name was lost": {want: []int{5}, arrange: func(s scene) broker.Position {
			s.give(4)
			saved := s.after(2)
			s.do("DEL", "onceward:incarnation:"+s.topic)
			return saved
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, 5)
			gaps := brokertest.RequireBacklog(t, s.b, "billing", s.topic, c.arrange(s), c.want, func() {
				require.NoError(t, errors.Join(s.b.Publish(t.Context(), []broker.Message{{Topic: s.topic, Payload: []byte("0")}})...))
			})
			require.Equal(t, c.gap, gaps > 0)
		})
	}
}

func TestAnotherProgramsGroupStandsWhereRedisHasIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, 5)
	require.EqualValues(t, 5, s.lag(nil))
	s.give(3, 2)
	require.EqualValues(t, 3, s.lag(nil))
	require.Equal(t, []int{2, 4, 5}, brokertest.Unread(t, s.b, "billing", s.topic, nil))
}

func TestTheLagOfALongBacklog(t *testing.T) {
	t.Parallel()
	s := newScene(t, 5000)
	require.EqualValues(t, 5000, s.lag(broker.Position{}))
	require.InDelta(t, 4000, s.lag(s.after(1000)), 2, "estimated, with no group to count")
	s.add(1_000_001, 1_001_000) // after a pause, which would mislead an estimate
	s.give(1000, 1000)
	require.EqualValues(t, 5001, s.lag(s.after(1000)))
	require.EqualValues(t, 5010, s.lag(s.after(990)))
}
