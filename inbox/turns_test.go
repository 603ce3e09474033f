package inbox

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

func TestContentionFirstLeadsToTurns(t *testing.T) {
	t.Parallel()
	now, p := time.Now(), newPace(500)
	p.size = 500
	require.False(t, p.takesTurns(now))

	for range 4 { // each worker's batch was under way
		p.contended(now, 500, true)
	}
	require.Equal(t, 500, p.batchSize())
	require.True(t, p.takesTurns(now))

	now = now.Add(minTurns)
	require.False(t, p.takesTurns(now), "the contention may be over")
	p.contended(now, 500, true)
	require.True(t, p.takesTurns(now.Add(3*minTurns)), "it was not, so the next try is later")

	now = now.Add(time.Hour)
	p.contended(now, 500, true)
	require.False(t, p.takesTurns(now.Add(minTurns)), "old contention is forgotten")

	now = now.Add(settling)
	p.contended(now, 500, true)
	require.Equal(t, 125, p.batchSize(), "turns do not help against other writers")

	now = now.Add(time.Hour)
	p.contended(now, 125, false)
	require.Equal(t, 31, p.batchSize(), "nor against a handler that hangs")
	require.False(t, p.takesTurns(now))
}

func TestASlowHandlerEndsTheTurns(t *testing.T) {
	t.Parallel()
	now, p := time.Now(), newPace(100)
	p.size = 100
	p.contended(now, 100, true)
	quick := timing{begin: time.Millisecond, turn: 30 * time.Millisecond, handler: 10 * time.Millisecond}
	slow := timing{begin: 100 * time.Microsecond, turn: 150 * time.Millisecond, handler: 50 * time.Millisecond}
	for range 10 {
		p.committed(now, 100, slow)
	}
	require.True(t, p.takesTurns(now), "batches from before the turns may be in the way")

	now = now.Add(settling)
	for range 10 {
		p.committed(now, 100, timing{turn: 200 * time.Millisecond, handler: 8 * time.Millisecond})
	}
	require.True(t, p.takesTurns(now), "a long queue of quick handlers is no reason")

	for range 10 {
		p.committed(now, 100, slow)
		p.committed(now, 100, quick)
	}
	require.True(t, p.takesTurns(now), "a slow batch now and then proves nothing")

	for range slowVerdicts {
		p.committed(now, 100, slow)
	}
	require.False(t, p.takesTurns(now))
	require.Equal(t, 1, p.batchSize())

	p.size = 8
	p.contended(now, 8, true)
	require.False(t, p.takesTurns(now))
	require.Equal(t, 2, p.batchSize())
}

func TestASlowMessageDoesNotKeepTheTurn(t *testing.T) {
	t.Parallel()
	w, batch := &worker{pace: newPace(100)}, slices.Repeat([]*item{{}}, 100)
	w.pace.size = 100
	for range maxStalls {
		w.failed(batch, minPatience, &failure{err: errStalled, overdue: true})
	}
	require.Equal(t, 100, w.pace.batchSize())
	w.failed(batch, minPatience, &failure{err: errStalled, overdue: true})
	require.Equal(t, 25, w.pace.batchSize())
}

func TestBatchesOfTwoProcessesTakeTurns(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 200, 1)...)
	rival := f.Tx()
	_, err := rival.Exec(t.Context(), takeTurn, f.group)
	require.NoError(t, err)

	conflicted := false
	f.start(Consumer{BatchHandler: func(ctx context.Context, tx pgx.Tx, msgs []Message) error {
		if len(msgs) > 1 && !conflicted {
			conflicted = true
			_, err := tx.Exec(ctx, "DO 'BEGIN RAISE deadlock_detected; END'")
			return err
		}
		return recordAll(ctx, tx, msgs)
	}})
	f.AwaitCount(1, "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'")

	// The rival never ends its turn, as if frozen. Single messages need none.
	f.topic.AwaitAcknowledged(f.group, 200)
	requireOnceInOrder(t, f.DB, 200)
}
