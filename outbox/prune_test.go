package outbox

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/republish"
	"github.com/onceward/onceward/internal/testenv"
)

// backdate makes every message and receipt older by an interval.
func backdate(d *testenv.DB, interval string) {
	d.Do(`SELECT set_config('onceward.housekeeping', 'on', true);
		UPDATE onceward.outbox SET created_at = created_at - interval '` + interval + `';
		UPDATE onceward.receipt SET settled_at = settled_at - interval '` + interval + `'`)
}

// pruneRound runs one round by hand, and returns its number of steps.
func pruneRound(t *testing.T, d *testenv.DB, rows int) (steps int) {
	step := store{pool: d.Pool}.pruning(7 * 24 * time.Hour)
	for more := true; more; steps++ {
		var err error
		more, err = step(t.Context(), rows)
		require.NoError(t, err)
	}
	return steps
}

func TestRetentionRemovesOnlyWhatIsFinished(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	r, _ := refusing()
	d.Do(insert("published", "1") + ";" + insert("parked", "0") + ";" + insert("again", "2") + ";" + insert("reused", "3"))
	d.Do("SELECT onceward.cancel($1)", schedule(d, "4", "1 year"))
	schedule(d, "5", "1 year")
	stop := start(t, d, Relay{Publisher: r, MaxAttempts: 1})
	d.AwaitCount(0, "onceward.pending")
	stop()
	d.Do(insert("pending", "6"))
	backdate(d, "6 days")
	pruneRound(t, d, 100)
	require.Equal(t, 7, d.Count("onceward.outbox"))

	backdate(d, "2 days")
	again := d.Strings("SELECT id::text FROM onceward.outbox WHERE key = 'again'")
	require.NoError(t, republish.Run(t.Context(), d.Pool, republish.Request{IDs: again}, func(republish.Message) error { return nil }))
	reused := d.Strings("DELETE FROM onceward.outbox WHERE key = 'reused' RETURNING id::text")
	d.Do("INSERT INTO onceward.outbox (id, topic, payload) VALUES ($1, 't', '7')", reused[0])
	pruneRound(t, d, 100)
	const left = "SELECT payload::text FROM onceward.outbox ORDER BY 1"
	require.Equal(t, []string{"0", "2", "5", "6", "7"}, d.Strings(left))
	require.Zero(t, d.Count("onceward.receipt"))

	start(t, d, Relay{Publisher: r, Retention: time.Millisecond})
	d.AwaitCount(2, "onceward.outbox")
	require.Equal(t, []string{"0", "5"}, d.Strings(left))
	require.Equal(t, []string{"6", "2", "7"}, payloads(r.await(t, 6))[3:])
}

func TestRetentionGoesInSmallStepsPastALockedRow(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(`INSERT INTO onceward.outbox (topic, key) SELECT 't', i FROM generate_series(1, 1000) i`)
	d.Do(`WITH sent AS (DELETE FROM onceward.pending RETURNING *)
		INSERT INTO onceward.receipt (ids) SELECT array_agg(id) FROM sent GROUP BY (stamp - 1) / 10 ORDER BY min(stamp)`)
	backdate(d, "8 days")
	locker := d.Tx("SELECT FROM onceward.outbox WHERE key::int <= 15 FOR SHARE")

	require.Equal(t, 101, pruneRound(t, d, 10))
	require.Equal(t, 15, d.Count("onceward.outbox"))
	require.NoError(t, locker.Rollback(t.Context()))
	pruneRound(t, d, 10)
	require.Zero(t, d.Count("onceward.outbox")+d.Count("onceward.receipt"))
}
