// Package grace gives work in hand time to finish after a request to stop.
package grace

import (
	"context"
	"time"
)

// Default is the grace period of a relay or consumer that sets none.
const Default = 10 * time.Second

// Extend returns a context that ends period after ctx does.
func Extend(ctx context.Context, period time.Duration) (context.Context, context.CancelFunc) {
	extended, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(period, cancel) })
	return extended, func() { stop(); cancel() }
}
