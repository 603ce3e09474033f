package outbox

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/health"
	"github.com/onceward/onceward/internal/testenv"
)

const active = "is now the active one"

func TestALeaseLapsesByTheDatabasesClock(t *testing.T) {
	t.Parallel()
	require.Less(t, stallLimit+leaseTime+standbyPoll, 10*time.Second, "the promised time to take over")
	d := testenv.Database(t)
	takes := func() bool {
		rival, err := newLease(d.Pool, nil, new(health.Monitor).Watch("")).renew(t.Context(), true)
		require.NoError(t, err)
		return rival == ""
	}
	require.True(t, takes())
	for age, want := range map[time.Duration]bool{-time.Second: false, leaseTime: true, -time.Hour: true} {
		d.Do("UPDATE onceward.lease SET renewed_at = now() - $1::interval", age)
		require.Equal(t, want, takes(), age)
	}
}

func TestOfFiveRelaysOneIsActiveAndHandsOverWhenStopped(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	var r recorder
	var monitor health.Monitor
	stops, all := map[*testenv.Log]func(){}, []*testenv.Log{}
	for range 5 {
		log := testenv.NewLog(t)
		stops[log], all = start(t, d, Relay{Publisher: &r, Logger: log.Logger, Health: &monitor}), append(all, log)
	}
	var first *testenv.Log
	for _, log := range all {
		testenv.Eventually(t, "it has a role", func() bool { return log.Count(active)+log.Count("standing by") > 0 })
		if log.Count(active) > 0 {
			require.Nil(t, first, "two are active")
			first = log
		}
	}
	require.NoError(t, monitor.Ready(), "a standby is ready")
	d.Do(insert("k", "1"))
	d.AwaitCount(0, "onceward.pending")

	holder := d.Strings("SELECT holder::text FROM onceward.lease")[0]
	stops[first]()
	require.Zero(t, d.Count("onceward.lease WHERE holder = $1", holder), "nobody has to wait for the lease to lapse")
	d.Do(insert("k", "2"))
	d.AwaitCount(0, "onceward.pending")
	require.Equal(t, []string{"1", "2"}, payloads(r.await(t, 2)))
}

func TestARelayThatCannotPublishMakesWayAndFailsItsHealthCheck(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(insert("k", "1"))
	answer := make(chan struct{})
	silent := recorder{before: func(context.Context, []broker.Message) []error { <-answer; return nil }}
	var monitor health.Monitor
	log := testenv.NewLog(t)
	start(t, d, Relay{Publisher: &silent, Logger: log.Logger, Health: &monitor, publishLimit: time.Second})
	defer close(answer)
	log.Await(1, active)

	var standby recorder
	start(t, d, Relay{Publisher: &standby})
	d.Do(insert("k", "2"))
	require.Equal(t, []string{"1", "2"}, payloads(standby.await(t, 2)))
	require.ErrorContains(t, monitor.Live(), "publishing is stuck")

	log.Await(1, "another relay has taken over")
}
