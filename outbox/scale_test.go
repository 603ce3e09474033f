package outbox

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/pgrun"
	"github.com/onceward/onceward/internal/testenv"
)

// sink is a publisher that keeps nothing, and notes the most memory that the process has had in use.
type sink struct{ published, peak atomic.Int64 }

func (s *sink) Publish(_ context.Context, msgs []broker.Message) []error {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	s.peak.Store(max(s.peak.Load(), int64(stats.HeapAlloc)))
	s.published.Add(int64(len(msgs)))
	return make([]error, len(msgs))
}

// requireCheap runs each step of the relay on a few rows, and checks that none walks a table.
func requireCheap(t *testing.T, d *testenv.DB, floor int64, expiredFrom time.Time) {
	t.Helper()
	ids, stamps, no := []pgtype.UUID{{Valid: true}, {Valid: true}}, []int64{floor, 0}, []bool{false, false}
	lanes, topics := []parking.Lane{parking.TopicLane("t"), parking.TopicLane("u")}, []string{"t", "u"}
	for sql, args := range map[string][]any{
		selectBatch:     {[]int64{floor}, []int64{lastStamp}, 10, batchBytes},
		selectOutlook:   {time.Now()},
		selectDue:       {time.Now().Add(-time.Second), 0, time.Now(), 10, batchBytes},
		deletePublished: {ids, stamps, []bool{true, false}},
		deleteRun:       {floor, ids},
		selectHeld:      {lanes},
		selectFronts:    {lanes, 10, batchBytes},
		insertParked:    {ids, stamps, no, lanes, topics, nil, []int32{1, 1}},
		moveToKeyLane:   {ids, lanes},
		chargeParked:    {ids, []int32{1, 1}, topics, []float64{1, 1}},
		pruneOutbox:     {expiredFrom, 0, 0, 10},
	} {
		assert.Less(t, d.Cost(pgrun.Settings+";"+pgrun.Housekeeping, sql, args...), 1000, sql)
	}
}

func TestNoPlanFlips(t *testing.T) {
	t.Parallel()
	testenv.StaleStatistics(t, func(d *testenv.DB) {
		d.Do(`INSERT INTO onceward.outbox (topic, deliver_at) SELECT 't', now() + n % 2 * interval '1 year' FROM generate_series(1, 10000) n;
			INSERT INTO onceward.receipt (settled_at, ids) SELECT created_at, ARRAY[id] FROM onceward.outbox;
			INSERT INTO onceward.hold (lane, consumer_group, topic) SELECT id, '', 't' FROM onceward.outbox`)
		parkAll(d)
	}, func(d *testenv.DB) { requireCheap(t, d, 1, time.Time{}) })
}

// parkAll puts the messages without a payload in one lane.
func parkAll(d *testenv.DB) {
	d.Do(`INSERT INTO onceward.hold (lane, consumer_group, topic) VALUES ($1, '', 't')`, parking.TopicLane("t"))
	d.Do(`INSERT INTO onceward.parked (lane, size, consumer_group, topic, message_id, outbox_id)
		SELECT $1, 1, '', 't', '', id FROM onceward.outbox WHERE payload_bytes IS NULL`, parking.TopicLane("t"))
}

// Not parallel, because it reads the memory of the process. The server is its
// own, because an old snapshot would slow every other test.
func TestAMillionRows(t *testing.T) {
	d := testenv.OwnPostgres(t, "autovacuum=off", "max_wal_size=4GB").Database(t)
	d.Do("ANALYZE") // while all is empty
	d.OldSnapshot()
	d.Tx(insert("open", "0"))
	d.Do(`INSERT INTO onceward.scheduled (deliver_at, id, size, topic) SELECT now() + '1 year', onceward.uuid_v7(), 1, 't' FROM generate_series(1, 1000000)`)
	d.Do(`INSERT INTO onceward.outbox (topic, payload_bytes) SELECT 't', big FROM (SELECT repeat('x', 900000)::bytea OFFSET 0) b (big), generate_series(1, 1000)`)
	d.Do(`INSERT INTO onceward.outbox (topic) SELECT 't' FROM generate_series(1, 1000000)`)
	requireCheap(t, d, 500_000, time.Now())

	var s sink
	stop := start(t, d, Relay{Publisher: &s})
	testenv.Eventually(t, "all is published", func() bool { return s.published.Load() >= 1_001_000 })
	stop()
	require.Zero(t, d.Count("onceward.pending"))
	require.Less(t, s.peak.Load(), int64(100<<20), "bytes in use")

	// A million dead rows now lie below the floor, and a million wait in one lane.
	r := newReader(store{d.Pool, batchRows})
	require.Empty(t, drain(t, r))
	require.EqualValues(t, 1_001_001, r.cursor.floor())
	parkAll(d)
	requireCheap(t, d, r.cursor.floor(), time.Now())
	d.Do("ANALYZE") // while all is huge
	d.Do("DELETE FROM onceward.parked WHERE place <= 200000")
	require.NoError(t, r.store.lot().Release(t.Context(), []parking.Lane{parking.TopicLane("t")}))
	requireCheap(t, d, r.cursor.floor(), time.Now())
	d.Do("DELETE FROM onceward.hold")

	// Retention goes through them all, under traffic and with a standby.
	for range 2 {
		start(t, d, Relay{Publisher: &s, Retention: time.Second})
	}
	testenv.Eventually(t, "the old messages are pruned", func() bool {
		d.Do(insert("k", "1"))
		return d.Count("onceward.receipt WHERE cardinality(ids) > 1000") == 0
	})
	d.AwaitCount(0, "onceward.receipt")
	d.AwaitCount(0, "onceward.outbox")
}

func TestMaxRate(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(`INSERT INTO onceward.outbox (topic) SELECT 't' FROM generate_series(1, 330)`)
	var sizes []int
	r := recorder{before: func(_ context.Context, msgs []broker.Message) []error { sizes = append(sizes, len(msgs)); return nil }}
	began := time.Now()
	start(t, d, Relay{Publisher: &r, MaxRate: 300})
	r.await(t, 330)
	require.GreaterOrEqual(t, time.Since(began), time.Second, "a tenth of a second's worth may go at once")
	require.Equal(t, 15, slices.Max(sizes))
}
