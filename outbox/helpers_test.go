package outbox

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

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

func startRelay(t *testing.T, d *testenv.DB, r *recorder) {
	testenv.Go(t, (&Relay{Pool: d.Pool, Publisher: r, Logger: testenv.Logger(t)}).Run)
}
