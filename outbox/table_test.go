package outbox

import (
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

func TestTableRefusesBadRows(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	for row, cause := range map[string]string{
		`(key) VALUES ('k')`:                                          "topic is required",
		`(topic) VALUES ('')`:                                         `topic "" is not valid`,
		`(topic) VALUES ('my orders')`:                                `topic "my orders" is not valid`,
		`(topic) VALUES (E'orders\n')`:                                `topic "orders\n" is not valid`,
		`(topic) VALUES ('ordérs')`:                                   "is not valid",
		`(topic) VALUES ('..')`:                                       "is not valid",
		`(topic) VALUES (repeat('t', 250))`:                           "1 to 249",
		`(topic, key, key_bytes) VALUES ('t', 'k', 'k')`:              "key or key_bytes, not both",
		`(topic, payload, payload_bytes) VALUES ('t', '1', '1')`:      "payload or payload_bytes, not both",
		`(topic, payload) VALUES ('t', '{oops')`:                      "invalid input syntax for type json",
		`(topic, payload) VALUES ('t', to_json(repeat('é', 500000)))`: "take 1000002 bytes, over the limit of 1000000",
		`(topic, key) VALUES ('t', repeat('k', 1000001))`:             "over the limit of 1000000",
		`(topic, idempotency_key) VALUES ('t', '')`:                   "idempotency_key is empty",
		`(topic, idempotency_key) VALUES ('t', repeat('i', 1025))`:    "over the limit of 1024",
		`(topic, deliver_at) VALUES ('t', 'infinity')`:                "never be sent",
		`(topic, headers) VALUES ('t', '["id"]')`:                     "not a JSON array",
		`(topic, headers) VALUES ('t', '{"a": {"b": 1}}')`:            "must be flat",
		`(topic, headers) VALUES ('t', '{"a": []}')`:                  "must be flat",
		`(topic, headers) VALUES ('t', '{"deliver_at": "x"}')`:        "reserved",
		`(topic, headers) VALUES ('t', '{"id": "x"}')`:                "reserved",
		`(topic, headers) VALUES ('t', '{"created_at": "x"}')`:        "reserved",
	} {
		_, err := d.Exec(t.Context(), "INSERT INTO onceward.outbox "+row)
		require.ErrorContains(t, err, cause, row)
	}
	require.Zero(t, d.Count("onceward.outbox"))

	d.Do(`INSERT INTO onceward.outbox (topic, payload_bytes) VALUES (repeat('t', 249), repeat('x', 1000000)::bytea)`)
	require.Equal(t, 1, d.Count("onceward.pending WHERE size = 1000000"))
}

func TestTableSetsIDAndTime(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	var id uuid.UUID
	var createdAt, now time.Time
	err := d.QueryRow(t.Context(), `INSERT INTO onceward.outbox (topic, created_at) VALUES ('t', '2001-01-01') RETURNING id, created_at, now()`).
		Scan(&id, &createdAt, &now)
	require.NoError(t, err)
	require.Equal(t, uuid.Version(7), id.Version())
	require.Equal(t, uuid.RFC4122, id.Variant())
	require.WithinDuration(t, now, createdAt, time.Minute)
	require.WithinDuration(t, now, time.Unix(id.Time().UnixTime()), time.Minute)
}

func TestProducerNeedsOnlyInsert(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	producer := d.NewRole()
	d.Do("GRANT USAGE ON SCHEMA onceward TO " + producer.Role + "; GRANT INSERT ON onceward.outbox TO " + producer.Role)

	for range 2 {
		producer.Do(`INSERT INTO onceward.outbox (topic, idempotency_key) VALUES ('t', 'click') ON CONFLICT DO NOTHING`)
	}
	d.Do(`INSERT INTO onceward.outbox (topic, idempotency_key) VALUES ('t', 'click') ON CONFLICT (topic, idempotency_key) DO NOTHING`)
	require.Equal(t, 1, d.Count("onceward.pending"))

	enqueue(t, producer, Message{Topic: "t"})
	d.Do("GRANT SELECT (id) ON onceward.outbox TO " + producer.Role)
	enqueue(t, producer, Message{Topic: "t", IdempotencyKey: "other"})
	require.Equal(t, 3, d.Count("onceward.pending"))
}

func TestUnpublishedRowsCannotChange(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	changes := []string{"UPDATE onceward.outbox SET key = 'other'", "DELETE FROM onceward.outbox"}
	for _, change := range changes {
		tx := d.Tx(insert("k", "1"))
		_, err := tx.Exec(t.Context(), change)
		require.ErrorContains(t, err, "not yet published", "in the inserting transaction")
	}

	for _, unpublished := range []string{"pending", "scheduled"} {
		d.Do(`INSERT INTO onceward.outbox (topic, deliver_at) SELECT 't', CASE WHEN $1 = 'scheduled' THEN now() + '1 year' END`, unpublished)
		for _, change := range append(changes, "TRUNCATE onceward.outbox") {
			_, err := d.Exec(t.Context(), change)
			require.ErrorContains(t, err, "not yet published", unpublished)
		}
		d.Do("DELETE FROM onceward." + unpublished)
		d.Do("DELETE FROM onceward.outbox")
	}
	require.Zero(t, d.Count("onceward.outbox"))
}

func TestReplicaRoleStillStamps(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	require.NoError(t, d.Superuser().Tx("SET LOCAL session_replication_role = replica", insert("k", "1")).Commit(t.Context()))
	require.Equal(t, 1, d.Count("onceward.pending"))
}

func TestNoMessageGoesInWhileTheTriggersAreOff(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do("ALTER TABLE onceward.outbox DISABLE TRIGGER USER")
	_, err := d.Exec(t.Context(), insert("k", "1"))
	require.ErrorContains(t, err, "outbox_triggers_are_enabled")
}

func TestEnablingAllTriggersStampsOnce(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do("ALTER TABLE onceward.outbox ENABLE TRIGGER USER") // as after a bulk load
	d.Do(insert("k", "1"))
	require.Equal(t, 1, d.Count("onceward.pending"))
}

// The stamp runs as the schema's owner, with the producer's search_path.
func TestTheStampRunsNoCodeOfTheProducers(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(`CREATE SCHEMA shadow;
		CREATE FUNCTION shadow.trip() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE ''a shadow ran''; END';
		CREATE FUNCTION shadow.later(timestamptz, timestamptz) RETURNS boolean RETURN shadow.trip();
		CREATE FUNCTION shadow.more(integer, integer) RETURNS boolean RETURN shadow.trip();
		CREATE OPERATOR shadow.> (FUNCTION = shadow.later, LEFTARG = timestamptz, RIGHTARG = timestamptz);
		CREATE OPERATOR shadow.> (FUNCTION = shadow.more, LEFTARG = integer, RIGHTARG = integer);
		CREATE FUNCTION shadow.strpos(text, text) RETURNS integer RETURN shadow.trip()::integer;
		CREATE FUNCTION shadow.current_setting(text, boolean) RETURNS text RETURN shadow.trip()::text;
		CREATE FUNCTION shadow.clock_timestamp() RETURNS timestamptz RETURN CASE WHEN shadow.trip() THEN now() END;
		CREATE DOMAIN shadow.text AS text CHECK (shadow.trip())`)
	tx := d.Tx(`INSERT INTO onceward.outbox (topic, deliver_at) VALUES ('t', NULL), ('t', now()), ('t', now() + '1 year')`,
		"SET LOCAL search_path = shadow, pg_catalog")
	require.NoError(t, tx.Commit(t.Context()))
	require.Equal(t, 2, d.Count("onceward.pending"))
	require.Equal(t, 1, d.Count("onceward.scheduled"))
}

func TestTopicsWithDots(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(`INSERT INTO onceward.outbox (topic) VALUES ('...'), ('....'), ('.a'), ('..a'), ('a..'), ('-'), (repeat('t', 249))`)
	for _, topic := range []string{".", "..", "... ", ".. a"} {
		_, err := d.Exec(t.Context(), "INSERT INTO onceward.outbox (topic) VALUES ($1)", topic)
		require.ErrorContains(t, err, "is not valid")
	}
}
