package testenv

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"github.com/testcontainers/testcontainers-go"

	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/localpg"
	"github.com/onceward/onceward/internal/process"
)

// Postgres is a PostgreSQL server.
type Postgres struct {
	server
	url string // of the superuser
}

var sharedPostgres = sync.OnceValues(func() (*Postgres, error) {
	p, err := startPostgres("max_connections=400", "max_prepared_transactions=50")
	if err == nil {
		share(p)
	}
	return p, err
})

// SharedPostgres returns the server that a package's tests have in common.
func SharedPostgres(t testing.TB) *Postgres {
	p, err := sharedPostgres()
	require.NoError(t, err)
	return p
}

// OwnPostgres starts a server for one test, with settings of the form name=value.
func OwnPostgres(t testing.TB, settings ...string) *Postgres {
	p, err := startPostgres(settings...)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func startPostgres(settings ...string) (*Postgres, error) {
	ctx := context.Background()
	if docker, err := useDocker(ctx, postgresImage()); err != nil {
		return nil, err
	} else if !docker {
		local, err := localpg.New(ctx, settings...)
		if err != nil {
			return nil, err
		}
		announce(local.Origin + ", as a local process")
		return &Postgres{server: local, url: local.URL}, nil
	}

	port, err := process.FreePort()
	if err != nil {
		return nil, err
	}
	password, command := rand.Text(), []string{"postgres"}
	for _, setting := range settings {
		command = append(command, "-c", setting)
	}
	s, err := runContainer(ctx, postgresImage(), map[int]int{5432: port},
		testcontainers.WithEnv(map[string]string{"POSTGRES_PASSWORD": password}), testcontainers.WithCmd(command...))
	if err != nil {
		return nil, err
	}
	announce("PostgreSQL from the image " + postgresImage() + ", through testcontainers")
	return &Postgres{server: s, url: fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/postgres?sslmode=disable", password, port)}, nil
}

// admin runs statements as the superuser, once the server takes connections.
func (p *Postgres) admin(t testing.TB, statements ...string) {
	t.Helper()
	var conn *pgx.Conn
	Eventually(t, "PostgreSQL takes connections", func() bool {
		conn, _ = pgx.Connect(t.Context(), p.url)
		return conn != nil
	})
	defer conn.Close(t.Context())
	for _, sql := range statements {
		_, err := conn.Exec(t.Context(), sql)
		require.NoError(t, err)
	}
}

// Restart brings the server back after Crash.
func (p *Postgres) Restart(t testing.TB) {
	require.NoError(t, p.Start(t.Context()))
	p.admin(t)
}

// DB is a database that belongs to one test, as one role sees it.
type DB struct {
	*pgxpool.Pool
	URL                  string
	Name, Role, Password string

	t      testing.TB
	server *Postgres
}

// Database returns a migrated database on the shared server.
func Database(t testing.TB) *DB { return SharedPostgres(t).Database(t) }

// Database returns a new database with the schema onceward.
func (p *Postgres) Database(t testing.TB) *DB {
	d := p.EmptyDatabase(t)
	require.NoError(t, db.Migrate(t.Context(), d.Pool))
	return d
}

// EmptyDatabase returns a new database, made with any options of CREATE DATABASE.
// Its owner is not a superuser, so every test also shows that Onceward needs none.
func (p *Postgres) EmptyDatabase(t testing.TB, options ...string) *DB {
	owner := (&DB{Name: Name("db"), t: t, server: p}).NewRole()
	p.admin(t, fmt.Sprintf("CREATE DATABASE %s OWNER %s %s", owner.Name, owner.Role, strings.Join(options, " ")))
	return owner
}

// NewRole returns the database as a new role with no privileges sees it.
func (d *DB) NewRole() *DB {
	role, password := Name("role"), rand.Text()
	d.server.admin(d.t, fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", role, password))
	return d.as(url.UserPassword(role, password))
}

// Superuser returns the database as the superuser sees it.
func (d *DB) Superuser() *DB { return d.as(d.address().User) }

func (d *DB) address() *url.URL {
	address, err := url.Parse(d.server.url)
	require.NoError(d.t, err)
	return address
}

// Host is the server's host:port.
func (d *DB) Host() string { return d.address().Host }

func (d *DB) as(user *url.Userinfo) *DB {
	address := d.address()
	address.User, address.Path = user, d.Name
	pool, err := pgxpool.New(context.Background(), address.String()+"&pool_max_conns=40")
	require.NoError(d.t, err)
	d.t.Cleanup(pool.Close)
	password, _ := user.Password()
	return &DB{Pool: pool, URL: address.String(), Name: d.Name, Role: user.Username(), Password: password, t: d.t, server: d.server}
}

// Do runs SQL that must succeed.
func (d *DB) Do(sql string, args ...any) {
	d.t.Helper()
	_, err := d.Exec(d.t.Context(), sql, args...)
	require.NoError(d.t, err)
}

// Tx begins a transaction with some statements, and rolls it back if the test leaves it open.
func (d *DB) Tx(statements ...string) pgx.Tx {
	d.t.Helper()
	tx, err := d.Begin(d.t.Context())
	require.NoError(d.t, err)
	d.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	for _, sql := range statements {
		_, err := tx.Exec(d.t.Context(), sql)
		require.NoError(d.t, err)
	}
	return tx
}

// Count returns the number of rows in what follows FROM.
func (d *DB) Count(from string, args ...any) int {
	d.t.Helper()
	var n int
	require.NoError(d.t, d.QueryRow(d.t.Context(), "SELECT count(*) FROM "+from, args...).Scan(&n))
	return n
}

// AwaitCount waits until Count is n.
func (d *DB) AwaitCount(n int, from string, args ...any) {
	d.t.Helper()
	Eventually(d.t, fmt.Sprintf("there are %d rows in %s", n, from), func() bool { return d.Count(from, args...) == n })
}

// LockWaiters is for Count: the database's sessions that wait for a lock.
const LockWaiters = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"

// Strings returns the one text column of a query.
func (d *DB) Strings(sql string, args ...any) []string {
	d.t.Helper()
	rows, _ := d.Query(d.t.Context(), sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(d.t, err)
	return values
}
