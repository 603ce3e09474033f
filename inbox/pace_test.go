package inbox

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPace(t *testing.T) {
	t.Parallel()
	now, quick := time.Now(), timing{handler: time.Millisecond}
	p := newPace(500)
	commitFull := func(times int) {
		for range times {
			p.committed(now, p.batchSize(), quick)
		}
	}

	commitFull(9)
	require.Equal(t, 500, p.batchSize(), "it doubles while all is well")

	p.committed(now, 500, timing{handler: 10 * slowBatch})
	require.Equal(t, 50, p.batchSize(), "a slow batch is cut to fit")
	p.committed(now, 49, quick)
	require.Equal(t, 50, p.batchSize(), "a batch that is not full proves nothing")

	for range 3 {
		p.contended(now, p.batchSize(), false)
	}
	require.Equal(t, 1, p.batchSize())

	commitFull(1000)
	require.Equal(t, 1, p.batchSize(), "it stays down for a while")
	now = now.Add(minHold)
	commitFull(1000)
	require.Equal(t, 2, p.batchSize(), "and regrows a step at a time")

	p.contended(now, 2, false)
	now = now.Add(minHold)
	commitFull(1)
	require.Equal(t, 1, p.batchSize(), "a step that failed is not soon repeated")

	for range 9 {
		now = now.Add(maxHold)
		commitFull(1)
	}
	require.Equal(t, 500, p.batchSize())
}
