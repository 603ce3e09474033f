package inbox

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/broker/kafka"
	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/position"
	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// fixture is a database with a table of effects, a topic, and a group.
type fixture struct {
	*testenv.DB
	t     *testing.T
	topic *testenv.Topic
	group string
}

func newFixture(t *testing.T, partitions int32) *fixture {
	return fixtureOn(t, testenv.Database(t), partitions)
}

func fixtureOn(t *testing.T, d *testenv.DB, partitions int32) *fixture {
	return &fixture{DB: withEffects(d), t: t, topic: testenv.NewTopic(t, partitions), group: testenv.Name("group")}
}

func effectsDatabase(t *testing.T) *testenv.DB { return withEffects(testenv.Database(t)) }

func withEffects(d *testenv.DB) *testenv.DB {
	d.Do("CREATE TABLE effect (seq bigserial, id text, key text, payload text, tx xid8 DEFAULT pg_current_xact_id())")
	return d
}

// record is a handler that is not idempotent.
func record(ctx context.Context, tx pgx.Tx, m Message) error {
	_, err := tx.Exec(ctx, "INSERT INTO effect (id, key, payload) VALUES ($1, $2, $3)", m.ID, string(m.Key), string(m.Payload))
	return err
}

func effects(d *testenv.DB) []string { return d.Strings("SELECT payload FROM effect ORDER BY seq") }

// consumer fills in what c leaves out.
func (f *fixture) consumer(c Consumer) *Consumer {
	c.RetryDelay, c.Logger = cmp.Or(c.RetryDelay, 10*time.Millisecond), cmp.Or(c.Logger, testenv.Logger(f.t))
	subscriber, err := kafka.Open(f.topic.Kafka.URL, c.Logger)
	require.NoError(f.t, err)
	c.Subscriber, c.Group, c.Topics = subscriber, f.group, append(c.Topics, f.topic.Name)
	if c.Pool == nil {
		c.Pool = f.Pool
	}
	if c.Handler == nil && c.BatchHandler == nil && c.ExternalHandler == nil {
		c.Handler = record
	}
	return &c
}

// start runs a consumer, and returns when it is ready.
func (f *fixture) start(c Consumer) (stop func()) {
	ready := make(chan struct{})
	c.OnReady = func() { close(ready) }
	stop = testenv.Go(f.t, f.consumer(c).Run)
	testenv.Eventually(f.t, "the consumer is ready", func() bool { return isClosed(ready) })
	return stop
}

// runTo runs a consumer until n offsets are acknowledged.
func (f *fixture) runTo(n int, c Consumer) {
	stop := f.start(c)
	f.topic.AwaitAcknowledged(f.group, n)
	stop()
}

func isClosed(c <-chan struct{}) bool { return (&assignment{revoked: c}).isRevoked() }

// numbered returns records whose id and payload count from first to last, over some keys.
func numbered(first, last, keys int) (records []*kgo.Record) {
	for n := first; n <= last; n++ {
		records = append(records, testenv.Record(strconv.Itoa(n), "key-"+strconv.Itoa(n%keys), strconv.Itoa(n)))
	}
	return records
}

// requireOnceInOrder checks the effects of the numbered records from 1 to n.
func requireOnceInOrder(t *testing.T, d *testenv.DB, n int) {
	t.Helper()
	require.Equal(t, n, d.Count("effect"))
	require.Equal(t, n, d.Count("(SELECT DISTINCT id FROM effect) ids"))
	require.Zero(t, d.Count("(SELECT id::int < lag(id::int) OVER (PARTITION BY key ORDER BY seq) AS late FROM effect) e WHERE late"))
}

func (f *fixture) lot() parking.Lot { return parking.Lot{Pool: f.Pool, Group: f.group} }

func (f *fixture) parked() (msgs []parking.Message) {
	require.NoError(f.t, f.lot().List(f.t.Context(), parking.Filter{}, 0, func(m parking.Message) error { msgs = append(msgs, m); return nil }))
	return msgs
}

// states lists each parked message as its id, state and attempts.
func (f *fixture) states() (lines []string) {
	for _, m := range f.parked() {
		lines = append(lines, fmt.Sprintf("%s %s %d", m.ID, m.State, m.Attempts))
	}
	return lines
}

// retry is the command: it vouches for messages that it names, and takes all if it names none.
func (f *fixture) retry(ids ...string) {
	_, _, err := f.lot().Retry(f.t.Context(), parking.Filter{IDs: ids}, len(ids) > 0)
	require.NoError(f.t, err)
}

// rewind is the command seek, to the earliest message.
func (f *fixture) rewind() {
	group := position.Group{Pool: f.Pool, Subscriber: f.consumer(Consumer{}).Subscriber, Name: f.group}
	moves, err := group.Plan(f.t.Context(), nil, position.Target{})
	require.NoError(f.t, err)
	require.NoError(f.t, group.Seek(f.t.Context(), moves[0]))
}

const deadHolds = "onceward.hold WHERE retry_at IS NULL"

// uncharged is record for tests in which no message may be blamed.
func uncharged(t *testing.T) Handler {
	return func(ctx context.Context, tx pgx.Tx, m Message) error {
		if m.Attempt > 1 {
			t.Errorf("message %s was charged", m.ID)
		}
		return record(ctx, tx, m)
	}
}
