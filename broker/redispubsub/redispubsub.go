// Package redispubsub connects the relay and the consumer to Redis Pub/Sub. A
// topic is a channel of the same name. Redis stores nothing there, so a message
// is lost to a consumer that is away while another is subscribed, or that dies with it in hand.
package redispubsub

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/address"
	"github.com/onceward/onceward/broker/internal/fields"
	"github.com/onceward/onceward/broker/internal/redisconn"
	"github.com/onceward/onceward/broker/internal/secure"
)

// Broker is one Redis server. It is safe for concurrent use.
type Broker struct {
	server   redisconn.Server
	producer redisconn.Producer
	log      *slog.Logger
}

var _ broker.Broker = (*Broker)(nil)

// Open returns the server at url, which is redis+pubsub://user:password@host:port or
// rediss+pubsub://, with the options that docs/security.md lists. It does not connect. A nil log means [slog.Default].
func Open(url string, log *slog.Logger) (*Broker, error) {
	b := &Broker{log: cmp.Or(log, slog.Default())}
	u, err := address.One(url, []string{"redis+pubsub", "rediss+pubsub"}, secure.Options)
	if err == nil {
		b.server, err = redisconn.New(*u, "rediss+pubsub")
	}
	if err != nil {
		return nil, fmt.Errorf("malformed Redis Pub/Sub URL: %w; the form is redis+pubsub://user:password@host:port", err)
	} else if err := b.server.Check(); err != nil {
		return nil, err
	}
	b.producer.Server, b.producer.Send = b.server, send
	return b, nil
}

// Ping implements [broker.Broker].
func (b *Broker) Ping(ctx context.Context) error { return b.server.Ping(ctx) }

// Close implements [broker.Broker].
func (b *Broker) Close() { b.producer.Close() }

var errUnheard = fmt.Errorf("%w: nobody is subscribed to it", broker.ErrTopic)

// Publish implements [broker.Publisher]. A message counts once Redis has passed it to at least one subscriber.
func (b *Broker) Publish(ctx context.Context, msgs []broker.Message) []error {
	return b.producer.Publish(ctx, msgs)
}

// send needs the transaction, so that no subscriber can arrive between two messages of a key.
func send(ctx context.Context, conn *redis.Conn, msgs []*broker.Message) error {
	receivers := make([]*redis.IntCmd, len(msgs))
	err := redisconn.Transact(ctx, conn, func(pipe redis.Pipeliner) {
		for i, m := range msgs {
			receivers[i] = pipe.Publish(ctx, m.Topic, encode(m))
		}
	})
	if err == nil && slices.ContainsFunc(receivers, func(count *redis.IntCmd) bool { return count.Val() == 0 }) {
		return errUnheard
	}
	return err
}

// A message of ours is this, the fields, and unless it is a tombstone, a line feed and the payload.
const marker = "onceward=1&"

func encode(m *broker.Message) []byte {
	head := fields.Encode(m.Key, m.Headers)
	text := append(append(make([]byte, 0, len(marker)+len(head)+1+len(m.Payload)), marker...), head...)
	if m.Payload != nil {
		text = append(append(text, '\n'), m.Payload...)
	}
	return text
}

func decode(topic string, text []byte) broker.Message {
	m := broker.Message{Topic: topic, Payload: text}
	if rest, ours := bytes.CutPrefix(text, []byte(marker)); ours {
		var head []byte
		head, m.Payload, _ = bytes.Cut(rest, []byte{'\n'})
		fields.Decode(&m, string(head))
	}
	return m
}
