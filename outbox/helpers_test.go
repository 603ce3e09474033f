package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func insert(key, payload string) string {
	return fmt.Sprintf("INSERT INTO onceward.outbox (topic, key, payload) VALUES ('t', '%s', '%s')", key, payload)
}

func enqueue(t *testing.T, d *testenv.DB, msgs ...Message) []Result {
	t.Helper()
	tx := d.Tx()
	results, err := Enqueue(t.Context(), tx, msgs...)
	require.NoError(t, err)
	require.NoError(t, tx.Commit(t.Context()))
	return results
}

// recorder is a publisher for tests of the database's side. The directory tests has those with Kafka.
type recorder struct {
	// before sees each call first, and may return its outcomes.
	before func(ctx context.Context, msgs []broker.Message) []error

	mu   sync.Mutex
	msgs []broker.Message
}

func (r *recorder) Publish(ctx context.Context, msgs []broker.Message) []error {
	var outcomes []error
	if r.before != nil {
		outcomes = r.before(ctx, msgs)
	}
	if outcomes == nil {
		outcomes = make([]error, len(msgs))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, m := range msgs {
		if outcomes[i] == nil {
			r.msgs = append(r.msgs, m)
		}
	}
	return outcomes
}

// await returns what has been published, once that is at least n messages.
func (r *recorder) await(t *testing.T, n int) (msgs []broker.Message) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("%d messages are published", n), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		msgs = slices.Clone(r.msgs)
		return len(msgs) >= n
	})
	return msgs
}

func payloads(msgs []broker.Message) (texts []string) {
	for _, m := range msgs {
		texts = append(texts, string(m.Payload))
	}
	return texts
}

func startRelay(t *testing.T, d *testenv.DB, r *recorder) { start(t, d, Relay{Publisher: r}) }

// start fills in what r leaves out, and runs it.
func start(t *testing.T, d *testenv.DB, r Relay) (stop func()) {
	r.Pool, r.RetryDelay, r.Logger = d.Pool, cmp.Or(r.RetryDelay, time.Millisecond), cmp.Or(r.Logger, testenv.Logger(t))
	return testenv.Go(t, r.Run)
}

// picky returns a publisher that keeps the contract, and fails messages as outcome says.
func picky(outcome func(broker.Message) error) *recorder {
	return &recorder{before: func(_ context.Context, msgs []broker.Message) []error {
		outcomes, failed := make([]error, len(msgs)), map[string]error{}
		for i, m := range msgs {
			key := m.Topic + "/" + string(m.Key)
			if outcomes[i] = cmp.Or(failed[m.Topic], failed[key]); outcomes[i] != nil {
				continue
			}
			switch outcomes[i] = outcome(m); {
			case errors.Is(outcomes[i], broker.ErrTopic):
				failed[m.Topic] = outcomes[i]
			case errors.Is(outcomes[i], broker.ErrRefused) && m.Key != nil:
				failed[key] = broker.ErrBlocked
			case m.Key != nil:
				failed[key] = outcomes[i]
			}
		}
		return outcomes
	}}
}

// refusing returns a publisher that refuses messages with the payload 0 until mended is set.
func refusing() (r *recorder, mended *atomic.Bool) {
	mended = new(atomic.Bool)
	return picky(func(m broker.Message) error {
		if string(m.Payload) == "0" && !mended.Load() {
			return broker.ErrRefused
		}
		return nil
	}), mended
}

// parked lists each parked message as its key, state and attempts.
func parked(t *testing.T, d *testenv.DB) (lines []string) {
	require.NoError(t, parking.Lot{Pool: d.Pool}.List(t.Context(), parking.Filter{}, 0, func(m parking.Message) error {
		lines = append(lines, fmt.Sprintf("%s %s %d", *cmp.Or(m.Key, new("")), m.State, m.Attempts))
		return nil
	}))
	return lines
}

func retryAll(t *testing.T, d *testenv.DB) {
	_, _, err := parking.Lot{Pool: d.Pool}.Retry(t.Context(), parking.Filter{}, false)
	require.NoError(t, err)
}

const deadHolds = "onceward.hold WHERE retry_at IS NULL"
