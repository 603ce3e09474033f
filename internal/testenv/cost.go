package testenv

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/pgrun"
)

const selectCost = `
SELECT coalesce(sum(pg_stat_get_xact_blocks_fetched(oid) + pg_stat_get_xact_tuples_returned(oid)), 0)::bigint
FROM pg_class WHERE relnamespace = 'onceward'::regnamespace AND relkind IN ('r', 'i')`

// Cost runs sql after the statement setup, rolls back, and returns how many
// pages and rows of the schema onceward it touched. Unlike time, that does not
// depend on what else the machine is doing.
func (d *DB) Cost(setup, sql string, args ...any) int {
	d.t.Helper()
	tx := d.Tx(setup)
	defer tx.Rollback(d.t.Context())
	var before, after int
	require.NoError(d.t, tx.QueryRow(d.t.Context(), selectCost).Scan(&before))
	_, err := tx.Exec(d.t.Context(), sql, args...)
	require.NoError(d.t, err)
	require.NoError(d.t, tx.QueryRow(d.t.Context(), selectCost).Scan(&after))
	return after - before
}

// OldSnapshot holds a snapshot and a transaction id until the test ends, as a dump or a forgotten session does.
func (d *DB) OldSnapshot() {
	d.Tx("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "SELECT pg_current_xact_id()")
}

// StaleStatistics runs check on full tables whose plans were made in each way that misleads the planner.
// check is also run on the empty tables, which leaves its plans in the session.
func StaleStatistics(t *testing.T, fill, check func(*DB)) {
	server := OwnPostgres(t, "autovacuum=off")
	for name, mislead := range map[string]func(*DB){
		"planned when new": check,
		"analysed when empty": func(d *DB) {
			d.Do("ANALYZE")
			check(d)
		},
		"vacuumed when empty": func(d *DB) {
			fill(d)
			for _, table := range d.Strings("SELECT tablename::text FROM pg_tables WHERE schemaname = 'onceward'") {
				d.Do(pgrun.Housekeeping + "; DELETE FROM onceward." + table)
			}
			d.Do("VACUUM (ANALYZE, TRUNCATE false)")
		},
		"analysed when full": nil,
	} {
		t.Run(name, func(t *testing.T) {
			d := server.Database(t)
			if mislead != nil {
				mislead(d)
			}
			if fill(d); mislead == nil {
				d.Do("ANALYZE")
			}
			check(d)
		})
	}
}
