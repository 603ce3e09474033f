package dashboard

import (
	"context"
	"errors"

	"github.com/onceward/onceward/internal/status"
)

var errUnread = errors.New("no answer has come yet")

// shared is a cache that tells a first reading that is slow, as of a large backlog, from one that has failed.
type shared[T any] struct{ cache *status.Cache[*reading[T]] }

type reading[T any] struct {
	value T
	err   error
}

func share[T any](life context.Context, read func(context.Context) (T, error)) shared[T] {
	return shared[T]{status.NewCache(life, func(ctx context.Context) (*reading[T], error) {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		value, err := read(ctx)
		return &reading[T]{value, err}, nil
	})}
}

// latest waits only a few seconds for a new reading.
func (s shared[T]) latest() (value T, err error) {
	if r, _ := s.cache.Get(); r != nil { // the error is within
		return r.value, r.err
	}
	return value, errUnread
}

// await is latest, once there is a reading.
func (s shared[T]) await(ctx context.Context) (value T, err error) {
	for ctx.Err() == nil {
		if value, err = s.latest(); !errors.Is(err, errUnread) {
			return value, err
		}
	}
	return value, ctx.Err()
}
