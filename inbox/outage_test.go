package inbox

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/health"
	"github.com/onceward/onceward/internal/testenv"
)

// outlast has a consumer meet an outage, in which one charge would be fatal. begin returns what ends it.
func outlast(t *testing.T, f *fixture, c Consumer, begin func() (end func())) {
	var monitor health.Monitor
	c.Handler, c.MaxAttempts, c.Health = uncharged(t), 1, &monitor
	f.start(c)
	f.topic.Produce(numbered(1, 100, 10)...)
	f.AwaitCount(100, "effect")

	end := begin()
	f.topic.Produce(numbered(101, 200, 10)...)
	testenv.Eventually(t, "the workers report the outage", func() bool {
		err := monitor.Ready()
		return err != nil && strings.Contains(err.Error(), "handling messages is failing")
	})
	require.NoError(t, monitor.Live())
	end()

	f.topic.AwaitAcknowledged(f.group, 200)
	f.Reset()
	requireOnceInOrder(t, f.DB, 200)
	testenv.Eventually(t, "the consumer is ready", func() bool { return monitor.Ready() == nil })
}

// fillPool opens as many connections as it can, and leaves them idle.
func fillPool(f *fixture) {
	for range 30 {
		if conn, err := f.Acquire(f.t.Context()); err == nil {
			defer conn.Release()
		}
	}
}

func TestADatabaseOutageChargesNoMessage(t *testing.T) {
	t.Parallel()
	alter := func(f *fixture, fault, cure string) func() func() {
		return func() func() {
			admin := f.Superuser()
			admin.Do("ALTER ROLE " + f.Role + " " + fault)
			f.Disconnect()
			fillPool(f)
			return func() { admin.Do("ALTER ROLE " + f.Role + " " + cure) }
		}
	}
	for name, test := range map[string]func(*testing.T){
		"down": func(t *testing.T) {
			server := testenv.OwnPostgres(t)
			outlast(t, fixtureOn(t, server.Database(t), 1), Consumer{}, func() func() {
				server.Crash()
				return func() { server.Restart(t) }
			})
		},
		// The cure reaches only new connections, as when a name has moved on from a demoted primary.
		"read-only": func(t *testing.T) {
			f := newFixture(t, 1)
			outlast(t, f, Consumer{}, func() func() {
				cure := alter(f, "SET default_transaction_read_only = on", "RESET ALL")()
				return func() {
					require.Less(t, f.Stat().TotalConns(), int32(15), "the idle connections are dropped together")
					cure()
				}
			})
		},
		"out of connections": func(t *testing.T) {
			f := newFixture(t, 1)
			outlast(t, f, Consumer{}, alter(f, "CONNECTION LIMIT 0", "CONNECTION LIMIT -1"))
		},
		"out of disk": func(t *testing.T) {
			f := newFixture(t, 1)
			f.Do("CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'")
			outlast(t, f, Consumer{}, func() func() {
				f.Do("CREATE TRIGGER no_space BEFORE INSERT ON effect EXECUTE FUNCTION no_space()")
				return func() { f.Do("DROP TRIGGER no_space ON effect") }
			})
		},
		"half open": func(t *testing.T) {
			f := newFixture(t, 1)
			through, proxy := f.Proxied()
			outlast(t, f, Consumer{Pool: through.Pool}, func() func() {
				proxy.Swallow()
				return proxy.Heal
			})
		},
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
	}
}

func TestABatchGivesUpOnASilentConnection(t *testing.T) {
	t.Parallel()
	through, proxy := effectsDatabase(t).Proxied()
	a := applierOf(t, through, record)
	proxy.Swallow()
	_, err := a.apply(t.Context(), ofOneKey("1"), terms{patience: time.Minute})
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestAConnectionThatGoesSilentInAHandlerChargesNoMessage(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	through, proxy := f.Proxied()
	f.topic.Produce(numbered(1, 2, 1)...)
	var calls atomic.Int32
	f.start(Consumer{Pool: through.Pool, HandlerTimeout: time.Second, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		if calls.Add(1) == 1 {
			proxy.Strand()
		}
		return uncharged(t)(ctx, tx, m)
	}})
	f.AwaitCount(2, "effect")
}

func TestEndlessConflictsChargeNothingAndLetOtherKeysPass(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 10, 5)...)
	var calm atomic.Bool
	f.start(Consumer{Workers: 1, MaxAttempts: 1, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		if m.ID == "1" && !calm.Load() {
			_, err := tx.Exec(ctx, "DO 'BEGIN RAISE serialization_failure; END'")
			return err
		}
		return uncharged(t)(ctx, tx, m)
	}})
	f.topic.AwaitAcknowledged(f.group, 10)
	require.Equal(t, []string{"1 retrying 0", "6 blocked 0"}, f.states())
	calm.Store(true)
	f.AwaitCount(10, "effect")
	requireOnceInOrder(t, f.DB, 10)
}

// pgx closes a connection whose commit fails inside the transaction.
func TestABrokenDeferredConstraintIsNoOutage(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.Do("ALTER TABLE effect ADD UNIQUE (key) INITIALLY DEFERRED; INSERT INTO effect (key) VALUES ('key-0')")
	f.topic.Produce(numbered(1, 1, 1)...)
	log := testenv.NewLog(t)
	f.runTo(1, Consumer{MaxAttempts: 1, Logger: log.Logger})
	require.Equal(t, []string{"1 dead 1"}, f.states())
	require.Zero(t, log.Count("unavailable"))
}

func TestAMessageThatAlwaysKillsItsConnectionIsBlamed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 10, 10)...)
	f.start(Consumer{Workers: 1, MaxAttempts: 1, Handler: func(ctx context.Context, tx pgx.Tx, m Message) error {
		if m.ID == "1" {
			_, _ = tx.Exec(ctx, "SELECT pg_terminate_backend(pg_backend_pid())")
		}
		return record(ctx, tx, m)
	}})
	f.topic.AwaitAcknowledged(f.group, 10)
	require.Equal(t, []string{"1 dead 1"}, f.states())
	require.Contains(t, f.parked()[0].Error, "the connection was lost 8 times")
}
