package outbox

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/health"
	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/testenv"
)

func TestARefusedMessageHoldsOnlyItsKey(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(insert("bad", "0") + ";" + insert("good", "7") + ";" + insert("bad", "1"))
	r, mended := refusing()
	stop := start(t, d, Relay{Publisher: r, MaxAttempts: 3})
	d.AwaitCount(1, deadHolds)
	stop()

	start(t, d, Relay{Publisher: r, MaxAttempts: 3}) // the hold outlives the process
	d.Do(insert("bad", "2") + ";" + insert("good", "8"))
	d.AwaitCount(0, "onceward.pending")
	require.Equal(t, []string{"7", "8"}, payloads(r.await(t, 2)))
	require.Equal(t, []string{"bad dead 3", "bad blocked 0", "bad blocked 0"}, parked(t, d))
	_, err := d.Exec(t.Context(), "DELETE FROM onceward.outbox WHERE key = 'bad'")
	require.ErrorContains(t, err, "not yet published")

	mended.Store(true)
	retryAll(t, d)
	d.AwaitCount(0, "onceward.hold")
	require.Equal(t, []string{"7", "8", "0", "1", "2"}, payloads(r.await(t, 5)))
	require.Equal(t, 5, d.Count("onceward.receipt, unnest(ids)"))
}

func TestABatchReadAheadDoesNotOvertakeARefusedMessage(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(insert("bad", "0") + ";" + insert("bad", "1"))
	ahead, reader := make(chan batch, 2), newReader(store{d.Pool, 1})
	for range 2 {
		b, err := reader.next(t.Context())
		require.NoError(t, err)
		ahead <- b
	}
	close(ahead)

	r, _ := refusing()
	s := (&Relay{Pool: d.Pool, Publisher: r, MaxAttempts: 1}).newPipeline(testenv.Logger(t)).sender
	s.out = make(chan settlement, 2)
	s.run(t.Context(), t.Context(), ahead)
	require.Equal(t, []string{"bad dead 1", "bad blocked 0"}, parked(t, d))
}

func TestMoreBadRowsThanABatchHolds(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	const n = 2*batchRows + 500
	d.Do("INSERT INTO onceward.outbox (topic, key, payload) SELECT 't', i, to_json(version) FROM generate_series(0, 1) version, generate_series(1, $1) i ORDER BY version", n)
	r, mended := refusing()
	log := testenv.NewLog(t)
	start(t, d, Relay{Publisher: r, MaxAttempts: 1, Logger: log.Logger})
	d.Do(insert("good", "7"))
	require.Equal(t, []string{"7"}, payloads(r.await(t, 1)))
	require.Equal(t, n, d.Count(deadHolds))
	require.Less(t, log.Count("a message is dead"), 500, "the log is bounded")

	mended.Store(true)
	retryAll(t, d)
	d.AwaitCount(0, "onceward.hold")
	versions := map[string]string{}
	for _, m := range r.await(t, 2*n+1)[1:] {
		versions[string(m.Key)] += string(m.Payload)
	}
	require.Len(t, versions, n)
	for key, got := range versions {
		require.Equal(t, "01", got, key)
	}
}

func TestAMissingTopicHoldsOnlyItselfAndIsNeverDead(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	var created, mended atomic.Bool
	r := picky(func(m broker.Message) error {
		if m.Topic == "t" && !created.Load() {
			return broker.ErrTopic
		} else if string(m.Payload) == "0" && !mended.Load() {
			return broker.ErrRefused
		}
		return nil
	})
	start(t, d, Relay{Publisher: r, MaxAttempts: 1})
	d.Do(insert("a", "1") + ";" + insert("b", "0") + ";" + insert("b", "2") + ";" + insert("a", "3"))
	d.AwaitCount(1, "onceward.parked WHERE attempts >= 3")
	d.Do(insert("c", "4") + "; INSERT INTO onceward.outbox (topic, payload) VALUES ('other', '9')")
	d.AwaitCount(0, "onceward.pending")
	require.Equal(t, []string{"9"}, payloads(r.await(t, 1)))
	require.Equal(t, 1, d.Count("onceward.hold WHERE retry_at IS NOT NULL"), "one probe for the whole topic")

	created.Store(true)
	d.AwaitCount(1, deadHolds)
	d.AwaitCount(1, "onceward.hold")
	require.Equal(t, []string{"9", "1", "3", "4"}, payloads(r.await(t, 4)))
	require.Equal(t, []string{"b dead 1", "b blocked 0"}, parked(t, d))

	mended.Store(true)
	retryAll(t, d)
	require.Equal(t, []string{"0", "2"}, payloads(r.await(t, 6))[4:])
}

func TestATopicsTroubleUsesUpNoAttempt(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	var calls atomic.Int32
	start(t, d, Relay{MaxAttempts: 3, Publisher: picky(func(broker.Message) error {
		if n := calls.Add(1); n > 1 && n <= 6 {
			return broker.ErrTopic
		}
		return broker.ErrRefused
	})})
	d.Do(insert("k", "1"))
	d.AwaitCount(1, deadHolds)
	require.EqualValues(t, 5+3, calls.Load())
}

func TestAnOutageParksNothing(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(insert("a", "1") + ";" + insert("b", "0") + ";" + insert("a", "2"))
	var up atomic.Bool
	r := picky(func(m broker.Message) error {
		if string(m.Payload) == "0" {
			return broker.ErrRefused
		} else if !up.Load() {
			return errors.New("no route to the broker")
		}
		return nil
	})
	log, monitor := testenv.NewLog(t), new(health.Monitor)
	began := time.Now()
	start(t, d, Relay{Publisher: r, MaxAttempts: 1, Logger: log.Logger, Health: monitor})
	log.Await(4, "no route")
	require.GreaterOrEqual(t, time.Since(began), 700*time.Millisecond, "it logs once a try, and backs off: 0.1, 0.2 and 0.4 s")
	require.Zero(t, d.Count("onceward.parked"))
	require.ErrorContains(t, monitor.Ready(), "no route")
	require.NoError(t, monitor.Live())

	up.Store(true)
	d.AwaitCount(0, "onceward.pending")
	require.Equal(t, []string{"1", "2"}, payloads(r.await(t, 2)))
	require.Equal(t, []string{"b dead 1"}, parked(t, d))
	require.NoError(t, monitor.Ready())
}

func TestDiscardFreesTheKeyAndIsRecorded(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(insert("k", "0") + ";" + insert("k", "1"))
	r, _ := refusing()
	start(t, d, Relay{Publisher: r, MaxAttempts: 1})
	d.AwaitCount(1, deadHolds)

	n, err := parking.Lot{Pool: d.Pool}.Discard(t.Context(), parking.Filter{Error: "REFUSES"})
	require.NoError(t, err)
	require.Equal(t, 1, n)
	d.AwaitCount(0, "onceward.hold")
	require.Equal(t, []string{"1"}, payloads(r.await(t, 1)))
	require.Equal(t, 1, d.Count(`onceward.discarded x JOIN onceward.outbox o ON o.id::text = x.message_id
		WHERE o.payload::text = '0' AND x.discarded_by = current_user AND x.error LIKE '%refuses%'`))
	require.Equal(t, []string{"discarded", "published"}, d.Strings("SELECT outcome FROM onceward.receipt ORDER BY serial"))
}

func TestBackoffStaysAtItsCap(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(insert("k", "0"))
	r, _ := refusing()
	start(t, d, Relay{Publisher: r, MaxAttempts: Forever, RetryDelay: time.Minute})
	d.AwaitCount(1, "onceward.hold WHERE retry_at > now() + '30s'")
	d.Do("UPDATE onceward.parked SET attempts = 99999; UPDATE onceward.hold SET retry_at = now()")
	d.AwaitCount(1, "onceward.hold WHERE retry_at - now() BETWEEN '55 min' AND '1 hour'")
	require.Equal(t, []string{"k retrying 100000"}, parked(t, d))
}

// No guarantee rests on the lease, so here three relays are all active, and the broker fails at random.
func TestRivalRelaysKeepEachKeyInOrder(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	r := picky(func(broker.Message) error {
		switch n := rand.N(400); {
		case n < 20:
			return broker.ErrRefused
		case n < 22:
			return broker.ErrTopic
		}
		return nil
	})
	for range 3 {
		p := (&Relay{Pool: d.Pool, Publisher: r, MaxAttempts: Forever, RetryDelay: time.Millisecond}).newPipeline(slog.New(slog.DiscardHandler))
		testenv.Go(t, func(ctx context.Context) error { p.run(ctx, ctx); return nil })
	}
	const rounds, keys = 150, 20
	for version := range rounds {
		d.Do("INSERT INTO onceward.outbox (topic, key, payload) SELECT 't', i, to_json($1::int) FROM generate_series(1, $2) i", version, keys)
	}
	d.AwaitCount(0, "(SELECT id FROM onceward.pending UNION ALL SELECT lane FROM onceward.hold UNION ALL SELECT lane FROM onceward.parked) waiting")

	next := map[string]int{}
	for _, m := range r.await(t, rounds*keys) {
		version, _ := strconv.Atoi(string(m.Payload))
		require.LessOrEqual(t, version, next[string(m.Key)], "key %s", m.Key)
		next[string(m.Key)] = max(next[string(m.Key)], version+1)
	}
	require.Equal(t, slices.Repeat([]int{rounds}, keys), slices.Collect(maps.Values(next)))
}
