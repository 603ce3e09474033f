package broker

import (
	"context"
	"time"
)

// Subscriber reads messages from a broker.
type Subscriber interface {
	// Locate returns the position in topic of the first messages stored at or
	// after at. The zero time asks for the topic's present end.
	Locate(ctx context.Context, topic string, at time.Time) (Position, error)

	// Subscribe joins a group, whose members share the messages of its topics.
	Subscribe(ctx context.Context, s Subscription) (Stream, error)
}

// Position is a place in each partition of a topic, in the adapter's own
// terms. A partition that it does not name is at its beginning.
type Position map[string]string

// Subscription says what to read.
type Subscription struct {
	Group string
	// Topics maps each topic to where reading starts if the broker remembers
	// no acknowledgement from the group.
	Topics map[string]Position
}

// Stream is one member's share of a group's messages.
type Stream interface {
	// Fetch waits for messages. Those of one topic and key come in the order
	// they were stored. It may return runs and an error together, and may be
	// called again after an error. Only one goroutine calls it.
	Fetch(ctx context.Context) ([]Run, error)

	// Close sends outstanding acknowledgements and leaves the group, giving up
	// when ctx ends. What was not acknowledged will be delivered again.
	Close(ctx context.Context) error
}

// Run is one or more consecutive messages of a partition.
type Run struct {
	// Partition is unique among the stream's topics, and changes when a topic
	// is deleted and made again.
	Partition  string
	Deliveries []Delivery

	// Ack says that the first n deliveries are finished, as are all earlier
	// runs of the partition. It does not wait for the broker, may be called
	// from any goroutine, and does nothing once the run is revoked.
	Ack func(n int)

	// Revoked is closed when the partition is taken from this member. Whoever
	// gets it next starts at or before its first unacknowledged message.
	Revoked <-chan struct{}
}

// Delivery is a message as it was received.
type Delivery struct {
	Message
	// Offset is the message's place in its partition, or -1 if the broker
	// gives it none that a redelivery would share.
	Offset int64
	// Time is the broker's timestamp.
	Time time.Time
}
