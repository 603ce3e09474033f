// Package connect opens whichever broker a URL names. It links every broker's
// client; a program that needs only one can call that adapter's Open instead.
package connect

import (
	"errors"
	"log/slog"
	"strings"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/kafka"
	"github.com/onceward/onceward/broker/rabbitmq"
	"github.com/onceward/onceward/broker/redispubsub"
	"github.com/onceward/onceward/broker/redisstream"
	"github.com/onceward/onceward/broker/rocketmq"
)

// Open returns the broker at url. A URL without a scheme is a list of Kafka's
// nodes. It does not connect. A nil log means [slog.Default].
func Open(url string, log *slog.Logger) (broker.Broker, error) {
	scheme, _, hasScheme := strings.Cut(strings.ToLower(strings.TrimSpace(url)), "://")
	switch {
	case !hasScheme, scheme == "kafka", scheme == "kafka+tls", scheme == "kafkas":
		return opened(kafka.Open(url, log))
	case scheme == "amqp", scheme == "amqps":
		return opened(rabbitmq.Open(url, log))
	case scheme == "redis", scheme == "rediss":
		return opened(redisstream.Open(url, log))
	case scheme == "redis+pubsub", scheme == "rediss+pubsub":
		return opened(redispubsub.Open(url, log))
	case scheme == "rocketmq", scheme == "rocketmq+tls":
		return opened(rocketmq.Open(url, log))
	}
	return nil, errors.New("the scheme is none of kafka://, kafka+tls://, amqp://, amqps://, redis://, rediss://, redis+pubsub://, rediss+pubsub://, rocketmq:// and rocketmq+tls://")
}

// opened keeps a nil pointer from becoming a broker that is not nil.
func opened[B broker.Broker](b B, err error) (broker.Broker, error) {
	if err != nil {
		return nil, err
	}
	return b, nil
}
