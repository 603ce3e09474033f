package inbox

import (
	"context"
	"math/rand/v2"
	"net/url"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/position"
	"github.com/onceward/onceward/internal/testenv"
)

// ofOneKey makes a batch from ids.
func ofOneKey(ids ...string) (batch []*item) {
	for _, id := range ids {
		d := broker.Delivery{Message: broker.Message{ID: id, Topic: "t", Key: []byte("k"), Payload: []byte(id)}}
		batch = append(batch, new(identifier{group: "g"}.newItem("p", &d)))
	}
	return batch
}

// failedFirst is message 1 after its handler has failed.
func failedFirst(a *applier) []*item {
	batch := ofOneKey("1")
	batch[0].setback = a.charge(batch[0], errBug)
	return batch
}

func mustApply(t *testing.T, a *applier, batch []*item) {
	_, err := a.apply(t.Context(), batch, terms{patience: time.Minute})
	require.NoError(t, err)
}

func parkedIDs(d *testenv.DB) []string {
	return d.Strings("SELECT message_id FROM onceward.parked ORDER BY place")
}

func TestSameIDAtTwoConsumersAtOnce(t *testing.T) {
	t.Parallel()
	for _, firstCommits := range []bool{true, false} {
		d := effectsDatabase(t)
		second, applied := applierOf(t, d, record), make(chan error)
		first := applierOf(t, d, func(ctx context.Context, tx pgx.Tx, m Message) error {
			go func() {
				_, err := second.apply(t.Context(), ofOneKey("1", "2"), terms{patience: time.Minute})
				applied <- err
			}()
			d.AwaitCount(1, testenv.LockWaiters)
			if err := record(ctx, tx, m); err != nil || firstCommits {
				return err
			}
			return errBug
		})
		_, err := first.apply(t.Context(), ofOneKey("1"), terms{patience: time.Minute})
		require.Equal(t, firstCommits, err == nil)
		require.NoError(t, <-applied)
		require.Equal(t, []string{"1", "2"}, effects(d))
	}
}

func TestADeposedConsumerParksWhileItsSuccessorGoesOn(t *testing.T) {
	t.Parallel()
	t.Run("the deposed one is first", func(t *testing.T) {
		t.Parallel()
		d := effectsDatabase(t)
		a := applierOf(t, d, record)
		parkingTx := d.Tx()
		_, _, err := a.sortOut(t.Context(), parkingTx, failedFirst(a))
		require.NoError(t, err)

		applied := make(chan error)
		go func() {
			_, err := a.apply(t.Context(), ofOneKey("1", "2"), terms{patience: time.Minute})
			applied <- err
		}()
		d.AwaitCount(1, testenv.LockWaiters)
		require.NoError(t, parkingTx.Commit(t.Context()))
		require.NoError(t, <-applied)
		require.Empty(t, effects(d))
		require.Equal(t, []string{"1", "2"}, parkedIDs(d))
	})
	t.Run("the successor is first", func(t *testing.T) {
		t.Parallel()
		d := effectsDatabase(t)
		a := applierOf(t, d, record)
		mustApply(t, a, ofOneKey("1", "2"))
		mustApply(t, a, failedFirst(a))
		require.Zero(t, d.Count("onceward.hold"))
		require.Empty(t, parkedIDs(d))
	})
}

func TestAMessageParksBehindOneThatIsJustFinishing(t *testing.T) {
	t.Parallel()
	d := effectsDatabase(t)
	a, lot := applierOf(t, d, record), parking.Lot{Pool: d.Pool, Group: "g"}
	first := failedFirst(a)
	lanes := []parking.Lane{first[0].lane}
	mustApply(t, a, first)

	parkingTx := d.Tx()
	_, parked, err := a.sortOut(t.Context(), parkingTx, ofOneKey("2"))
	require.NoError(t, err)
	require.Len(t, parked, 1)
	first[0].place, first[0].setback = 1, nil
	mustApply(t, a, first)
	require.NoError(t, lot.Release(t.Context(), lanes)) // to which the lane looks empty
	require.NoError(t, parkingTx.Commit(t.Context()))

	mustApply(t, a, ofOneKey("3"))
	require.Equal(t, []string{"1"}, effects(d))
	require.Equal(t, []string{"2", "3"}, parkedIDs(d))
	require.Equal(t, 1, d.Count("onceward.hold"))
}

func TestTwoThatRetryOneMessageApplyItOnce(t *testing.T) {
	t.Parallel()
	d := effectsDatabase(t)
	a := applierOf(t, d, record)
	batch := failedFirst(a)
	mustApply(t, a, batch)
	batch[0].place, batch[0].setback = 1, nil

	first := d.Tx()
	taken, err := a.unpark(t.Context(), first, batch)
	require.NoError(t, err)
	require.Len(t, taken, 1)
	applied := make(chan error)
	go func() { _, err := a.apply(t.Context(), batch, terms{patience: time.Minute}); applied <- err }()
	d.AwaitCount(1, testenv.LockWaiters)
	require.NoError(t, first.Commit(t.Context()))
	require.NoError(t, <-applied)
	require.Empty(t, effects(d), "the effect was the first one's to apply")
}

func TestRenewExtendsALease(t *testing.T) {
	t.Parallel()
	d := effectsDatabase(t)
	a := applierOf(t, d, record)
	batch := failedFirst(a)
	mustApply(t, a, batch)
	require.NoError(t, parking.Lot{Pool: d.Pool, Group: "g"}.Renew(t.Context(), batch[0].lane))
	require.Equal(t, 1, d.Count("onceward.hold WHERE leased_until IS NOT NULL"))
}

func TestAResetWaitsForABatchThatIsOpen(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.Do("INSERT INTO onceward.subscription (consumer_group, topic) VALUES ('g', 't')")
	a, open := applierOf(t, f.DB, record), f.Tx("SELECT onceward.begin_batch('g', 0, 0)")
	_, _, err := a.sortOut(t.Context(), open, ofOneKey("1"))
	require.NoError(t, err)

	group, reset := position.Group{Pool: f.Pool, Subscriber: f.consumer(Consumer{}).Subscriber, Name: "g"}, make(chan error, 1)
	go func() { _, err := group.Reset(t.Context(), position.Move{Topic: "t"}); reset <- err }()
	f.AwaitCount(1, testenv.LockWaiters)
	require.NoError(t, open.Commit(t.Context()))
	require.NoError(t, <-reset)
	require.Zero(t, f.Count("onceward.inbox"))
	_, err = a.apply(t.Context(), ofOneKey("2"), terms{patience: time.Minute})
	require.ErrorIs(t, err, errNewEpoch)
}

// Each consumer reads the topic under a Kafka group of its own, so all have every
// message at once, as in a rebalance that never ends.
func TestRivalConsumersKeepEachKeyInOrder(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"read committed", "repeatable read", "serializable"} {
		t.Run(isolation, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, 2)
			pool, err := pgxpool.New(t.Context(), f.URL+"&pool_max_conns=30&default_transaction_isolation="+url.PathEscape(isolation))
			require.NoError(t, err)
			t.Cleanup(pool.Close)
			for range 3 {
				c := f.consumer(Consumer{Pool: pool, MaxAttempts: Forever, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
					if rand.N(20) == 0 {
						return RetryAfter(0, errBug)
					}
					return record(ctx, tx, m)
				}})
				c.Subscriber = unshared{c.Subscriber}
				testenv.Go(t, c.Run)
			}
			const n = 1500
			for first := 1; first < n; first += 100 {
				f.topic.Produce(numbered(first, first+99, 10)...)
			}
			testenv.Eventually(t, "all is handled", func() bool { return f.Count("effect") >= n })
			f.AwaitCount(0, "onceward.hold")
			requireOnceInOrder(t, f.DB, n)
		})
	}
}

type unshared struct{ broker.Subscriber }

func (u unshared) Subscribe(ctx context.Context, sub broker.Subscription) (broker.Stream, error) {
	sub.Group = testenv.Name("group")
	return u.Subscriber.Subscribe(ctx, sub)
}

// Kafka gives a member 60 s to give up its partitions. This one's handler returns only once the group has settled without it.
func TestASlowHandlerDoesNotHoldUpARebalance(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 2)
	f.topic.Produce(numbered(1, 100, 20)...)
	entered, settled := make(chan struct{}, 1000), make(chan struct{})
	f.start(Consumer{Workers: 1, quickLimit: time.Hour, HandlerTimeout: time.Hour, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		entered <- struct{}{}
		select {
		case <-settled:
		case <-ctx.Done():
			return ctx.Err()
		}
		return uncharged(t)(ctx, tx, m)
	}})
	<-entered

	f.start(Consumer{Handler: uncharged(t)})
	testenv.Eventually(t, "the newcomer has work", func() bool { return f.Count("effect") > 0 })
	close(settled)
	f.topic.AwaitAcknowledged(f.group, 100)
	requireOnceInOrder(t, f.DB, 100)
}

func TestAKeyGoesOnWhenARivalHandlesItsDeadMessage(t *testing.T) {
	t.Parallel()
	d := effectsDatabase(t)
	a, lot := applierOf(t, d, record), parking.Lot{Pool: d.Pool, Group: "g"}
	first := failedFirst(a)
	lanes := []parking.Lane{first[0].lane}
	mustApply(t, a, first)
	mustApply(t, a, ofOneKey("2"))

	first[0].place, first[0].setback = 1, a.charge(first[0], DoNotRetry(errBug))
	mustApply(t, a, first)
	require.NoError(t, lot.Release(t.Context(), lanes))
	require.Equal(t, 1, d.Count(deadHolds))

	first[0].setback = nil // the rival had read it before, and its lease has lapsed
	mustApply(t, a, first)
	require.NoError(t, lot.Release(t.Context(), lanes))
	due, err := lot.Pick(t.Context(), nil, 1, false, 0)
	require.NoError(t, err)
	require.Equal(t, lanes, due.Lanes)
}
