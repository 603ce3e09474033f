package main

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/rabbitmq"
	"github.com/onceward/onceward/internal/testenv"
)

type rabbitMQ struct {
	server  *testenv.RabbitMQ
	channel *amqp.Channel // it ends with the server
}

func startRabbitMQ(ctx context.Context) (plainClient, *testenv.Node, error) {
	server, err := testenv.NewRabbitMQ(ctx, testenv.Options{Local: true})
	if err != nil {
		return nil, nil, err
	}
	r := &rabbitMQ{server: server}
	conn, err := amqp.Dial(server.URL)
	if err == nil {
		r.channel, err = conn.Channel()
	}
	if err == nil {
		err = r.channel.Confirm(false)
	}
	if err != nil {
		server.Close()
	}
	return r, &server.Node, err
}

func (r *rabbitMQ) url() string { return r.server.URL }

func queueOf(topic, group string) string { return "onceward:" + group + ":" + topic }

// create has the adapter declare the queue, so that the client alone meets the same kind.
func (r *rabbitMQ) create(ctx context.Context, topic, group string) error {
	adapter, err := rabbitmq.Open(r.url(), nil)
	if err != nil {
		return err
	}
	defer adapter.Close()
	stream, err := adapter.Subscribe(ctx, broker.Subscription{Group: group, Topics: []string{topic}})
	if err != nil {
		return err
	}
	return stream.Close(ctx)
}

func (r *rabbitMQ) drop(_ context.Context, topic, group string) error {
	_, err := r.channel.QueueDelete(queueOf(topic, group), false, false, false)
	return err
}

func (r *rabbitMQ) stored(_ context.Context, topic, group string) (int, error) {
	queue, err := r.channel.QueueDeclarePassive(queueOf(topic, group), true, false, false, false, nil)
	return queue.Messages, err
}

// send never pauses for a confirmation.
func (r *rabbitMQ) send(_ context.Context, msgs []broker.Message) (err error) {
	confirmations := make([]*amqp.DeferredConfirmation, len(msgs))
	for n, m := range msgs {
		headers := amqp.Table{"onceward-key": string(m.Key)}
		for _, h := range m.Headers {
			headers[h.Name] = string(h.Value)
		}
		publishing := amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: m.ID, Timestamp: time.Now(), Headers: headers, Body: m.Payload}
		if confirmations[n], err = r.channel.PublishWithDeferredConfirm("onceward", m.Topic, true, false, publishing); err != nil {
			return err
		}
	}
	for _, confirmation := range confirmations {
		if !confirmation.Wait() {
			return errors.New("RabbitMQ rejected a message")
		}
	}
	return nil
}

func (r *rabbitMQ) read(_ context.Context, topic, group string, n int) error {
	if err := r.channel.Qos(4000, 0, false); err != nil {
		return err
	}
	deliveries, err := r.channel.Consume(queueOf(topic, group), group, false, false, false, false, nil)
	for read := 1; err == nil && read <= n; read++ {
		if d, open := <-deliveries; !open {
			err = errors.New("RabbitMQ stopped delivering")
		} else if read%250 == 0 || read == n {
			err = d.Ack(true)
		}
	}
	return errors.Join(err, r.channel.Cancel(group, false))
}
