package outbox

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/testenv"
)

func TestADumpKeepsWhatIsPendingAndParkedInOrder(t *testing.T) {
	t.Parallel()
	old := testenv.Database(t)
	r, mended := refusing()
	old.Do(insert("parked", "0"))
	stop := start(t, old, Relay{Publisher: r, MaxAttempts: 1})
	old.AwaitCount(1, deadHolds)
	stop()
	old.Do(insert("k", "1"))

	d := testenv.OwnPostgres(t).EmptyDatabase(t)
	d.Restore(old.Dump())
	d.Do(insert("k", "2") + ";" + insert("parked", "3"))
	startRelay(t, d, r)
	d.AwaitCount(0, "onceward.pending")
	mended.Store(true)
	retryAll(t, d)
	require.Equal(t, []string{"1", "2", "0", "3"}, payloads(r.await(t, 4)))
}

func TestAMoveByLogicalReplication(t *testing.T) {
	t.Parallel()
	server := testenv.OwnPostgres(t, "wal_level=logical", "wal_retrieve_retry_interval=100ms")
	old := server.Database(t)
	old.Do(insert("k", "0"))
	var r recorder
	stop := start(t, old, Relay{Publisher: &r})
	old.AwaitCount(0, "onceward.pending")
	stop()
	old.Do(insert("k", "1"))
	old.Superuser().Do("ALTER ROLE " + old.Role + " REPLICATION")

	subscribe := func(name, tables, options string) *testenv.DB {
		d := server.EmptyDatabase(t)
		require.NoError(t, db.Migrate(t.Context(), d.Pool))
		old.Do("CREATE PUBLICATION " + name + " FOR TABLE " + tables)
		old.Do("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", name)
		d.Superuser().Do("CREATE SUBSCRIPTION " + name + " CONNECTION 'host=127.0.0.1 port=" + d.Strings("SHOW port")[0] +
			" dbname=" + old.Name + " user=" + old.Role + " password=" + old.Password + "' PUBLICATION " + name +
			" WITH (create_slot = false" + options + ")")
		d.AwaitCount(0, "pg_subscription_rel WHERE srsubstate <> 'r'")
		return d
	}
	d := subscribe("whole", "onceward.outbox, onceward.pending, onceward.scheduled, onceward.receipt, onceward.hold, onceward.parked", "")
	partial := subscribe("partial", "onceward.outbox",
		old.Strings("SELECT CASE WHEN current_setting('server_version_num')::int >= 160000 THEN ', run_as_owner' ELSE '' END")[0])
	old.Do(insert("k", "2"))
	d.AwaitCount(3, "onceward.outbox")
	const state = "SELECT concat(o, p) FROM onceward.outbox o LEFT JOIN onceward.pending p USING (id) ORDER BY id"
	require.Equal(t, old.Strings(state), d.Strings(state))
	partial.AwaitCount(3, "onceward.pending") // with no word of what was published, nothing counts as published

	d.Superuser().Do("ALTER SUBSCRIPTION whole DISABLE")
	d.Do(insert("k", "3")) // draws stamp 1, before the two that were moved
	require.ErrorContains(t, (&Relay{Pool: d.Pool, Publisher: &r}).Run(t.Context()), "run SELECT onceward.repair_sequences()")
	d.Do("SELECT onceward.repair_sequences()")
	d.Do(insert("k", "4"))
	startRelay(t, d, &r)
	require.Equal(t, []string{"0", "1", "2", "3", "4"}, payloads(r.await(t, 5)))
}
