package outbox

import (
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
		r.sampledAt = time.Time{}
		b, err := r.next(t.Context())
		require.NoError(t, err)
		for _, p := range b.rows {
			texts = append(texts, string(p.message.Payload))
		}
	}
	return texts
}

const stampNow = "SET CONSTRAINTS ALL IMMEDIATE"

func TestReaderWaitsForAStampThatIsStillCommitting(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	r := newReader(store{d.Pool, batchRows})

	slow, failing := d.Tx(insert("a", "1"), stampNow), d.Tx(insert("b", "2"), stampNow)
	d.Do(insert("c", "3"))
	require.Equal(t, []string{"3"}, drain(t, r))
	require.EqualValues(t, 1, r.cursor.floor())

	require.NoError(t, slow.Commit(t.Context()))
	require.NoError(t, failing.Rollback(t.Context()))
	require.Equal(t, []string{"1"}, drain(t, r))
	require.False(t, r.cursor.hasGaps())
}

func TestOnlyAGapThatStaysCostsSamples(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	r := newReader(store{d.Pool, batchRows})
	require.Empty(t, drain(t, r))
	d.Do(insert("a", "1"))
	d.Tx(insert("b", "2"), stampNow)
	d.Do(insert("c", "3"))

	began := time.Now()
	_, err := r.next(t.Context())
	require.NoError(t, err)
	seen := time.Now()
	require.True(t, r.cursor.hasGaps())
	require.Equal(t, sampleSeldom, r.sampleInterval(began))

	d.Do(insert("d", "4"))
	require.Equal(t, []string{"4"}, drain(t, r))
	require.Equal(t, sampleOften, r.sampleInterval(seen.Add(sampleOften)), "messages beyond the gap do not put it off")
}

func TestReaderWaitsForAPreparedTransaction(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	r := newReader(store{d.Pool, batchRows})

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
	r := newReader(store{d.Pool, batchRows})
	d.Tx(insert("open", "0"))
	require.NoError(t, d.Tx(insert("a", "1"), stampNow).Rollback(t.Context()))
	d.Do(insert("b", "2"))

	require.Equal(t, []string{"2"}, drain(t, r))
	require.EqualValues(t, 3, r.cursor.floor())
}

func TestReaderStartsOverWhenStampsAreDrawnAgain(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	r := newReader(store{d.Pool, batchRows})
	d.Do(insert("k", "0"))
	b, err := r.next(t.Context())
	require.NoError(t, err)
	require.Len(t, b.rows, 1)

	// As after a failover to a replica that had not seen the first message.
	d.Do("DELETE FROM onceward.pending; ALTER SEQUENCE onceward.stamp RESTART")
	d.Do(insert("k", "1") + ";" + insert("k", "2"))
	require.NoError(t, r.store.markPublished(t.Context(), b.rows))
	require.Equal(t, []string{"1", "2"}, drain(t, r))
}

func TestBatchesAreBoundedInBytes(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(`INSERT INTO onceward.outbox (topic, payload) SELECT 't', to_json(repeat('x', 900000)) FROM generate_series(1, 12)`)
	r := newReader(store{d.Pool, batchRows})
	for _, want := range []int{5, 5, 2, 0} {
		b, err := r.next(t.Context())
		require.NoError(t, err)
		require.Len(t, b.rows, want)
	}
}

func TestAReadThatFindsNothingWritesNothing(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	require.Empty(t, drain(t, newReader(store{d.Pool, batchRows})))
	require.Zero(t, d.Count("onceward.flush WHERE is_called"))
}

func TestAReadThatFailsBeforeItHasColumnsIsAnError(t *testing.T) {
	t.Parallel()
	var batch pgx.Batch
	batch.Queue("SELECT 1 / 0").Query(scanEntries(new([]entry)))
	require.ErrorContains(t, testenv.Database(t).SendBatch(t.Context(), &batch).Close(), "division by zero")
}
