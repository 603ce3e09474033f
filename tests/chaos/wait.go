package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/onceward/onceward/internal/retry"
)

// patience is how long anything may go without progress. It is well above the
// timeouts by which the programs notice a silent connection.
const patience = 2 * time.Minute

var errStalled = errors.New("no progress in " + patience.String())

// await polls until nothing is left, for as long as that number keeps falling.
// An error of left's counts as no progress, since servers come and go.
func await(ctx context.Context, what string, left func(context.Context) (int, error)) error {
	least, deadline := math.MaxInt, time.Now().Add(patience)
	for {
		attempt, cancel := context.WithTimeout(ctx, patience)
		n, err := left(attempt)
		cancel()
		switch {
		case err == nil && n <= 0:
			return nil
		case err == nil && n < least:
			least, deadline = n, time.Now().Add(patience)
		case time.Now().Before(deadline):
		case err != nil:
			return fmt.Errorf("wait until %s: %w: %w", what, errStalled, err)
		default:
			return fmt.Errorf("wait until %s: %w, with %d left", what, errStalled, n)
		}
		if !retry.Sleep(ctx, 200*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}
