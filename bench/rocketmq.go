package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	producers "github.com/apache/rocketmq-client-go/v2/producer"
	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/testenv"
)

// rocketMQ has one topic at a time.
type rocketMQ struct {
	server *testenv.RocketMQ
	puller testenv.Puller
}

func startRocketMQ(ctx context.Context) (plainClient, *testenv.Node, error) {
	server, err := testenv.NewRocketMQ(ctx, testenv.Options{Local: true, Full: true, Settings: map[string]string{
		// RocketMQ's defaults, which the tests shrink.
		"mappedFileSizeCommitLog": "1073741824", "maxHashSlotNum": "5000000", "maxIndexNum": "20000000",
	}})
	if err != nil {
		return nil, nil, err
	}
	return &rocketMQ{server: server}, &server.Node, nil
}

func (r *rocketMQ) url() string { return r.server.URL }

func (r *rocketMQ) create(ctx context.Context, topic, _ string) (err error) {
	if err := r.server.CreateTopic(ctx, topic, partitions); err != nil {
		return err
	}
	r.puller, err = r.server.Puller(ctx, "plain", topic)
	return err
}

func (r *rocketMQ) drop(ctx context.Context, topic, _ string) error {
	r.puller.Close()
	return r.server.DeleteTopic(ctx, topic)
}

func (r *rocketMQ) stored(context.Context, string, string) (int, error) { return r.puller.Stored() }

// send gives all queues their batches at the same time.
func (r *rocketMQ) send(ctx context.Context, msgs []broker.Message) error {
	client, err := r.server.Producer(producers.NewManualQueueSelector())
	if err != nil {
		return err
	}
	// With no queue this only looks up the route. A send beside that could find half of it.
	_, _ = client.SendSync(ctx, &primitive.Message{Topic: msgs[0].Topic})
	byQueue := make([][]*broker.Message, len(r.puller.Queues))
	for i := range msgs {
		n := int(crc32.ChecksumIEEE(msgs[i].Key)) % len(byQueue)
		byQueue[n] = append(byQueue[n], &msgs[i])
	}
	var group errgroup.Group
	for n, queue := range r.puller.Queues {
		group.Go(func() error {
			for chunk := range slices.Chunk(byQueue[n], 1000) {
				batch := make([]*primitive.Message, len(chunk))
				for i, m := range chunk {
					batch[i] = &primitive.Message{Topic: m.Topic, Queue: queue, Body: m.Payload}
					batch[i].WithProperties(map[string]string{
						"UNIQ_KEY": m.ID, "SHARDING_KEY": string(m.Key), "id": m.ID, "created_at": string(m.Headers[1].Value),
					})
				}
				if result, err := client.SendSync(ctx, batch...); err != nil || result.Status != primitive.SendOK {
					return fmt.Errorf("send to RocketMQ: %v: %w", result, err)
				}
			}
			return nil
		})
	}
	return errors.Join(group.Wait(), client.Shutdown())
}

func (r *rocketMQ) read(ctx context.Context, _, _ string, n int) error {
	if err := await(ctx, func() (bool, error) { stored, err := r.puller.Stored(); return stored == n, err }); err != nil {
		return err
	}
	var group errgroup.Group
	for _, queue := range r.puller.Queues {
		group.Go(func() error { return r.puller.Read(ctx, *queue, func(*primitive.MessageExt) error { return nil }) })
	}
	return group.Wait()
}
