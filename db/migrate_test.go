package db_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const versions = "SELECT version_id::text FROM onceward.schema_version ORDER BY id"

func TestTenMigrateAtOnce(t *testing.T) {
	t.Parallel()
	d := testenv.SharedPostgres(t).EmptyDatabase(t)
	d.Do("CREATE TABLE goose_db_version AS SELECT 77 AS version_id")

	var group errgroup.Group
	for range 10 {
		pool, err := pgxpool.New(t.Context(), d.URL+"&pool_max_conns=1")
		require.NoError(t, err)
		defer pool.Close()
		group.Go(func() error { return db.Migrate(t.Context(), pool) })
	}
	require.NoError(t, group.Wait())

	require.NoError(t, db.Check(t.Context(), d.Pool))
	require.Equal(t, []string{"0", "1", "2", "3", "4", "5"}, d.Strings(versions))
	require.Equal(t, []string{"77"}, d.Strings("SELECT version_id::text FROM goose_db_version"))
}

func TestWritersGoOnWhileTenMigrate(t *testing.T) {
	t.Parallel()
	d := testenv.SharedPostgres(t).EmptyDatabase(t)
	all, err := db.Script(0)
	require.NoError(t, err)
	later, err := db.Script(1)
	require.NoError(t, err)
	d.Do(strings.TrimSuffix(all, later))
	const enqueue = "INSERT INTO onceward.outbox (topic) VALUES ('t')"
	d.Tx(enqueue, "SET CONSTRAINTS ALL IMMEDIATE") // a migration that waited for this would stall the others

	var group errgroup.Group
	for range 10 {
		group.Go(func() error { return db.Migrate(t.Context(), d.Pool) })
	}
	written := 0
	testenv.Eventually(t, "the schema is current", func() bool {
		d.Do("SET LOCAL lock_timeout = '5s';" + enqueue)
		written++
		return db.Check(t.Context(), d.Pool) == nil
	})
	require.NoError(t, group.Wait())
	require.Equal(t, []string{"0", "1", "2", "3", "4", "5"}, d.Strings(versions))
	require.Equal(t, written, d.Count("onceward.pending"))
}

func TestMigrateNeedsOnlyTheSchema(t *testing.T) {
	t.Parallel()
	d := testenv.SharedPostgres(t).EmptyDatabase(t)
	migrator, reader := d.NewRole(), d.NewRole()
	require.ErrorContains(t, db.Migrate(t.Context(), migrator.Pool), "permission denied for database")

	d.Do("CREATE SCHEMA onceward; GRANT ALL ON SCHEMA onceward TO " + migrator.Role + "; GRANT USAGE ON SCHEMA onceward TO " + reader.Role)
	require.NoError(t, db.Migrate(t.Context(), migrator.Pool))
	require.NoError(t, db.Migrate(t.Context(), reader.Pool), "a current schema is only read")
}

func TestCheckTellsMissingBehindAndAhead(t *testing.T) {
	t.Parallel()
	d := testenv.SharedPostgres(t).EmptyDatabase(t)
	err := db.Check(t.Context(), d.Pool)
	require.ErrorContains(t, err, "not installed")
	require.True(t, db.NeedsMigration(err))

	require.NoError(t, db.Migrate(t.Context(), d.Pool))
	d.Do("DELETE FROM onceward.schema_version WHERE version_id = $1", db.Version)
	err = db.Check(t.Context(), d.Pool)
	require.ErrorContains(t, err, fmt.Sprintf("at version %d, and this program needs version %d", db.Version-1, db.Version))
	require.True(t, db.NeedsMigration(err))

	d.Do("INSERT INTO onceward.schema_version (version_id, is_applied) VALUES (99, true)")
	err = db.Migrate(t.Context(), d.Pool)
	require.ErrorContains(t, err, "upgrade the program")
	require.False(t, db.NeedsMigration(err))
}

func TestScriptMakesWhatMigrateMakes(t *testing.T) {
	t.Parallel()
	script, err := db.Script(0)
	require.NoError(t, err)
	require.NotContains(t, script, "+goose")
	scripted, migrated := testenv.SharedPostgres(t).EmptyDatabase(t), testenv.Database(t)
	scripted.Do(script)

	require.NoError(t, db.Check(t.Context(), scripted.Pool))
	for _, query := range []string{
		versions,
		`SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default, is_identity)
		 FROM information_schema.columns WHERE table_schema = 'onceward' ORDER BY 1`,
		"SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'onceward'::regnamespace ORDER BY 1",
	} {
		require.Equal(t, migrated.Strings(query), scripted.Strings(query))
	}
}

func TestScriptAfterAVersion(t *testing.T) {
	t.Parallel()
	script, err := db.Script(1)
	require.NoError(t, err)
	require.Contains(t, script, "CREATE TABLE onceward.inbox")
	require.NotContains(t, script, "CREATE TABLE onceward.outbox")

	script, err = db.Script(db.Version)
	require.NoError(t, err)
	require.Empty(t, script, "Version must be the last migration")

	_, err = db.Script(db.Version + 1)
	require.ErrorContains(t, err, "no schema version")
}
