package outbox

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/testenv"
)

func TestRelayDrainsInOrderAndLeavesReceipts(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "cache_describe", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			d := testenv.Database(t)
			const n = 2*batchRows + 1
			d.Do("INSERT INTO onceward.outbox (topic, key, payload) SELECT 't', 'k', to_json(i) FROM generate_series(0, $1 - 1) i", n)
			pool, err := pgxpool.New(t.Context(), d.URL+"&default_query_exec_mode="+mode)
			require.NoError(t, err)
			t.Cleanup(pool.Close)

			var r recorder
			stop := testenv.Go(t, (&Relay{Pool: pool, Publisher: &r, Logger: testenv.Logger(t)}).Run)
			d.AwaitCount(0, "onceward.pending")
			stop()

			for i, payload := range payloads(r.await(t, n)) {
				require.Equal(t, strconv.Itoa(i), payload)
			}
			require.Equal(t, n, d.Count("onceward.receipt, unnest(ids) id JOIN onceward.outbox USING (id)"))
		})
	}
}

func TestRelaySendsHeaders(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	var id string
	var createdAt time.Time
	require.NoError(t, d.QueryRow(t.Context(), `INSERT INTO onceward.outbox (topic, headers)
		VALUES ('t', '{"text": "a\"b", "n": 12345678901234567890.50, "yes": true, "none": null}') RETURNING id::text, created_at`).Scan(&id, &createdAt))
	d.Do(`INSERT INTO onceward.outbox (topic, headers) VALUES ('t', 'null')`)

	var r recorder
	startRelay(t, d, &r)
	msgs := r.await(t, 2)
	require.Equal(t, broker.Headers{
		{Name: "id", Value: []byte(id)},
		{Name: "created_at", Value: []byte(createdAt.UTC().Format(time.RFC3339Nano))},
		{Name: "n", Value: []byte("12345678901234567890.50")},
		{Name: "none"},
		{Name: "text", Value: []byte(`a"b`)},
		{Name: "yes", Value: []byte("true")},
	}, msgs[0].Headers)
	require.Len(t, msgs[1].Headers, 2)
}

func TestStopFinishesTheBatchInHand(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(insert("k", "1"))
	ctx, stop := context.WithCancel(t.Context())
	r := recorder{before: func(work context.Context, _ []broker.Message) []error {
		stop()
		return []error{work.Err()}
	}}
	require.NoError(t, (&Relay{Pool: d.Pool, Publisher: &r, Logger: testenv.Logger(t)}).Run(ctx))
	require.Zero(t, d.Count("onceward.pending"))
}

func TestStopGivesUpAfterTheGracePeriod(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do("INSERT INTO onceward.outbox (topic, key) SELECT 't', 'k' FROM generate_series(1, $1)", batchRows+1)
	ctx, stop := context.WithCancel(t.Context())
	calls := 0
	r := recorder{before: func(work context.Context, msgs []broker.Message) []error {
		calls++
		stop()
		<-work.Done()
		return slices.Repeat([]error{errors.New("no answer")}, len(msgs))
	}}
	require.NoError(t, (&Relay{Pool: d.Pool, Publisher: &r, Grace: time.Millisecond, Logger: testenv.Logger(t)}).Run(ctx))
	require.Equal(t, 1, calls, "the next batch must not overtake")
	require.Equal(t, batchRows+1, d.Count("onceward.pending"))
}

func TestNothingIsPublishedBeforeItIsDurable(t *testing.T) {
	t.Parallel()
	server := testenv.OwnPostgres(t, "synchronous_commit=off", "wal_writer_delay=10s", "bgwriter_lru_maxpages=0", "autovacuum=off")
	d := server.Database(t)
	d.Superuser().Do("CHECKPOINT")

	crashed := make(chan struct{})
	r := recorder{before: func(_ context.Context, msgs []broker.Message) []error {
		if string(msgs[0].Payload) == "2" {
			select {
			case <-crashed:
			default:
				server.Crash()
				close(crashed)
			}
		}
		return nil
	}}
	startRelay(t, d, &r)
	d.Do(insert("k", "1"))
	d.AwaitCount(0, "onceward.pending")
	d.Do(insert("k", "2"))
	<-crashed
	server.Restart(t)
	d.Reset()
	require.Equal(t, 2, d.Count("onceward.outbox"), "a message was published for a transaction that vanished")

	d.Do(insert("k", "3"))
	d.AwaitCount(0, "onceward.pending")
	require.Equal(t, []string{"1", "2", "3"}, slices.Compact(payloads(r.await(t, 3))), "the relay goes on by itself")
}

func TestSweepFindsARowBelowTheFloor(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	var r recorder
	testenv.Go(t, (&Relay{Pool: d.Pool, Publisher: &r, Logger: testenv.Logger(t), sweepInterval: time.Millisecond}).Run)
	d.Do(insert("k", "1"))
	d.AwaitCount(0, "onceward.pending")

	d.Do("INSERT INTO onceward.pending (stamp, id, size, topic) SELECT 1, id, 1, topic FROM onceward.outbox")
	d.AwaitCount(0, "onceward.pending")
	require.Equal(t, []string{"1", "1"}, payloads(r.await(t, 2))[:2])
}

func TestAPendingRowWithoutItsMessageDoesNotStopTheRelay(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do("INSERT INTO onceward.pending (id, size, topic) VALUES (gen_random_uuid(), 1, 't');" + insert("k", "1"))
	var r recorder
	startRelay(t, d, &r)
	d.AwaitCount(0, "onceward.pending")
	require.Equal(t, []string{"1"}, payloads(r.await(t, 1)))
}

func TestRelayRefusesToStart(t *testing.T) {
	t.Parallel()
	d := testenv.SharedPostgres(t).EmptyDatabase(t)
	require.ErrorContains(t, (&Relay{Pool: d.Pool}).Run(t.Context()), "Publisher is required")
	require.True(t, db.NeedsMigration((&Relay{Pool: d.Pool, Publisher: &recorder{}}).Run(t.Context())))

	require.NoError(t, db.Migrate(t.Context(), d.Pool))
	role := d.NewRole()
	d.Do("GRANT USAGE ON SCHEMA onceward TO " + role.Role)
	require.ErrorContains(t, (&Relay{Pool: role.Pool, Publisher: &recorder{}}).Run(t.Context()), "permission denied for")
}
