package inbox

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/health"
	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/testenv"
)

var errBug = errors.New("a bug")

// failingOn returns a handler that fails on one id, after its effect, until mended is set.
func failingOn(id string) (h Handler, mended *atomic.Bool) {
	mended = new(atomic.Bool)
	return func(ctx context.Context, tx pgx.Tx, m Message) error {
		if err := record(ctx, tx, m); err != nil || m.ID != id || mended.Load() {
			return err
		}
		return errBug
	}, mended
}

func TestAFailedMessageHoldsOnlyItsKey(t *testing.T) {
	t.Parallel()
	bothKinds(t, func(t *testing.T, with func(Handler) Consumer) {
		f := newFixture(t, 1)
		handler, mended := failingOn("505")
		c := with(handler)
		c.MaxAttempts, c.Workers = 3, 1
		f.topic.Produce(numbered(1, 800, 100)...)
		stop := f.start(c)
		f.AwaitCount(1, deadHolds)
		f.topic.AwaitAcknowledged(f.group, 800)
		require.Equal(t, []string{"505 dead 3", "605 blocked 0", "705 blocked 0"}, f.states())
		require.Equal(t, "a bug", f.parked()[0].Error)
		require.Equal(t, 797, f.Count("effect"))

		// The hold outlives the process, and duplicates are not parked again.
		stop()
		mended.Store(true)
		f.topic.Produce(numbered(500, 900, 100)...)
		f.start(c)
		f.topic.AwaitAcknowledged(f.group, 1201)
		require.Equal(t, []string{"505 dead 3", "605 blocked 0", "705 blocked 0", "805 blocked 0"}, f.states())

		f.retry("505")
		f.retry("505")
		f.AwaitCount(0, "onceward.hold")
		f.topic.Produce(numbered(505, 905, 100)...)
		f.topic.AwaitAcknowledged(f.group, 1602)
		requireOnceInOrder(t, f.DB, 905)
	})
}

func TestEveryWayToFailChargesThatMessageAlone(t *testing.T) {
	t.Parallel()
	run := func(sql string) Handler {
		return func(ctx context.Context, tx pgx.Tx, _ Message) error { _, _ = tx.Exec(ctx, sql); return nil }
	}
	hung := make(chan struct{})
	t.Cleanup(func() { close(hung) })
	ways := []struct {
		cause   string
		misdeed Handler
	}{
		{"a bug", func(context.Context, pgx.Tx, Message) error { return errBug }},
		{"panic: oh no", func(context.Context, pgx.Tx, Message) error { panic("oh no") }},
		{"ended its goroutine", func(context.Context, pgx.Tx, Message) error { runtime.Goexit(); return nil }},
		{"must not commit", run("COMMIT")},
		{"08P01", func(ctx context.Context, tx pgx.Tx, _ Message) error {
			_, err := tx.Exec(ctx, "SELECT $1::int, $2::int", pgx.QueryExecModeExec, 1)
			return err
		}},
		{"ignored a SQL error", run("SELECT 1/0")},
		{"duplicate key", run("INSERT INTO deferred VALUES (1), (1)")},
		{"timed out", run("SELECT pg_sleep(600)")},
		{"timed out", run("INSERT INTO slow_at_commit DEFAULT VALUES")},
		{"timed out", func(ctx context.Context, _ pgx.Tx, _ Message) error { <-ctx.Done(); return ctx.Err() }},
		{"left behind", func(context.Context, pgx.Tx, Message) error { <-hung; return nil }},
	}
	bothKinds(t, func(t *testing.T, with func(Handler) Consumer) {
		f := newFixture(t, 1)
		f.Do(`CREATE TABLE deferred (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
			CREATE TABLE slow_at_commit ();
			CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END';
			CREATE CONSTRAINT TRIGGER dawdle AFTER INSERT ON slow_at_commit INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION dawdle()`)
		const n = 1100
		f.topic.Produce(numbered(1, n, n)...)
		var mended atomic.Bool
		c := with(func(ctx context.Context, tx pgx.Tx, m Message) error {
			err := record(ctx, tx, m)
			if id, _ := strconv.Atoi(m.ID); err == nil && id%100 == 50 && !mended.Load() {
				return ways[id/100].misdeed(ctx, tx, m)
			}
			return err
		})
		c.MaxAttempts, c.HandlerTimeout, c.Workers = 1, 5*time.Second, 8
		f.start(c)
		f.topic.AwaitAcknowledged(f.group, n)

		require.Equal(t, n-len(ways), f.Count("effect"))
		require.Len(t, f.parked(), len(ways))
		for _, m := range f.parked() {
			id, _ := strconv.Atoi(m.ID)
			require.Equal(t, 50, id%100)
			require.Contains(t, m.Error, ways[id/100].cause)
		}
		mended.Store(true)
		f.retry()
		f.AwaitCount(0, "onceward.hold")
		requireOnceInOrder(t, f.DB, n)
	})
}

func TestASlowMessageGetsItsWholeTimeout(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 2, 1)...)
	f.start(Consumer{quickLimit: 100 * time.Millisecond, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		if _, err := tx.Exec(ctx, "SELECT pg_sleep(0.3)"); err != nil {
			return err
		}
		return uncharged(t)(ctx, tx, m)
	}})
	f.AwaitCount(2, "effect")
}

func TestAHandlerThatHangsHoldsOnlyItsKey(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 30, 10)...)
	released := make(chan struct{})
	f.start(Consumer{Workers: 1, quickLimit: time.Second, HandlerTimeout: time.Hour, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		if m.ID == "5" {
			<-released
		}
		return uncharged(t)(ctx, tx, m)
	}})
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	f.topic.AwaitAcknowledged(f.group, 30)
	f.AwaitCount(27, "effect")
	require.Equal(t, []string{"5 retrying 0", "15 blocked 0", "25 blocked 0"}, f.states())

	release()
	f.AwaitCount(30, "effect")
	requireOnceInOrder(t, f.DB, 30)
}

func TestHandlersThatHangHoldUpNoOtherKeysRetry(t *testing.T) {
	t.Parallel()
	const hanging = 6
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, hanging, hanging)...)
	released := make(chan struct{})
	f.start(Consumer{Workers: 2, quickLimit: time.Second, HandlerTimeout: time.Hour, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		if m.ID == "blip" && m.Attempt < 3 {
			return errBug
		} else if len(m.ID) == 1 {
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return record(ctx, tx, m)
	}})
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	f.AwaitCount(hanging, "onceward.parked")

	f.topic.Produce(testenv.Record("blip", "other", "blip"), testenv.Record("next", "other", "next"))
	f.AwaitCount(2, "effect")
	require.Equal(t, []string{"blip", "next"}, effects(f.DB))

	// What waited behind a discarded message does not inherit its slowness.
	waiting := f.Strings("SELECT message_id FROM onceward.parked JOIN onceward.hold USING (lane) WHERE leased_until IS NULL ORDER BY place DESC")[0]
	n, err := strconv.Atoi(waiting)
	require.NoError(t, err)
	f.topic.Produce(testenv.Record("behind", "key-"+strconv.Itoa(n%hanging), "behind"))
	f.AwaitCount(hanging+1, "onceward.parked")
	_, err = f.lot().Discard(t.Context(), parking.Filter{IDs: []string{waiting}})
	require.NoError(t, err)
	f.AwaitCount(3, "effect")

	release()
	f.AwaitCount(hanging+2, "effect")
}

func TestRetriesForEverCountTheirAttempts(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 2, 1)...)
	f.start(Consumer{MaxAttempts: Forever, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		if m.ID == "1" && m.Attempt < 30 {
			return RetryAfter(0, errBug)
		}
		return record(ctx, tx, m)
	}})
	f.AwaitCount(2, "effect")
	requireOnceInOrder(t, f.DB, 2)
}

func TestADiscardedMessageFreesItsKeyAndStaysGone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	handler, mended := failingOn("1")
	f.topic.Produce(numbered(1, 3, 1)...)
	f.start(Consumer{Handler: handler, MaxAttempts: 1})
	f.AwaitCount(3, "onceward.parked")

	n, err := f.lot().Discard(t.Context(), parking.Filter{Error: "A BUG"})
	require.NoError(t, err)
	require.Equal(t, 1, n)
	mended.Store(true)
	f.AwaitCount(0, "onceward.hold")
	f.topic.Produce(numbered(1, 4, 1)...)
	f.topic.AwaitAcknowledged(f.group, 7)
	require.Equal(t, []string{"2", "3", "4"}, effects(f.DB))
	require.Equal(t, []string{"1 a bug " + f.Role}, f.Strings("SELECT concat_ws(' ', message_id, error, discarded_by) FROM onceward.discarded"))
}

func TestAtTheLimitOnParkedMessagesOnlyRetriesGoOn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	handler, mended := failingOn("1")
	var monitor health.Monitor
	f.topic.Produce(numbered(1, 100, 1)...)
	f.start(Consumer{Handler: handler, MaxAttempts: 1, MaxParked: 10, BatchSize: 1, Health: &monitor})
	testenv.Eventually(t, "the consumer is not ready", func() bool { return monitor.Ready() != nil })
	require.ErrorContains(t, monitor.Ready(), "its limit is 10")
	require.NoError(t, monitor.Live())
	f.topic.AwaitAcknowledged(f.group, 10)
	require.Equal(t, 10, f.Count("onceward.parked"))

	mended.Store(true)
	f.retry()
	f.AwaitCount(100, "effect")
	requireOnceInOrder(t, f.DB, 100)
	testenv.Eventually(t, "the consumer is ready", func() bool { return monitor.Ready() == nil })
}
