package tests

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/status"
	"github.com/onceward/onceward/internal/testenv"
)

type statusLine struct {
	Outbox *status.Outbox
	Groups []status.Group
}

func (s *system) status(name string, args ...string) statusLine {
	s.t.Helper()
	output, _ := s.operate(0, name, "status", append(args, "--json")...)
	return decodeAs[statusLine](s.t, output)[0]
}

func TestStatusCountsEachTopicAndNamesTheRelay(t *testing.T) {
	t.Parallel()
	s := newSystem(t, smallTopic(t))
	other := testenv.NewTopic(t, 1).Name
	s.Do(s.insert("k", bulky()) + ";" + s.insert("k", "blocked") + ";" + s.insert("other", "passes"))
	s.Do(`INSERT INTO onceward.outbox (topic, deliver_at) VALUES ($1, now() + '1 day'), ($1, now() + '2 days')`, other)
	s.Do(`UPDATE onceward.pending SET stamped_at = now() - interval '1 hour' WHERE stamp = 1`)
	s.Do(`UPDATE onceward.scheduled SET deliver_at = now() - interval '1 minute' WHERE stamp = 1`)
	topics := func(o *status.Outbox) (own, scheduled status.OutboxTopic) {
		require.Len(t, o.Topics, 2)
		if o.Topics[0].Topic == other {
			return o.Topics[1], o.Topics[0]
		}
		return o.Topics[0], o.Topics[1]
	}

	before := s.status("relay").Outbox
	require.Equal(t, status.Relay{}, before.Relay)
	own, scheduled := topics(before)
	require.EqualValues(t, []int64{3, 0, 1, 1}, []int64{own.Backlog, own.Scheduled, scheduled.Backlog, scheduled.Scheduled})
	require.GreaterOrEqual(t, float64(own.Oldest), 3600.0)
	require.True(t, scheduled.Oldest >= 60 && scheduled.Oldest < 3600, "a scheduled message waits from when it falls due")
	text, _ := s.operate(0, "relay", "status")
	require.Regexp(t, `none is active(?s).*`+s.topic.Name+` +3 +1h\S* +0 +0 +0 +-`, text)

	relay := s.relay("--max-attempts", "1")
	s.AwaitCount(1, deadHolds)
	s.awaitPublished()
	s.AwaitCount(1, "onceward.scheduled")
	var after *status.Outbox
	testenv.Eventually(t, "the relay is active", func() bool { after = s.status("relay").Outbox; return after.Relay.Active })
	require.Contains(t, after.Relay.Name, "pid ")
	own, scheduled = topics(after)
	require.EqualValues(t, []int64{0, 2, 1, 0}, []int64{own.Backlog, own.Parked, own.Dead, scheduled.Backlog})
	require.Zero(t, own.Oldest)

	relay.kill()
	testenv.Eventually(t, "the lease lapses", func() bool { return !s.status("relay").Outbox.Relay.Active })
	text, _ = s.operate(0, "relay", "status")
	require.Contains(t, text, "the last was on "+after.Relay.Name)
}

func TestStatusShowsAGroupsLag(t *testing.T) {
	onEveryBroker(t, func(s *system, _ bool) {
		s.Do(picky)
		consumer := s.started("--max-attempts", "1")
		s.relay()
		s.Do(s.insert("k", "bad") + ";" + s.insert("k", "blocked") + ";" + s.insert("other", "passes"))
		s.awaitEffects("passes")
		s.AwaitCount(2, "onceward.parked WHERE consumer_group <> ''")
		consumer.terminate()
		group := s.status("consumer").Groups[0]
		require.NotNil(s.t, group.HandledAt)
		require.Nil(s.t, group.Topics[0].Lag, "the broker was not asked")
		require.EqualValues(s.t, []int64{2, 1}, []int64{group.Topics[0].Parked, group.Topics[0].Dead})

		s.enqueueNumbers(1, 7, 3)
		s.awaitPublished()
		if s.isPubSub() {
			require.Nil(s.t, s.status("consumer", "--broker", s.broker()).Groups[0].Topics[0].Lag)
			return
		}
		for _, name := range []string{"consumer", "relay"} {
			testenv.Eventually(s.t, "the lag is 7", func() bool { return *s.status(name, "--broker", s.broker()).Groups[0].Topics[0].Lag == 7 })
		}
		_, log := s.operate(1, "consumer", "status", "--group", "mistyped")
		require.Contains(s.t, log, "no consumer of this group has run")
	})
}
