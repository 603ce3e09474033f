package inbox

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/testenv"
)

func each(h Handler) BatchHandler {
	return func(ctx context.Context, tx pgx.Tx, msgs []Message) error {
		for _, m := range msgs {
			if err := h(ctx, tx, m); err != nil {
				return err
			}
		}
		return nil
	}
}

// bothKinds runs a test with a handler given as Handler, and again as BatchHandler.
func bothKinds(t *testing.T, test func(t *testing.T, with func(Handler) Consumer)) {
	t.Run("per message", func(t *testing.T) {
		t.Parallel()
		test(t, func(h Handler) Consumer { return Consumer{Handler: h} })
	})
	t.Run("batch", func(t *testing.T) {
		t.Parallel()
		test(t, func(h Handler) Consumer { return Consumer{BatchHandler: each(h)} })
	})
}

func TestEachOnceAndInKeyOrder(t *testing.T) {
	t.Parallel()
	bothKinds(t, func(t *testing.T, with func(Handler) Consumer) {
		f := newFixture(t, 3)
		f.topic.Produce(append(numbered(1, 2000, 50), numbered(1000, 3000, 50)...)...)
		c, log := with(record), testenv.NewLog(t)
		c.Logger = log.Logger
		f.start(c)
		f.topic.AwaitAcknowledged(f.group, 4001)
		require.Zero(t, log.Count("level=WARN")+log.Count("level=ERROR"))

		requireOnceInOrder(t, f.DB, 3000)
		require.Less(t, f.Count("(SELECT DISTINCT tx FROM effect) t"), 3000, "messages share transactions")
	})
}

func TestBatchSizeOneInEveryQueryMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_describe", "exec", "simple_protocol"} {
		f := newFixture(t, 1)
		pool, err := pgxpool.New(t.Context(), f.URL+"&default_query_exec_mode="+mode)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		f.topic.Produce(append(numbered(1, 20, 3), numbered(20, 20, 3)...)...)
		f.start(Consumer{Pool: pool, BatchSize: 1})
		f.AwaitCount(1, "onceward.inbox WHERE deliveries = 2")
		f.AwaitCount(20, "(SELECT DISTINCT tx FROM effect) t")
	}
}

func TestWorkersTakeKeysSideBySide(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 400, 400)...)
	const workers = 6
	var inside atomic.Int32
	all := make(chan struct{})
	f.start(Consumer{Workers: workers, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		if inside.Add(1) == workers {
			close(all)
		}
		select {
		case <-all:
		case <-ctx.Done():
		}
		return record(ctx, tx, m)
	}})
	f.AwaitCount(400, "effect")
}

// Each transfer locks its two accounts in order, so single messages never deadlock. Batches do.
func TestBatchesShrinkUnderContention(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.Do(`CREATE TABLE account AS SELECT id, 0 AS moves FROM generate_series(0, 19) id;
		CREATE FUNCTION transfer(n int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
			UPDATE account SET moves = moves + 1 WHERE id = abs(hashint4(n)) % 10;
			UPDATE account SET moves = moves + 1 WHERE id = 10 + abs(hashint4(-n)) % 10;
		EXCEPTION WHEN lock_not_available THEN NULL; -- as WHEN OTHERS would
		END $$`)
	f.topic.Produce(numbered(1, 3000, 1000)...)
	f.start(Consumer{Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		if m.Attempt > 1 {
			t.Errorf("message %s was charged for contention", m.ID)
		}
		_, err := tx.Exec(ctx, "SELECT transfer($1)", m.ID)
		return errors.Join(err, record(ctx, tx, m))
	}})
	f.topic.AwaitAcknowledged(f.group, 3000)
	requireOnceInOrder(t, f.DB, 3000)
	require.Equal(t, []string{"6000"}, f.Strings("SELECT sum(moves)::text FROM account"))
}

func TestABatchThatWaitsForALockGivesWay(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	holder := f.Tx("SELECT pg_advisory_xact_lock(100)")
	f.topic.Produce(numbered(1, 200, 1)...)
	f.start(Consumer{Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1::int)", m.ID); err != nil {
			return err
		}
		return record(ctx, tx, m)
	}})

	f.AwaitCount(99, "effect") // only by shrinking until message 100 waits alone
	require.NoError(t, holder.Rollback(t.Context()))
	f.topic.AwaitAcknowledged(f.group, 200)
	requireOnceInOrder(t, f.DB, 200)
}

func TestALostConnectionChargesNoMessage(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 3, 1)...)
	var cuts atomic.Int32
	f.start(Consumer{Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		if m.Attempt > 1 {
			t.Errorf("message %s was charged for an outage", m.ID)
		}
		if cuts.Add(1) <= 2 {
			_, _ = tx.Exec(ctx, "SELECT pg_terminate_backend(pg_backend_pid())")
		}
		return record(ctx, tx, m)
	}})
	f.topic.AwaitAcknowledged(f.group, 3)
	requireOnceInOrder(t, f.DB, 3)
}

func TestAHandlersOwnDeadlineIsItsFailure(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 1, 1)...)
	f.start(Consumer{Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		if m.Attempt > 1 {
			return record(ctx, tx, m)
		}
		ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		_, err := tx.Exec(ctx, "SELECT pg_sleep(1)")
		return err
	}})
	f.AwaitCount(1, "effect")
}

func TestAbortedKafkaTransactionsAreNotHandled(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	client := f.topic.Client(kgo.TransactionalID(f.group))
	defer client.Close()
	for _, outcome := range []string{"aborted", "committed"} {
		require.NoError(t, client.BeginTransaction())
		require.NoError(t, client.ProduceSync(t.Context(), testenv.Record("", "k", outcome)).FirstErr())
		require.NoError(t, client.EndTransaction(t.Context(), outcome == "committed"))
	}
	f.start(Consumer{})
	f.AwaitCount(1, "effect WHERE payload = 'committed'")
	require.Equal(t, []string{"committed"}, effects(f.DB))
}

func TestSeveralTopicsOfWhichOneComesLater(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	later := f.topic.Kafka.Topic(t)
	f.start(Consumer{Topics: []string{later.Name}, From: Latest()})
	f.topic.Produce(testenv.Record("same", "k", "first"))
	f.AwaitCount(1, "effect")

	later.Create(2, nil).Produce(testenv.Record("same", "k", "second"))
	f.AwaitCount(2, "effect")
}

func TestARecreatedTopicIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(testenv.Record("", "k", "old"))
	f.start(Consumer{})
	f.topic.AwaitAcknowledged(f.group, 1)

	f.topic.Delete()
	f.topic.Create(1, nil).Produce(testenv.Record("", "k", "new, at the same offset"))
	f.AwaitCount(2, "effect")
}

func TestInstancesShareAndHandOver(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 4)
	var handled [2]atomic.Int64
	var stops [2]func()
	sent := 0
	for i := range 2 {
		stops[i] = f.start(Consumer{Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
			handled[i].Add(1)
			return record(ctx, tx, m)
		}})
		testenv.Eventually(t, "the new instance has work", func() bool {
			f.topic.Produce(numbered(sent+1, sent+100, 20)...)
			sent += 100
			return handled[i].Load() > 0
		})
	}
	f.topic.Produce(numbered(sent+1, sent+1000, 20)...)
	stops[0]()
	f.topic.AwaitAcknowledged(f.group, sent+1000)
	requireOnceInOrder(t, f.DB, sent+1000)
}

func TestAnotherInstanceTakesOverAFailingMessage(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 2)
	f.topic.Produce(numbered(1, 100, 10)...)
	var failing atomic.Bool
	stop := f.start(Consumer{Handler: func(context.Context, pgx.Tx, Message) error {
		failing.Store(true)
		return errors.New("a bad deploy")
	}})
	testenv.Eventually(t, "the first instance is failing", failing.Load)

	f.start(Consumer{})
	testenv.Eventually(t, "the second has work", func() bool { return f.Count("effect") > 0 })
	stop()
	f.AwaitCount(100, "effect")
	requireOnceInOrder(t, f.DB, 100)
}

func TestStop(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		grace time.Duration
		hangs bool
		done  int
	}{
		"finishes and acknowledges the work in hand": {done: 1},
		"gives up after the grace period":            {grace: time.Millisecond, hangs: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, 1)
			f.topic.Produce(numbered(1, 2, 1)...)
			ctx, stop := context.WithCancel(t.Context())
			require.NoError(t, f.consumer(Consumer{Grace: c.grace, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
				if stop(); c.hangs {
					<-ctx.Done()
				}
				return record(ctx, tx, m)
			}}).Run(ctx))
			require.Equal(t, c.done, f.Count("effect"))
			require.Equal(t, c.done, f.topic.Acknowledged(f.group))
		})
	}
}

func TestIDFromSaysWhatADuplicateIs(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(testenv.Record("x", "k", "1 sent"), testenv.Record("y", "k", "1 sent again"), testenv.Record("x", "k", "2 sent"))
	f.start(Consumer{IDFrom: func(m broker.Message) (string, error) { return strings.Fields(string(m.Payload))[0], nil }})
	f.topic.AwaitAcknowledged(f.group, 3)
	require.Equal(t, []string{"1 sent", "2 sent"}, effects(f.DB))
}

func TestConsumerRefusesToStart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	role := f.NewRole()
	f.Do("GRANT USAGE ON SCHEMA onceward TO " + role.Role)
	for cause, c := range map[string]Consumer{
		"exactly one of":                    {Handler: record, BatchHandler: each(record)},
		"Workers must be":                   {Workers: -1},
		"is not a Kafka topic name":         {Topics: []string{"my orders"}},
		"topic is not available":            {Topics: []string{"my refunds"}, From: Latest()},
		"is in the future":                  {Topics: []string{"new"}, From: Since(time.Now().Add(time.Hour))},
		"not installed":                     {Pool: testenv.SharedPostgres(t).EmptyDatabase(t).Pool},
		"permission denied for table inbox": {Pool: role.Pool},
	} {
		require.ErrorContains(t, f.consumer(c).Run(t.Context()), cause)
	}
}
