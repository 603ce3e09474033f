package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/internal/testenv"
	"github.com/onceward/onceward/tests/chaos/checker"
)

// rocketMQ has its proxy before the broker. No fault is aimed at the name server.
type rocketMQ struct {
	single
	server *testenv.RocketMQ
}

func (r *rocketMQ) start(ctx context.Context) (err error) {
	r.server, err = testenv.NewRocketMQ(ctx, testenv.Options{Local: true, Proxied: true, Settings: map[string]string{"maxMessageSize": strconv.Itoa(topicLimit)}})
	if err != nil {
		return err
	}
	r.node = &r.server.Node
	return r.server.CreateTopic(ctx, topic, partitions)
}

func (r *rocketMQ) limitsSize() bool { return true }

func (r *rocketMQ) raiseLimit(ctx context.Context) error {
	return r.server.Configure(ctx, "maxMessageSize", strconv.Itoa(4*topicLimit))
}

// lag needs the database, since the broker has no offsets of the group. A position ends in six check digits.
func (r *rocketMQ) lag(ctx context.Context, consumerDB *pgxpool.Pool) (int, error) {
	puller, err := r.server.Puller(ctx, "lag", topic)
	if err != nil {
		return 0, err
	}
	defer puller.Close()
	stored, err := puller.Stored()
	if err != nil {
		return 0, err
	}
	var finished int
	err = consumerDB.QueryRow(ctx, "SELECT sum(ceil(next_offset / 1e6))::bigint FROM onceward.position").Scan(&finished)
	return stored - finished, err
}

func (r *rocketMQ) read(ctx context.Context) (messages []checker.Message, err error) {
	puller, err := r.server.Puller(ctx, "witness", topic)
	if err != nil {
		return nil, err
	}
	defer puller.Close()
	for _, queue := range puller.Queues {
		err := puller.Read(ctx, *queue, func(stored *primitive.MessageExt) error {
			m, err := decode(stored.GetProperty("id"), stored.GetShardingKey(), stored.Body)
			messages = append(messages, m)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("queue %d: %w", queue.QueueId, err)
		}
	}
	return messages, nil
}
