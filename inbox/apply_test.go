package inbox

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/pgerr"
	"github.com/onceward/onceward/internal/testenv"
)

// items makes a batch from pairs of id and payload.
func items(pairs ...string) (batch []*item) {
	for i := 0; i < len(pairs); i += 2 {
		d := broker.Delivery{Message: broker.Message{ID: pairs[i], Topic: "t", Payload: []byte(pairs[i+1])}}
		batch = append(batch, new(identifier{group: "g"}.newItem("p", &d)))
	}
	return batch
}

func applierOf(t *testing.T, d *testenv.DB, handler Handler) *applier {
	a := newApplier(Consumer{Pool: d.Pool, Group: "g", Handler: handler, Logger: testenv.Logger(t)}.withDefaults())
	a.epoch = d.Strings("SELECT onceward.epoch('g')")[0]
	return &a
}

func TestNoHandlerCanCommitABatch(t *testing.T) {
	t.Parallel()
	d := effectsDatabase(t)
	d.Do("CREATE TABLE deferred (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
	ignoring := func(statements ...string) Handler {
		return func(ctx context.Context, tx pgx.Tx, m Message) error {
			for _, sql := range statements {
				_, _ = tx.Exec(ctx, sql)
			}
			_ = record(ctx, tx, m)
			return nil
		}
	}
	for name, c := range map[string]struct {
		misdeed Handler
		cause   string
	}{
		"COMMIT":             {ignoring("COMMIT"), "must not commit"},
		"COMMIT AND CHAIN":   {ignoring("COMMIT AND CHAIN"), "must not commit"},
		"ROLLBACK":           {ignoring("ROLLBACK"), "must not commit"},
		"ROLLBACK, BEGIN":    {ignoring("ROLLBACK; BEGIN"), "must not commit"},
		"PREPARE":            {ignoring("PREPARE TRANSACTION 'x'"), "must not commit"},
		"swallowed error":    {ignoring("SELECT 1/0"), "ignored a SQL error"},
		"deferred violation": {ignoring("INSERT INTO deferred VALUES (1), (1)"), "duplicate key"},
		"tx.Commit":          {func(ctx context.Context, tx pgx.Tx, _ Message) error { _ = tx.Commit(ctx); return nil }, "must not commit"},
		"tx.Rollback":        {func(ctx context.Context, tx pgx.Tx, _ Message) error { _ = tx.Rollback(ctx); return nil }, "must not commit"},
		"error":              {func(context.Context, pgx.Tx, Message) error { return errors.New("no stock") }, "no stock"},
		"panic":              {func(context.Context, pgx.Tx, Message) error { panic("oh no") }, "panic: oh no"},
		"bare connection": {func(ctx context.Context, tx pgx.Tx, _ Message) error {
			_, err := tx.Conn().Exec(ctx, "END")
			return err
		}, "must not commit"},
		"ROLLBACK in a savepoint": {func(ctx context.Context, tx pgx.Tx, m Message) error {
			_ = pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return ignoring("ROLLBACK")(ctx, tx, m) })
			return nil
		}, "must not commit"},
		"open rows": {func(ctx context.Context, tx pgx.Tx, _ Message) error {
			_, err := tx.Query(ctx, "SELECT 1")
			return err
		}, "close its rows"},
	} {
		a := applierOf(t, d, func(ctx context.Context, tx pgx.Tx, m Message) error {
			if m.ID == "2" {
				return c.misdeed(ctx, tx, m)
			}
			return record(ctx, tx, m)
		})
		_, err := a.apply(t.Context(), items("1", "", "2", "", "3", ""), terms{patience: time.Minute})
		require.ErrorContains(t, err, c.cause, name)
		require.ErrorAs(t, err, new(*failure), name)
		require.Zero(t, d.Count("onceward.inbox"), name)
		require.Zero(t, d.Count("effect"), name)
		require.Zero(t, d.Count("pg_prepared_xacts WHERE database = current_database()"), name)
	}
}

func TestAHandlerMayUseSavepoints(t *testing.T) {
	t.Parallel()
	d := effectsDatabase(t)
	a := applierOf(t, d, func(ctx context.Context, tx pgx.Tx, m Message) error {
		require.Error(t, pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { _, err := tx.Exec(ctx, "SELECT 1/0"); return err }))
		return pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return record(ctx, tx, m) })
	})
	_, err := a.apply(t.Context(), items("1", "a", "2", "b"), terms{patience: time.Minute})
	require.NoError(t, err)
	require.Equal(t, []string{"a", "b"}, effects(d))
}

func TestASavepointCannotSwallowTheBatchsTimeout(t *testing.T) {
	t.Parallel()
	d := effectsDatabase(t)
	d.Tx("LOCK effect")
	a := applierOf(t, d, func(ctx context.Context, tx pgx.Tx, m Message) error {
		_ = pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return record(ctx, tx, m) })
		return nil
	})
	_, err := a.apply(t.Context(), items("1", "", "2", ""), terms{patience: minPatience})
	require.Error(t, err)
	require.Zero(t, d.Count("onceward.inbox"))
}

func TestAFrozenBatchLosesItsClaims(t *testing.T) {
	t.Parallel()
	d := effectsDatabase(t)
	successor := applierOf(t, d, record)
	frozen := applierOf(t, d, func(ctx context.Context, tx pgx.Tx, m Message) error {
		for {
			if _, err := successor.apply(t.Context(), items("1", "a"), terms{patience: time.Minute}); !pgerr.Contended(err) {
				assert.NoError(t, err)
				break
			}
		}
		return record(ctx, tx, m)
	})
	frozen.quickLimit = time.Hour // a frozen process could not give up on its handler, so only the server ends this
	_, err := frozen.apply(t.Context(), items("1", "a"), terms{patience: quickLimit})
	require.Error(t, err)
	require.Equal(t, []string{"a"}, effects(d))
}

func TestDuplicatesAreDroppedAndCounted(t *testing.T) {
	t.Parallel()
	d := effectsDatabase(t)
	d.Do("SELECT onceward.claim('g', 't', 'claimed')")
	a := applierOf(t, d, record)
	for _, batch := range [][]*item{items("1", "a", "2", "b", "1", "a"), items("2", "b", "3", "c", "2", "b", "claimed", "d")} {
		_, err := a.apply(t.Context(), batch, terms{patience: time.Minute})
		require.NoError(t, err)
	}
	require.Equal(t, []string{"a", "b", "c"}, effects(d))
	require.Equal(t, []string{"2", "3", "1", "2"}, d.Strings("SELECT deliveries::text FROM onceward.inbox ORDER BY message_id"))
}

func TestBatchesCommitDurably(t *testing.T) {
	t.Parallel()
	server := testenv.OwnPostgres(t, "synchronous_commit=off", "wal_writer_delay=10s", "bgwriter_lru_maxpages=0", "autovacuum=off")
	d := server.Database(t)
	d.Superuser().Do("CHECKPOINT")
	a := applierOf(t, d, func(context.Context, pgx.Tx, Message) error { return nil })
	_, err := a.apply(t.Context(), items("1", ""), terms{patience: time.Minute})
	require.NoError(t, err)

	server.Crash()
	server.Restart(t)
	d.Reset()
	require.Equal(t, 1, d.Count("onceward.inbox"))
}
