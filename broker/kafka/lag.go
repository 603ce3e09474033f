package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/broker"
)

// probeBytes is room for the markers and aborted records at the end of a log. A first batch comes whole, whatever its size.
const probeBytes = 64 << 10

// Lag implements [broker.Inspector]. It counts offsets, and some of those hold no message. A group never
// moves past the markers of transactions at a log's end, so it looks at what is next until it finds a message.
func (b *Broker) Lag(ctx context.Context, group, topic string, saved broker.Position) (lag int64, err error) {
	err = b.withBacklogs(ctx, group, topic, saved, func(client *kgo.Client, backlogs []backlog) error {
		for _, l := range backlogs {
			if lag == 0 && l.next < l.end {
				// It fails for a client that may describe the topic and not read it, which still gets the count.
				if fetched, next, err := l.fetch(ctx, client, readCommitted, probeBytes); err == nil && len(fetched.Records) > 0 {
					l.next = fetched.Records[0].Offset
				} else if err == nil {
					l.next = next
				}
			}
			lag += max(l.end-l.next, 0)
		}
		return ctx.Err()
	})
	return lag, err
}
