package testenv

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/faultnet"
)

// Proxied returns the database as it is seen through a proxy that can break its connections.
func (d *DB) Proxied() (*DB, *faultnet.Proxy) {
	proxy, err := faultnet.New(d.Host())
	require.NoError(d.t, err)
	through := *d
	through.URL = strings.Replace(d.URL, d.Host(), proxy.Addr(), 1)
	through.Pool, err = pgxpool.New(context.Background(), through.URL+"&pool_max_conns=40")
	require.NoError(d.t, err)
	d.t.Cleanup(through.Close)
	d.t.Cleanup(proxy.Close)
	return &through, proxy
}

// Disconnect ends the sessions of the database's role, those of its own pool too.
func (d *DB) Disconnect() {
	d.server.admin(d.t, "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = '"+d.Role+"'")
	d.Reset()
}

// SkewedDatabase is [Database] with a clock that is an interval ahead of this host's.
func SkewedDatabase(t testing.TB, interval string) *DB {
	d := SharedPostgres(t).EmptyDatabase(t)
	for name, volatility := range map[string]string{"now": "STABLE", "clock_timestamp": "VOLATILE"} {
		d.Superuser().Do(strings.NewReplacer("CLOCK", name, "VOLATILITY", volatility, "SHIFT", interval).Replace(`
			ALTER FUNCTION pg_catalog.CLOCK() RENAME TO true_CLOCK;
			CREATE FUNCTION pg_catalog.CLOCK() RETURNS timestamptz LANGUAGE sql VOLATILITY RETURN true_CLOCK() + interval 'SHIFT'`))
	}
	require.NoError(t, db.Migrate(t.Context(), d.Pool))
	return d
}

// Dump returns a backup of the database, made with pg_dump.
func (d *DB) Dump() []byte {
	return d.runTool("pg_dump", nil, "--no-owner", "--no-privileges", "--clean", "--if-exists", "--dbname", d.URL)
}

// Restore replaces what the database holds with a backup, in one transaction.
func (d *DB) Restore(dump []byte) {
	d.runTool("psql", dump, "--no-psqlrc", "--quiet", "--single-transaction", "--set", "ON_ERROR_STOP=1", "--file", "-", "--dbname", d.URL)
}

func (d *DB) runTool(name string, stdin []byte, args ...string) []byte {
	d.t.Helper()
	path, err := exec.LookPath(filepath.Join(os.Getenv("ONCEWARD_TEST_POSTGRES_BIN"), name))
	if err != nil {
		Missing(d.t, name)
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(d.t.Context(), path, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &stderr
	output, err := cmd.Output()
	if strings.Contains(stderr.String(), "server version mismatch") {
		Missing(d.t, name+" as new as the server")
	}
	require.NoError(d.t, err, stderr.String())
	return output
}
