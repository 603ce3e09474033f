package outbox

import (
	"context"
	"time"
)

const (
	// The horizon is sampled often while the cursor has gaps to close. Otherwise
	// it only has to pass rows that someone else deleted.
	sampleOften  = 100 * time.Millisecond
	sampleSeldom = 5 * time.Second

	releaseInterval = 500 * time.Millisecond
)

// reader returns each pending message once, in stamp order.
type reader struct {
	store store

	identity string // of the server that cursor and horizon describe
	cursor   cursor
	horizon  horizon

	sampledAt, releasedAt time.Time
}

func newReader(s store) *reader { return &reader{store: s, cursor: newCursor()} }

// rewind forgets what has been read. Messages in flight are sent again.
func (r *reader) rewind(identity string) {
	*r = reader{store: r.store, identity: identity, cursor: newCursor()}
}

// next returns the next batch, which may be empty.
func (r *reader) next(ctx context.Context) ([]pending, error) {
	if err := r.release(ctx); err != nil {
		return nil, err
	}
	if err := r.sample(ctx); err != nil {
		return nil, err
	}
	read, err := r.store.read(ctx, r.cursor)
	if err != nil {
		return nil, err
	}
	if read.identity != r.identity {
		// The cursor may have skipped earlier messages, so these have to wait.
		r.rewind(read.identity)
		return nil, nil
	}
	stamps := make([]int64, len(read.rows))
	for i, p := range read.rows {
		stamps[i] = p.stamp
	}
	r.cursor = r.cursor.after(stamps, read.cutShort, r.horizon.settled)
	return read.rows, nil
}

func (r *reader) release(ctx context.Context) error {
	if time.Since(r.releasedAt) < releaseInterval {
		return nil
	}
	more, err := r.store.releaseDue(ctx)
	if err == nil && !more {
		r.releasedAt = time.Now()
	}
	return err
}

func (r *reader) sample(ctx context.Context) error {
	interval := sampleSeldom
	if r.cursor.hasGaps() {
		interval = sampleOften
	}
	if time.Since(r.sampledAt) < interval {
		return nil
	}
	identity, s, err := r.store.sample(ctx, r.horizon.candidate)
	if err != nil {
		return err
	}
	if identity != r.identity {
		r.rewind(identity)
	}
	r.horizon.observe(s)
	r.sampledAt = time.Now()
	return nil
}
