package outbox

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

// drain steps a reader by hand, sampling the horizon each time, and returns the payloads that it reads.
func drain(t *testing.T, r *reader) (texts []string) {
	t.Helper()
	for range 4 {
		r.sampledAt, r.releasedAt = time.Time{}, time.Time{}
		rows, err := r.next(t.Context())
		require.NoError(t, err)
		for _, p := range rows {
			texts = append(texts, string(p.message.Payload))
		}
	}
	return texts
}

const stampNow = "SET CONSTRAINTS ALL IMMEDIATE"

func TestReaderWaitsForAStampThatIsStillCommitting(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	r := newReader(store{d.Pool})

	slow, failing := d.Tx(insert("a", "1"), stampNow), d.Tx(insert("b", "2"), stampNow)
	d.Do(insert("c", "3"))
	require.Equal(t, []string{"3"}, drain(t, r))
	require.EqualValues(t, 1, r.cursor.floor())

	require.NoError(t, slow.Commit(t.Context()))
	require.NoError(t, failing.Rollback(t.Context()))
	require.Equal(t, []string{"1"}, drain(t, r))
	require.False(t, r.cursor.hasGaps())
}

func TestReaderWaitsForAPreparedTransaction(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	r := newReader(store{d.Pool})

	tx := d.Tx(insert("a", "1"), stampNow)
	d.Do(insert("b", "2"))
	require.Equal(t, []string{"2"}, drain(t, r))
	_, err := tx.Exec(t.Context(), "PREPARE TRANSACTION '"+d.Name+"'")
	require.NoError(t, err)
	require.Empty(t, drain(t, r))

	d.Do("COMMIT PREPARED '" + d.Name + "'")
	require.Equal(t, []string{"1"}, drain(t, r))
}

func TestAnOpenWriterDoesNotHoldTheFloor(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	r := newReader(store{d.Pool})
	d.Tx(insert("open", "0"))
	require.NoError(t, d.Tx(insert("a", "1"), stampNow).Rollback(t.Context()))
	d.Do(insert("b", "2"))

	require.Equal(t, []string{"2"}, drain(t, r))
	require.EqualValues(t, 3, r.cursor.floor())
}

func TestReaderStartsOverWhenStampsAreDrawnAgain(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	r := newReader(store{d.Pool})
	d.Do(insert("k", "0"))
	rows, err := r.next(t.Context())
	require.NoError(t, err)
	require.Len(t, rows, 1)

	// As after a failover to a replica that had not seen the first message.
	d.Do("DELETE FROM onceward.pending; ALTER SEQUENCE onceward.stamp RESTART")
	d.Do(insert("k", "1") + ";" + insert("k", "2"))
	require.NoError(t, r.store.markPublished(t.Context(), rows))
	require.Equal(t, []string{"1", "2"}, drain(t, r))
}

func TestBatchesAreBoundedInBytes(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(`INSERT INTO onceward.outbox (topic, payload) SELECT 't', to_json(repeat('x', 900000)) FROM generate_series(1, 12)`)
	r := newReader(store{d.Pool})
	for _, want := range []int{5, 5, 2, 0} {
		rows, err := r.next(t.Context())
		require.NoError(t, err)
		require.Len(t, rows, want)
	}
}

func TestScheduledMessagesWaitUntilDue(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	r := newReader(store{d.Pool})
	later := time.Now().Add(time.Hour)
	enqueue(t, d,
		Message{Topic: "t", Key: "k", Payload: json.RawMessage("4"), DeliverAt: later.Add(24 * time.Hour)},
		Message{Topic: "t", Key: "k", Payload: json.RawMessage("2"), DeliverAt: later},
		Message{Topic: "t", Key: "k", Payload: json.RawMessage("3"), DeliverAt: later},
		Message{Topic: "t", Key: "k", Payload: json.RawMessage("1")},
	)
	require.Equal(t, []string{"1"}, drain(t, r))

	d.Do("UPDATE onceward.scheduled SET deliver_at = deliver_at - interval '2 hours'")
	require.Equal(t, []string{"2", "3"}, drain(t, r))
	require.Equal(t, 1, d.Count("onceward.scheduled"))
}

func TestPlansIgnoreStaleStatistics(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(insert("k", "1") + "; ANALYZE onceward.outbox, onceward.pending, onceward.scheduled")
	tx := d.Tx(beginRelayTx[1])
	for query, args := range map[string]string{
		selectBatch: "'{1}', '{9}', 10, 10", deletePublished: "'{}', '{}'", selectMissed: "1", releaseDue: "1",
	} {
		name := testenv.Name("query")
		_, err := tx.Exec(t.Context(), "PREPARE "+name+" AS "+query, pgx.QueryExecModeExec)
		require.NoError(t, err)
		rows, _ := tx.Query(t.Context(), "EXPLAIN EXECUTE "+name+"("+args+")")
		lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
		require.NoError(t, err)
		plan := strings.Join(lines, "\n")
		require.NotContains(t, plan, "Seq Scan")
		require.Equal(t, strings.Count(plan, " Scan using "), strings.Count(plan, "Index Cond"), plan)
	}
}
