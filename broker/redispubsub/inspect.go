package redispubsub

import (
	"context"
	"fmt"

	"github.com/onceward/onceward/broker"
)

var _ broker.Inspector = (*Broker)(nil)

var errNothingStored = fmt.Errorf("%w: Redis Pub/Sub stores no messages", broker.ErrUnsupported)

// Inspect implements [broker.Inspector]. No setting of the server makes a channel durable, so it reads none.
func (b *Broker) Inspect(ctx context.Context, topics []string) (broker.Inspection, error) {
	if err := b.Ping(ctx); err != nil {
		return broker.Inspection{}, err
	}
	found := broker.Inspection{Topics: map[string]broker.Keeping{}, Concerns: []broker.Concern{{
		Level:   broker.Risk,
		Problem: "a channel stores nothing, so a consumer that is killed, or away while another is subscribed, loses messages",
		Remedy:  "use Redis Streams, with redis:// in place of redis+pubsub://",
	}}}
	for _, topic := range topics {
		found.Topics[topic] = broker.Keeping{}
	}
	return found, nil
}

// Lag implements [broker.Inspector]. It always fails with [broker.ErrUnsupported].
func (*Broker) Lag(context.Context, string, string, broker.Position) (int64, error) {
	return 0, errNothingStored
}

// Unread implements [broker.Inspector]. It always fails with [broker.ErrUnsupported].
func (*Broker) Unread(context.Context, string, string, broker.Position, func(broker.Message)) error {
	return errNothingStored
}
