package inbox

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/broker/kafka"
	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// fixture is a database with a table of effects, a topic, and a group.
type fixture struct {
	*testenv.DB
	t     *testing.T
	topic *testenv.Topic
	group string
}

func newFixture(t *testing.T, partitions int32) *fixture {
	return &fixture{DB: effectsDatabase(t), t: t, topic: testenv.NewTopic(t, partitions), group: testenv.Name("group")}
}

func effectsDatabase(t *testing.T) *testenv.DB {
	d := testenv.Database(t)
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
	subscriber, err := kafka.Open(f.topic.Kafka.URL, testenv.Logger(f.t))
	require.NoError(f.t, err)
	c.Subscriber, c.Group, c.Topics = subscriber, f.group, append(c.Topics, f.topic.Name)
	c.RetryDelay, c.Logger = 10*time.Millisecond, testenv.Logger(f.t)
	if c.Pool == nil {
		c.Pool = f.Pool
	}
	if c.Handler == nil && c.BatchHandler == nil {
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

func isClosed(c <-chan struct{}) bool { return (&run{revoked: c}).isRevoked() }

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
