package inbox

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

// mailbox notes the calls of an external handler.
type mailbox struct {
	mu  sync.Mutex
	ids []string
}

func (b *mailbox) add(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ids = append(b.ids, id)
}

func (b *mailbox) read() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.ids)
}

func TestAnExternalHandlerRunsInOrderOutsideAnyTransaction(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(append(numbered(1, 4, 1), numbered(1, 4, 1)...)...)
	var sent mailbox
	f.start(Consumer{HandlerTimeout: time.Second, ExternalHandler: func(ctx context.Context, m Message) error {
		// A claim, committed or not, would make this false or make it wait.
		tx, err := f.Begin(ctx)
		if !assert.NoError(t, err) {
			return err
		}
		defer tx.Rollback(context.WithoutCancel(ctx))
		first, err := Once(ctx, tx, f.group, m.Topic, m.ID)
		assert.NoError(t, err)
		assert.True(t, first || m.ID > "1", "a parked id stays claimed")
		assert.NoError(t, tx.Rollback(ctx))

		switch sent.add(m.ID); {
		case m.ID == "2" && m.Attempt == 1:
			return errBug
		case m.ID == "2" && m.Attempt == 2:
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	}})
	f.topic.AwaitAcknowledged(f.group, 8)
	f.AwaitCount(4, "onceward.inbox WHERE handled_at IS NOT NULL")
	require.Equal(t, []string{"1", "2", "2", "2", "3", "4"}, sent.read())
}

func TestAnExternalEffectIsNotRepeatedWhileTheDatabaseIsAway(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	through, proxy := f.Proxied()
	f.topic.Produce(numbered(1, 2, 1)...)
	var sent mailbox
	f.start(Consumer{Pool: through.Pool, ExternalHandler: func(_ context.Context, m Message) error {
		sent.add(m.ID)
		proxy.Cut()
		return nil
	}})
	f.topic.AwaitAcknowledged(f.group, 2)
	require.Equal(t, []string{"1", "2"}, sent.read())
}

func TestAnExternalEffectThatWasNotRecordedIsRepeated(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 1, 1)...)
	var sent mailbox
	stop := f.start(Consumer{Grace: time.Millisecond, ExternalHandler: func(ctx context.Context, m Message) error {
		sent.add(m.ID)
		<-ctx.Done()
		return nil
	}})
	testenv.Eventually(t, "the handler runs", func() bool { return len(sent.read()) == 1 })
	stop()

	f.start(Consumer{ExternalHandler: func(_ context.Context, m Message) error { sent.add(m.ID); return nil }})
	f.topic.AwaitAcknowledged(f.group, 1)
	require.Equal(t, []string{"1", "1"}, sent.read())
}
