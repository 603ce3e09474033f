package inbox

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
)

func TestRevokedMessagesAreLeftToTheirNewOwner(t *testing.T) {
	t.Parallel()
	revoked, released := make(chan struct{}), false
	gone := new(progress).add(broker.Run{Deliveries: make([]broker.Delivery, 2), Ack: func(int) {}, Revoked: revoked}, func() { released = true })
	kept := &item{run: &run{assignment: &assignment{}}}
	w := worker{session: &session{watch: &watch{}}, pace: newPace(10), held: []*item{{run: gone, alone: true}, kept, {run: gone, index: 1}}}

	close(revoked)
	require.Equal(t, []*item{kept}, w.nextBatch())
	require.True(t, released, "they no longer count against the memory limit")
}
