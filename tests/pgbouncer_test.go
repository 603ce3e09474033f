package tests

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/localpg"
	"github.com/onceward/onceward/internal/process"
	"github.com/onceward/onceward/internal/testenv"
	"github.com/onceward/onceward/internal/workload"
)

// pgbouncer returns a URL that reaches d through two pooled connections.
func pgbouncer(t *testing.T, d *testenv.DB) string {
	path, err := exec.LookPath("pgbouncer")
	if err != nil {
		testenv.Missing(t, "pgbouncer")
	}
	port, err := process.FreePort()
	require.NoError(t, err)
	host, serverPort, err := net.SplitHostPort(d.Host())
	require.NoError(t, err)

	// Not t.TempDir, which the user that PgBouncer runs as could not enter.
	config := filepath.Join(os.TempDir(), testenv.Name("pgbouncer")+".ini")
	t.Cleanup(func() { _ = os.Remove(config) })
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `
[databases]
%s = host=%s port=%s user=%s password=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
`, d.Name, host, serverPort, d.Role, d.Password, port), 0o644))
	launch(t, localpg.Command(path, config)).awaitLog("process up")
	return strings.Replace(d.URL, d.Host(), fmt.Sprintf("127.0.0.1:%d", port), 1)
}

func TestThroughPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	s := &system{DB: testenv.SharedPostgres(t).EmptyDatabase(t), t: t, topic: testenv.NewTopic(t, 3), group: testenv.Name("group")}
	pooled := pgbouncer(t, s.DB)
	var migrations []program
	for range 5 {
		migrations = append(migrations, launch(t, command("relay", "migrate", "--database", pooled)))
	}
	for _, p := range migrations {
		require.Zero(t, p.exitCode())
	}

	s.Do(workload.Schema)
	programs := []program{s.relay("--database", pooled), s.consumer("--database", pooled, "--function", workload.Function)}
	require.NoError(t, workload.Load{Topic: s.topic.Name, Orders: 1000, Writers: 4, Keys: 20}.Write(t.Context(), s.Pool))
	s.AwaitCount(1000, "shop.effect")

	figures, err := workload.Count(t.Context(), s.Pool)
	require.NoError(t, err)
	require.True(t, figures.Right(1000), "%+v", figures)
	for _, p := range programs {
		require.NotContains(t, p.Output(), `"ERROR"`)
	}
}

func TestEveryCommandThroughPgBouncer(t *testing.T) {
	t.Parallel()
	s := newSystem(t, smallTopic(t))
	pooled := pgbouncer(t, s.DB)
	s.tour(pooled, pooled)
}
