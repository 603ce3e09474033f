package rabbitmq

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/retry"
)

const standbyInterval = 500 * time.Millisecond

var escapeColons = strings.NewReplacer("%", "%25", ":", "%3A")

// queueName gives each pair of names a queue of its own.
func queueName(group, topic string) string {
	name := "onceward:" + escapeColons.Replace(group) + ":" + topic
	if len(name) > maxName {
		return fmt.Sprintf("onceward:%x", sha256.Sum256([]byte(name)))
	}
	return name
}

// prepare returns the group's queue for a topic, once that exists and is bound.
func (b *Broker) prepare(c *connection, sub broker.Subscription, topic string) (string, error) {
	if b.queue != "" {
		_, err := c.inspect(b.queue)
		return b.queue, explainRefusal(err, "look up the queue "+b.queue)
	}
	if len(topic) > maxName {
		return "", errLongTopic
	}
	if err := c.declareExchange(b.exchange); err != nil {
		return "", explainRefusal(err, "prepare the topic "+topic)
	}
	queue := queueName(sub.Group, topic)
	arguments := amqp.Table{
		amqp.QueueTypeArg: amqp.QueueTypeQuorum,
		// By default RabbitMQ 4 drops a message after 20 lost connections. With no limit, it requeues out of order.
		"x-delivery-limit": int32(math.MaxInt32),
		// Should a policy limit the length, the default would drop the oldest messages.
		amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish,
	}
	if !sub.Unordered {
		arguments[amqp.SingleActiveConsumerArg] = true
	}
	err := c.try(func(ch *amqp.Channel) error {
		if _, err := ch.QueueDeclare(queue, true, false, false, false, arguments); err != nil {
			return err
		}
		return ch.QueueBind(queue, topic, b.exchange, false, nil)
	})
	if code(err) == amqp.PreconditionFailed {
		return "", fmt.Errorf("%w: the queue %s exists with other arguments, which RabbitMQ cannot change; "+
			"a group is ordered or --unordered until its queue is drained and deleted: %w", broker.ErrUnsupported, queue, err)
	}
	return queue, explainRefusal(err, "declare the queue "+queue)
}

func explainRefusal(err error, step string) error {
	switch {
	case err == nil:
		return nil
	case code(err) == amqp.AccessRefused, isNoQueue(err):
		return fmt.Errorf("%w: %s: %w", broker.ErrTopic, step, err)
	}
	return fmt.Errorf("%s: %w", step, err)
}

// isNoQueue reports whether a queue does not exist. One whose node is down is not found either, but in other words.
func isNoQueue(err error) bool {
	return code(err) == amqp.NotFound && strings.Contains(err.Error(), "no queue")
}

// checkKept reports a queue that was there and is gone, before prepare makes it again. It clears seen, so as to report it once.
func (b *Broker) checkKept(c *connection, sub broker.Subscription, topic string, seen *bool) {
	if !*seen {
		return
	}
	queue := cmp.Or(b.queue, queueName(sub.Group, topic))
	if _, err := c.inspect(queue); isNoQueue(err) {
		*seen = false
		b.log.Error("a gap: the queue was deleted; anything that the group had not read of it is gone", "group", sub.Group, "topic", topic, "queue", queue)
		if sub.OnGap != nil {
			sub.OnGap(topic)
		}
	}
}

func (c *connection) inspect(name string) (queue amqp.Queue, err error) {
	err = c.try(func(ch *amqp.Channel) (err error) {
		queue, err = ch.QueueDeclarePassive(name, true, false, false, false, nil)
		return err
	})
	return queue, err
}

// awaitTurn makes this connection the only reader of a queue that may lack a
// single active consumer. An exclusive queue serves as the lock. It can come free
// before the last reader's messages are requeued, so that reader must be gone too.
func (b *Broker) awaitTurn(ctx context.Context, c *connection, queue string) error {
	lock := fmt.Sprintf("onceward:lock-%x", sha256.Sum256([]byte(queue)))
	for waits := 0; ; waits++ {
		err := c.try(func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(lock, false, false, true, false, nil)
			return err
		})
		if err == nil {
			if state, err := c.inspect(queue); err != nil || state.Consumers == 0 {
				return explainRefusal(err, "look up the queue "+queue)
			}
		} else if code(err) != amqp.ResourceLocked {
			return explainRefusal(err, "declare the queue "+lock)
		}
		if waits == 2 {
			b.log.Info("standing by while another consumer reads the queue", "queue", queue)
		}
		if !retry.Sleep(ctx, standbyInterval) {
			return ctx.Err()
		}
	}
}
