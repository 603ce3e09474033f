package dashboard

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASlowReadingIsAwaitedAndASilentOneIsGivenUp(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		taking := func(d time.Duration) shared[int] {
			return share(t.Context(), func(ctx context.Context) (int, error) {
				select {
				case <-time.After(d):
					return 1, nil
				case <-ctx.Done():
					return 0, ctx.Err()
				}
			})
		}
		slow := taking(readTimeout / 2)
		_, err := slow.latest()
		require.ErrorIs(t, err, errUnread)
		n, err := slow.await(t.Context())
		require.NoError(t, err)
		require.Equal(t, 1, n)

		_, err = taking(readTimeout + time.Second).await(t.Context())
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}
