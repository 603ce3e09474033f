package brokertest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
)

func (f fixture) inspector() broker.Inspector {
	inspector, ok := f.publisher.(broker.Inspector)
	require.True(f.t, ok, "it is no broker.Inspector")
	return inspector
}

// Unread returns the numbers that are the payloads of a group's unread messages, sorted.
func Unread(t *testing.T, b broker.Inspector, group, topic string, saved broker.Position) (numbers []int) {
	t.Helper()
	require.NoError(t, b.Unread(t.Context(), group, topic, saved, func(m broker.Message) {
		n, err := strconv.Atoi(string(m.Payload))
		require.NoError(t, err)
		require.Equal(t, topic, m.Topic)
		numbers = append(numbers, n)
	}))
	slices.Sort(numbers)
	return numbers
}

// RequireBacklog checks that Lag and Unread tell of just the messages whose payloads are want. Then it runs the
// group, which must get those and no others before a message 0 that publishLast adds. It returns the gaps that were reported.
func RequireBacklog(t *testing.T, b broker.Broker, group, topic string, saved broker.Position, want []int, publishLast func()) (gaps int) {
	t.Helper()
	inspector := b.(broker.Inspector)
	require.Equal(t, want, Unread(t, inspector, group, topic, saved), "unread")
	lag, err := inspector.Lag(t.Context(), group, topic, saved)
	require.NoError(t, err)
	require.EqualValues(t, len(want), lag, "lag")

	g := fixture{t: t, topic: topic}.newGroup()
	g.sub.Group = group
	maps.Copy(g.saved, saved)
	m := g.joinThrough(b, true)
	defer m.leave()
	g.await("the group has as many", func() bool { return len(m.numbers()) >= len(want) })
	publishLast()
	g.await("the group has the last", func() bool { return slices.Contains(m.numbers(), 0) && len(m.numbers()) > len(want) })
	require.Equal(t, append([]int{0}, want...), slices.Sorted(slices.Values(m.numbers())), "delivered")
	return int(g.gaps.Load())
}

// RequireConcerns checks that each is well formed, and that they are those of want, which maps a part of the problem to the level.
func RequireConcerns(t *testing.T, concerns []broker.Concern, want map[string]broker.Level) {
	t.Helper()
	requireWellFormed(t, concerns)
	require.Len(t, concerns, len(want))
	for part, level := range want {
		require.True(t, slices.ContainsFunc(concerns, func(c broker.Concern) bool { return c.Level == level && strings.Contains(c.Problem, part) }),
			"no %s about %q in %q", level, part, concerns)
	}
}

func requireWellFormed(t *testing.T, concerns []broker.Concern) {
	t.Helper()
	for _, c := range concerns {
		require.Contains(t, []broker.Level{broker.Fault, broker.Risk, broker.Unknown}, c.Level)
		require.Regexp(t, `^[a-z].*[^.]$`, c.Problem)
		require.Regexp(t, `^[a-z].*[^.]$`, c.Remedy)
	}
}

func inspection(f fixture) {
	inspector := f.inspector()
	f.newGroup().join(false)
	f.publish(f.numbered(1, 1, 1))
	for _, topics := range [][]string{nil, {f.topic}} {
		found, err := inspector.Inspect(f.t.Context(), topics)
		require.NoError(f.t, err)
		requireWellFormed(f.t, found.Concerns)
		if !f.Redelivers {
			require.True(f.t, slices.ContainsFunc(found.Concerns, func(c broker.Concern) bool { return c.Level == broker.Risk }), "it can lose messages, and must say so")
		}
		for _, c := range found.Concerns {
			require.NotEqual(f.t, broker.Fault, c.Level, "messages flow, yet %s", c.Problem)
			require.Contains(f.t, append(topics, ""), c.Topic)
		}
		for topic, keeping := range found.Topics {
			require.Contains(f.t, topics, topic)
			require.Equal(f.t, f.Keeps, keeping.Retention != 0)
		}
	}
}

func (g *group) position() broker.Position {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.saved)
}

func (g *group) awaitLag(want int64) {
	g.t.Helper()
	g.await("the lag is "+strconv.FormatInt(want, 10), func() bool {
		lag, err := g.inspector().Lag(g.t.Context(), g.sub.Group, g.topic, g.position())
		require.NoError(g.t, err)
		return lag == want
	})
}

func backlog(f fixture) {
	inspector, g := f.inspector(), f.newGroup()
	if !f.Keeps {
		require.ErrorIs(f.t, inspector.Unread(f.t.Context(), g.sub.Group, f.topic, nil, func(broker.Message) {}), broker.ErrUnsupported)
	}
	missing := f.topic + "-missing"
	lag, err := inspector.Lag(f.t.Context(), g.sub.Group, missing, nil)
	if !f.Redelivers {
		require.ErrorIs(f.t, err, broker.ErrUnsupported)
		return
	}
	require.NoError(f.t, err)
	require.Zero(f.t, lag)

	m := g.join(true)
	f.publish(f.numbered(1, 10, 1))
	g.awaitInOrder(1, 10)
	m.finish(4)
	m.leave()
	f.publish(f.numbered(11, 1500, 50)) // more than one read takes
	g.awaitLag(1496)
	restored := g.position()
	if f.Keeps {
		require.Empty(f.t, Unread(f.t, inspector, g.sub.Group, missing, nil))
		require.Equal(f.t, count(5, 1500), Unread(f.t, inspector, g.sub.Group, f.topic, restored))
		require.Equal(f.t, count(1, 1500), Unread(f.t, inspector, "a group that is yet to run", f.topic, broker.Position{}))

		ctx, cancel := context.WithCancel(f.t.Context())
		err := inspector.Unread(ctx, g.sub.Group, f.topic, restored, func(broker.Message) { cancel() })
		cancel()
		require.ErrorIs(f.t, err, context.Canceled, "it stopped short in silence")
	}

	m = g.join(false)
	g.awaitInOrder(1, 1500)
	require.Len(f.t, m.numbers(), 1496, "looking took messages")
	g.awaitLag(0)
	if f.Keeps {
		require.Empty(f.t, Unread(f.t, inspector, g.sub.Group, f.topic, g.position()))
		m.leave()
		require.Equal(f.t, count(5, 1500), Unread(f.t, inspector, g.sub.Group, f.topic, restored), "a restored database has an earlier position than the broker")
	}
	require.Zero(f.t, g.gaps.Load())
}

func lookingLeavesAGroupAlone(f fixture) {
	inspector, g := f.inspector(), f.newGroup()
	m := g.join(true)
	for round := range 3 {
		last := 20 * (round + 1)
		f.publish(f.numbered(last-19, last, 10))
		g.awaitInOrder(1, last)
		_, err := inspector.Inspect(f.t.Context(), []string{f.topic})
		require.NoError(f.t, err)
		if lag, err := inspector.Lag(f.t.Context(), g.sub.Group, f.topic, g.position()); f.Keeps {
			require.NoError(f.t, err)
			require.EqualValues(f.t, last, lag, "what a member holds is not finished")
			require.Equal(f.t, count(1, last), Unread(f.t, inspector, g.sub.Group, f.topic, g.position()))
		} else if !errors.Is(err, broker.ErrUnsupported) {
			require.NoError(f.t, err)
		}
	}
	f.publish(f.numbered(61, 70, 10))
	g.awaitInOrder(1, 70)
	require.Len(f.t, m.numbers(), 70)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, run := range m.held {
		select {
		case <-run.Revoked:
			f.t.Fatal("the member lost a partition")
		default:
		}
	}
}

// lookingAtASilentServer must not pass an outage off as a group that has caught up.
func lookingAtASilentServer(f fixture) {
	inspector := f.inspector()
	f.Network.Swallow()
	defer f.Network.Heal()
	looks := []func(context.Context) error{
		func(ctx context.Context) error {
			_, err := inspector.Lag(ctx, "billing", f.topic, broker.Position{})
			return err
		},
		func(ctx context.Context) error {
			return inspector.Unread(ctx, "billing", f.topic, broker.Position{}, func(broker.Message) {})
		},
	}
	for i, look := range looks {
		began := time.Now()
		ctx, cancel := context.WithTimeout(f.t.Context(), 200*time.Millisecond)
		err := look(ctx)
		cancel()
		require.Error(f.t, err, "look %d", i)
		require.Less(f.t, time.Since(began), 4*time.Second, "look %d waited for a timeout of its own", i)
	}
}
