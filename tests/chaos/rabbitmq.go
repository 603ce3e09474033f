package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/onceward/onceward/internal/testenv"
	"github.com/onceward/onceward/tests/chaos/checker"
)

// witness is a queue that gets all that is published, and is read only at the end.
const witness = "witness"

type rabbitMQ struct {
	single
	server *testenv.RabbitMQ
}

func (r *rabbitMQ) start(ctx context.Context) (err error) {
	r.server, err = testenv.NewRabbitMQ(ctx, testenv.Options{Local: true, Proxied: true, Settings: map[string]string{"max_message_size": strconv.Itoa(topicLimit)}})
	if err != nil {
		return err
	}
	r.node = &r.server.Node
	return r.with(func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclare(witness, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
		return errors.Join(err, channel.ExchangeDeclare("onceward", amqp.ExchangeTopic, true, false, false, false, nil),
			channel.QueueBind(witness, topic, "onceward", false, nil))
	})
}

func (r *rabbitMQ) with(f func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(r.server.DirectURL)
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	return f(channel)
}

func (r *rabbitMQ) limitsSize() bool { return true }

// raiseLimit writes to where RabbitMQ 3 looks, and to where 4 does.
func (r *rabbitMQ) raiseLimit(ctx context.Context) error {
	_, err := r.server.Ctl(ctx, "eval",
		fmt.Sprintf("application:set_env(rabbit, max_message_size, %d), persistent_term:put(max_message_size, %[1]d).", 4*topicLimit))
	return err
}

// lag asks the queue itself. The counts of list_queues are up to five seconds old.
func (r *rabbitMQ) lag(ctx context.Context, _ *pgxpool.Pool) (int, error) {
	output, err := r.server.Ctl(ctx, "eval", fmt.Sprintf(`
		{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"onceward:%s:%s">>)),
		{ok, {_, N}, _} = ra:local_query(amqqueue:get_pid(Q), fun rabbit_fifo:query_messages_total/1), N.`, group, topic))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(output))
}

func (r *rabbitMQ) read(ctx context.Context) (messages []checker.Message, err error) {
	err = r.with(func(channel *amqp.Channel) error {
		queue, err := channel.QueueDeclarePassive(witness, true, false, false, false, nil)
		if err != nil {
			return err
		}
		deliveries, err := channel.ConsumeWithContext(ctx, witness, "", true, false, false, false, nil)
		if err != nil {
			return err
		}
		for range queue.Messages {
			d := <-deliveries
			m, err := decode(d.MessageId, fmt.Sprint(d.Headers["onceward-key"]), d.Body)
			if err != nil {
				return fmt.Errorf("delivery %d: %w", len(messages)+1, err)
			}
			messages = append(messages, m)
		}
		return nil
	})
	return messages, err
}
