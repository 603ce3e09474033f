package inbox

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/health"
	"github.com/onceward/onceward/internal/testenv"
)

// inGoAndSQL runs a test with a handler that returns err, and again with one that calls a SQL function.
func inGoAndSQL(t *testing.T, err error, call string, test func(t *testing.T, say Handler)) {
	t.Run("Go", func(t *testing.T) {
		t.Parallel()
		test(t, func(context.Context, pgx.Tx, Message) error { return fmt.Errorf("wrapped: %w", err) })
	})
	t.Run("SQL", func(t *testing.T) {
		t.Parallel()
		test(t, func(ctx context.Context, tx pgx.Tx, _ Message) error {
			_, err := tx.Exec(ctx, "SELECT "+call)
			return err
		})
	})
}

func TestDoNotRetry(t *testing.T) {
	t.Parallel()
	inGoAndSQL(t, DoNotRetry(errBug), "onceward.do_not_retry('a bug')", func(t *testing.T, say Handler) {
		f := newFixture(t, 1)
		f.topic.Produce(numbered(1, 2, 1)...)
		f.start(Consumer{Handler: say, MaxAttempts: Forever})
		f.AwaitCount(2, "onceward.parked")
		require.Equal(t, []string{"1 dead 1", "2 blocked 0"}, f.states())
		require.Contains(t, f.parked()[0].Error, "a bug")
	})
}

// The database's clock is an hour behind, and the delay must count from that.
func TestRetryAfter(t *testing.T) {
	t.Parallel()
	inGoAndSQL(t, RetryAfter(3*time.Hour, errBug), "onceward.retry_after('3 hours', 'a bug')", func(t *testing.T, say Handler) {
		f := fixtureOn(t, testenv.SkewedDatabase(t, "-1 hour"), 1)
		f.topic.Produce(numbered(1, 1, 1)...)
		f.start(Consumer{Handler: say})
		f.AwaitCount(1, "onceward.parked")
		require.Equal(t, []string{"1 retrying 1"}, f.states())
		require.WithinDuration(t, time.Now().Add(2*time.Hour), *f.parked()[0].RetryAt, 10*time.Minute)
	})
}

func TestDependencyDownChargesNothingAndProbes(t *testing.T) {
	t.Parallel()
	inGoAndSQL(t, DependencyDown(errBug), "onceward.dependency_down('a bug')", func(t *testing.T, say Handler) {
		f := newFixture(t, 1)
		f.topic.Produce(numbered(1, 200, 50)...)
		var calls atomic.Int32
		var monitor health.Monitor
		const workers, probes = 8, 4
		began := make(chan time.Time, 1)
		f.start(Consumer{MaxAttempts: 1, Workers: workers, Health: &monitor, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
			n := calls.Add(1)
			if n == 1 {
				began <- time.Now()
			}
			if n < workers+probes {
				return say(ctx, tx, m)
			}
			return uncharged(t)(ctx, tx, m)
		}})
		testenv.Eventually(t, "the consumer is not ready", func() bool { return monitor.Ready() != nil })
		require.ErrorContains(t, monitor.Ready(), "the handler needs is down")
		require.NoError(t, monitor.Live())

		f.AwaitCount(200, "effect")
		require.Greater(t, time.Since(<-began), 1500*time.Millisecond, "the workers share one backoff: 0.1, 0.2, 0.4 and 0.8 s")
		requireOnceInOrder(t, f.DB, 200)
		require.NoError(t, monitor.Ready())
	})
}

func TestADependencyThatIsDownChargesNoParkedMessage(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 2, 1)...)
	var calls atomic.Int32
	f.start(Consumer{MaxAttempts: 2, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		switch calls.Add(1) {
		case 1:
			return errBug
		case 2, 3, 4:
			return DependencyDown(errBug)
		}
		return record(ctx, tx, m)
	}})
	f.AwaitCount(2, "effect")
	requireOnceInOrder(t, f.DB, 2)
}

func TestAnOutageThatOneMessageMeetsHoldsOnlyItsKey(t *testing.T) {
	t.Parallel()
	inGoAndSQL(t, DependencyDown(errBug), "out_of_memory()", func(t *testing.T, say Handler) {
		f := newFixture(t, 1)
		f.Do("CREATE FUNCTION out_of_memory() RETURNS int LANGUAGE plpgsql AS 'BEGIN RAISE out_of_memory; END'")
		f.topic.Produce(numbered(1, 200, 100)...)
		var deployed, mended atomic.Bool
		var monitor health.Monitor
		f.start(Consumer{Workers: 1, MaxAttempts: 1, Health: &monitor, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
			if m.ID == "1" && !mended.Load() {
				return say(ctx, tx, m)
			} else if m.ID == "2" && !deployed.Load() {
				return errBug
			}
			return uncharged(t)(ctx, tx, m)
		}})
		f.topic.AwaitAcknowledged(f.group, 200)
		require.ElementsMatch(t, []string{"1 retrying 0", "101 blocked 0", "2 dead 1", "102 blocked 0"}, f.states())

		deployed.Store(true)
		f.retry()
		f.AwaitCount(198, "effect")
		require.NoError(t, monitor.Ready())
		mended.Store(true)
		f.AwaitCount(200, "effect")
		requireOnceInOrder(t, f.DB, 200)
	})
}

func TestKeysThatAreDownCannotKeepOthersOut(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ keys, each, size int }{
		"several keys":                {keys: 3, each: 1},
		"one that fills all the room": {keys: 1, each: 400, size: 100_000},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, 1)
			var down []*kgo.Record
			for n := range c.keys * c.each {
				down = append(down, testenv.Record("", fmt.Sprint("down-", n%c.keys), strings.Repeat("x", c.size)))
			}
			f.topic.Produce(append(down, numbered(1, 20, 20)...)...)
			f.start(Consumer{Workers: 1, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
				if strings.HasPrefix(string(m.Key), "down-") {
					return DependencyDown(errBug)
				}
				return record(ctx, tx, m)
			}})
			f.topic.AwaitAcknowledged(f.group, len(down)+20)
			requireOnceInOrder(t, f.DB, 20)
			require.Equal(t, len(down), f.Count("onceward.parked WHERE attempts = 0"))
		})
	}
}

func TestARetryThatMeetsAnOutageStillShowsThatTheDatabaseIsBack(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 1, 1)...)
	var calls atomic.Int32
	var monitor health.Monitor
	f.start(Consumer{Health: &monitor, Handler: func(ctx context.Context, tx pgx.Tx, _ Message) error {
		switch calls.Add(1) {
		case 1:
			return errBug
		case 2:
			_, err := tx.Exec(ctx, "SELECT pg_terminate_backend(pg_backend_pid())")
			return err
		}
		return DependencyDown(errBug)
	}})
	testenv.Eventually(t, "the outage is recorded", func() bool { return calls.Load() > 3 })
	require.NoError(t, monitor.Ready())
}

func TestABacklogThatParksInAnOutageIsNoRecovery(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	backlog := numbered(1, 400, 1)
	for _, r := range backlog {
		r.Value = make([]byte, 100_000)
	}
	f.topic.Produce(backlog...)
	var back atomic.Bool
	var monitor health.Monitor
	log := testenv.NewLog(t)
	f.start(Consumer{Health: &monitor, Logger: log.Logger, Handler: func(context.Context, pgx.Tx, Message) error {
		if !back.Load() {
			return DependencyDown(errBug)
		}
		return nil
	}})
	f.topic.AwaitAcknowledged(f.group, len(backlog))
	require.ErrorContains(t, monitor.Ready(), "the handler needs is down")
	require.Zero(t, log.Count("recovered"))

	back.Store(true)
	f.AwaitCount(0, "onceward.hold")
	require.NoError(t, monitor.Ready())
	require.Equal(t, 1, log.Count("recovered"))
}

func TestAVerdictHoldsForALockButNotForAConflictOrAnOutage(t *testing.T) {
	t.Parallel()
	for condition, want := range map[string][]string{
		"lock_not_available": {"1 dead 1"}, "serialization_failure": nil, "deadlock_detected": nil, "disk_full": nil,
	} {
		t.Run(condition, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, 1)
			f.topic.Produce(numbered(1, 1, 1)...)
			var calls atomic.Int32
			f.runTo(1, Consumer{Handler: func(ctx context.Context, tx pgx.Tx, _ Message) error {
				if calls.Add(1) > 1 {
					return nil
				}
				_, err := tx.Exec(ctx, "DO 'BEGIN RAISE "+condition+"; END'")
				return DoNotRetry(err)
			}})
			require.Equal(t, want, f.states())
		})
	}
}
