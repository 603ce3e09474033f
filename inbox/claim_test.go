package inbox

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

func TestAClaimThatExpectsNewIDsStillFindsTheOthers(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	const n = 2 * calmBatches * optimisticBatch
	records := append(numbered(1, n, 1), numbered(1, 1, 1)...)
	records = append(records, numbered(n+1, 2*n, 1)...)
	records = append(records, testenv.Record("2", "another key", "2"))
	f.topic.Produce(append(records, numbered(2*n+1, 3*n, 1)...)...)

	f.runTo(3*n+2, Consumer{BatchHandler: recordAll, Workers: 1, BatchSize: optimisticBatch})
	requireOnceInOrder(t, f.DB, 3*n)
	require.Equal(t, []string{"2 dead 1"}, f.states())
	require.Equal(t, []string{"1 2", "2 2"}, f.Strings("SELECT message_id || ' ' || deliveries FROM onceward.inbox WHERE deliveries > 1 ORDER BY 1"))
}
