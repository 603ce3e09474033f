package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/testenv"
)

// pipelined sends a command for each message, 5,000 at a time. A transaction is synced to disk once, and a bare pipeline many times.
func pipelined(ctx context.Context, client *redis.Client, msgs []broker.Message, command func(redis.Pipeliner, *broker.Message)) error {
	for chunk := range slices.Chunk(msgs, 5000) {
		pipe := client.TxPipeline()
		for i := range chunk {
			command(pipe, &chunk[i])
		}
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
	}
	return nil
}

type redisStream struct{ *testenv.Redis }

func startRedisStream(ctx context.Context) (plainClient, *testenv.Node, error) {
	server, err := testenv.NewRedis(ctx, testenv.Options{Local: true})
	if err != nil {
		return nil, nil, err
	}
	return redisStream{server}, &server.Node, nil
}

func (r redisStream) url() string { return r.URL }

func (r redisStream) create(ctx context.Context, topic, group string) error {
	return r.Client.XGroupCreateMkStream(ctx, topic, group, "0").Err()
}

func (r redisStream) drop(ctx context.Context, topic, _ string) error {
	return r.Client.Del(ctx, topic).Err()
}

func (r redisStream) stored(ctx context.Context, topic, _ string) (int, error) {
	n, err := r.Client.XLen(ctx, topic).Result()
	return int(n), err
}

func (r redisStream) send(ctx context.Context, msgs []broker.Message) error {
	return pipelined(ctx, r.Client, msgs, func(pipe redis.Pipeliner, m *broker.Message) {
		pipe.Do(ctx, "XADD", m.Topic, "*", "onceward", "1", "key", m.Key, "h:id", m.Headers[0].Value, "h:created_at", m.Headers[1].Value, "payload", m.Payload)
	})
}

func (r redisStream) read(ctx context.Context, topic, group string, n int) error {
	for n > 0 {
		streams, err := r.Client.XReadGroup(ctx, &redis.XReadGroupArgs{Group: group, Consumer: "plain", Streams: []string{topic, ">"}, Count: 2000, Block: -1}).Result()
		if err != nil {
			return err
		}
		var ids []string
		for _, e := range streams[0].Messages {
			ids = append(ids, e.ID)
		}
		if err := r.Client.XAck(ctx, topic, group, ids...).Err(); err != nil {
			return err
		}
		n -= len(ids)
	}
	return nil
}

// redisPubSub counts a message as stored when a plain subscriber has it.
type redisPubSub struct {
	*testenv.Redis
	subscriber *redis.PubSub
	received   *atomic.Int64
}

func startRedisPubSub(ctx context.Context) (plainClient, *testenv.Node, error) {
	server, err := testenv.NewRedis(ctx, testenv.Options{Local: true})
	if err != nil {
		return nil, nil, err
	}
	return &redisPubSub{Redis: server}, &server.Node, nil
}

func (r *redisPubSub) url() string { return r.PubSubURL }

func (r *redisPubSub) create(ctx context.Context, topic, _ string) error {
	subscriber, received := r.Client.Subscribe(ctx, topic), new(atomic.Int64)
	r.subscriber, r.received = subscriber, received
	if _, err := subscriber.Receive(ctx); err != nil {
		return err
	}
	go func() {
		for _, err := subscriber.ReceiveMessage(ctx); err == nil; _, err = subscriber.ReceiveMessage(ctx) {
			received.Add(1)
		}
	}()
	return nil
}

func (r *redisPubSub) drop(context.Context, string, string) error {
	_ = r.subscriber.Close() // handOver may have closed it
	return nil
}

func (r *redisPubSub) stored(context.Context, string, string) (int, error) {
	return int(r.received.Load()), nil
}

func (r *redisPubSub) publish(ctx context.Context, msgs []broker.Message) error {
	return pipelined(ctx, r.Client, msgs, func(pipe redis.Pipeliner, m *broker.Message) {
		pipe.Publish(ctx, m.Topic, fmt.Appendf(nil, "onceward=1&key=%s&h:id=%s&h:created_at=%s\n%s", m.Key, m.ID, url.QueryEscape(string(m.Headers[1].Value)), m.Payload))
	})
}

func (r *redisPubSub) send(ctx context.Context, msgs []broker.Message) error {
	if err := r.publish(ctx, msgs); err != nil {
		return err
	}
	return awaitCount(ctx, time.Millisecond, len(msgs), func() (int, error) { return r.stored(ctx, "", "") })
}

func (r *redisPubSub) read(context.Context, string, string, int) error {
	return errors.New("there is nothing to read later on Pub/Sub")
}

// handOver publishes to the consumer alone, once that has subscribed.
func (r *redisPubSub) handOver(ctx context.Context, msgs []broker.Message) error {
	topic := msgs[0].Topic
	err := await(ctx, func() (bool, error) {
		subscribers, err := r.Client.PubSubNumSub(ctx, topic).Result()
		return subscribers[topic] == 2, err
	})
	return errors.Join(err, r.subscriber.Close(), r.publish(ctx, msgs))
}
