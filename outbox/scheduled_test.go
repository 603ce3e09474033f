package outbox

import (
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/testenv"
)

// schedule enqueues a message for the key k, due after interval, and returns its id.
func schedule(d *testenv.DB, payload, interval string) uuid.UUID {
	return uuid.MustParse(d.Strings(`INSERT INTO onceward.outbox (topic, key, payload, deliver_at)
		VALUES ('t', 'k', $1::text::json, now() + $2::text::interval) RETURNING id::text`, payload, interval)[0])
}

const fallDue = "UPDATE onceward.scheduled SET deliver_at = now() WHERE id = $1"

func TestAScheduledMessageWaitsUntilDue(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	var r recorder
	startRelay(t, d, &r)
	schedule(d, "3", "1 year")
	schedule(d, "2", "1 second")
	schedule(d, "1", "-1 hour")

	d.AwaitCount(2, "onceward.receipt, unnest(ids)")
	require.Zero(t, d.Count("onceward.receipt, unnest(ids) id JOIN onceward.outbox USING (id) WHERE settled_at < deliver_at"))
	for _, m := range r.await(t, 2) {
		require.Equal(t, string(m.Payload) == "2", m.Headers.Get(broker.HeaderDeliverAt) != nil)
	}
	require.Equal(t, 1, d.Count("onceward.scheduled"))
}

func TestAScheduledMessageJoinsItsKeyWhenItFallsDueThoughTheRelayIsDown(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	// Each kind takes several batches, and they alternate.
	const run = batchRows + 10
	const many = `INSERT INTO onceward.outbox (topic, key, payload, deliver_at)
		SELECT 't', 'k', to_json($1 + i), now() + $3::text::interval FROM generate_series(0, $2 - 1) i`
	d.Do(many, run, run, "1 hour")
	d.Do(many, 3*run, run, "1 year")
	d.Do(many, 0, run, nil)
	d.Do("UPDATE onceward.scheduled SET deliver_at = now() WHERE deliver_at < now() + '1 day'")
	d.Do(many, 2*run, run, nil)
	d.Do("UPDATE onceward.scheduled SET deliver_at = now() WHERE deliver_at > now()")

	var r recorder
	startRelay(t, d, &r)
	d.AwaitCount(4*run, "onceward.receipt, unnest(ids)")
	for i, payload := range payloads(r.await(t, 4*run)) {
		require.Equal(t, strconv.Itoa(i), payload)
	}
}

func TestAScheduledMessageWaitsBehindAParkedOne(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	r, mended := refusing()
	start(t, d, Relay{Publisher: r, MaxAttempts: 1})
	d.Do(fallDue, schedule(d, "0", "1 hour"))
	d.AwaitCount(1, deadHolds)
	d.Do(fallDue, schedule(d, "1", "1 hour"))
	d.AwaitCount(2, "onceward.parked")
	mended.Store(true)
	retryAll(t, d)
	require.Equal(t, []string{"0", "1"}, payloads(r.await(t, 2)))
}

func TestCancel(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	producer, stranger := d.NewRole(), d.NewRole()
	d.Do("GRANT USAGE ON SCHEMA onceward TO " + producer.Role + "," + stranger.Role + "; GRANT INSERT ON onceward.outbox TO " + producer.Role)
	cancel := func(tx db.Tx, id uuid.UUID) bool {
		cancelled, err := Cancel(t.Context(), tx, id)
		require.NoError(t, err)
		return cancelled
	}
	later, kept, due := schedule(d, "1", "1 hour"), schedule(d, "2", "1 hour"), schedule(d, "3", "0")
	_, err := Cancel(t.Context(), stranger.Tx(), later)
	require.ErrorContains(t, err, "needs INSERT on onceward.outbox")

	tx := producer.Tx()
	fresh, err := Enqueue(t.Context(), tx, Message{Topic: "t", Payload: json.RawMessage("4"), DeliverAt: time.Now().Add(time.Hour)})
	require.NoError(t, err)
	for _, id := range []uuid.UUID{later, fresh[0].ID} {
		require.True(t, cancel(tx, id))
		require.False(t, cancel(tx, id), "twice")
	}
	require.False(t, cancel(tx, due))
	require.False(t, cancel(tx, uuid.New()))
	require.NoError(t, tx.Commit(t.Context()))

	tx = producer.Tx()
	require.True(t, cancel(tx, kept))
	require.NoError(t, tx.Rollback(t.Context()))
	require.Equal(t, []string{kept.String()}, d.Strings("SELECT id::text FROM onceward.scheduled"))
	require.Equal(t, 2, d.Count("onceward.receipt WHERE outcome = 'cancelled'"))
}

func TestAMessageThatFallsDueWhileItIsBeingCancelled(t *testing.T) {
	t.Parallel()
	for _, commits := range []bool{true, false} {
		d := testenv.Database(t)
		id := schedule(d, "1", "1 hour")
		d.Do(fallDue, id) // as the relay sees it; the outbox row, which cancel goes by, still says not yet
		tx := d.Tx()
		cancelled, err := Cancel(t.Context(), tx, id)
		require.NoError(t, err)
		require.True(t, cancelled)

		var r recorder
		startRelay(t, d, &r)
		d.Do(insert("other", "2"))
		require.Equal(t, []string{"2"}, payloads(r.await(t, 1)), "the relay neither sends it nor waits for it")
		if commits {
			require.NoError(t, tx.Commit(t.Context()))
		} else {
			require.NoError(t, tx.Rollback(t.Context()))
		}
		d.AwaitCount(0, "onceward.scheduled")
		require.Equal(t, commits, len(r.await(t, 1)) == 1)
	}
}

func TestTimesComeFromTheDatabase(t *testing.T) {
	t.Parallel()
	for _, skew := range []string{"1 hour", "-1 hour"} {
		d := testenv.SkewedDatabase(t, skew)
		d.Do(`INSERT INTO onceward.outbox (topic, key, payload, deliver_at) VALUES
			('t', 'k', '1', NULL), ('t', 'k', '2', now() + '0.3 s'), ('t', 'k', '3', now() + '30 minutes'), ('t', 'bad', '0', NULL)`)
		r, _ := refusing()
		stop := start(t, d, Relay{Publisher: r, RetryDelay: 30 * time.Minute, Retention: 30 * time.Minute})
		r.await(t, 2)
		d.AwaitCount(1, "onceward.hold WHERE retry_at - now() BETWEEN '20 minutes' AND '40 minutes'")
		stop()
		_, err := store{pool: d.Pool}.pruning(30*time.Minute)(t.Context(), 10)
		require.NoError(t, err)
		require.Equal(t, []string{"1", "2"}, payloads(r.await(t, 2)))
		require.Equal(t, 4, d.Count("onceward.outbox"))
	}
}

func TestAScheduledMessageThatCommitsLongAfterItFellDueIsNotOvertaken(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	var r recorder
	start(t, d, Relay{Publisher: &r, sweepInterval: time.Hour})
	d.Do(insert("k", "1"))
	r.await(t, 1)
	d.Do("BEGIN; INSERT INTO onceward.outbox (topic, key, payload, deliver_at) VALUES ('t', 'k', '2', now() + '1 s'); PREPARE TRANSACTION '" + d.Name + "'")
	d.AwaitCount(1, "pg_prepared_xacts WHERE gid = $1 AND prepared < now() - $2::interval", d.Name, dueLookBack+2*time.Second)
	d.Do("COMMIT PREPARED '" + d.Name + "'")
	d.Do(insert("k", "3"))
	d.AwaitCount(0, "onceward.pending")
	require.Equal(t, []string{"1", "2", "3"}, payloads(r.await(t, 3)))
}

func TestScheduledMessagesLeaveNoGapsInTheCursor(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Tx(insert("k", "1"), stampNow)
	d.Do("INSERT INTO onceward.outbox (topic, deliver_at) SELECT 't', now() + n % 2 * interval '1 year' FROM generate_series(1, 100) n")
	r := newReader(store{d.Pool, batchRows})
	require.Len(t, drain(t, r), 50)
	require.Len(t, r.cursor.first, 2)
}
