package outbox

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/erase"
	"github.com/onceward/onceward/internal/testenv"
)

func TestAnErasedMessageInHandIsNotSent(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(insert("erased", "1") + ";" + insert("kept", "2"))
	var calls atomic.Int32
	r := &recorder{before: func(ctx context.Context, msgs []broker.Message) []error {
		if calls.Add(1) > 1 {
			return nil
		}
		<-ctx.Done() // as a client waits for a broker that is down
		return slices.Repeat([]error{ctx.Err()}, len(msgs))
	}}
	startRelay(t, d, r)
	testenv.Eventually(t, "the messages are in hand", func() bool { return calls.Load() == 1 })

	_, err := erase.Outbox(t.Context(), d.Pool, erase.Request{Topic: "t", Key: []byte("erased")})
	require.NoError(t, err)
	require.Equal(t, []string{"2"}, payloads(r.await(t, 1)))
	d.AwaitCount(0, "onceward.pending")
}
