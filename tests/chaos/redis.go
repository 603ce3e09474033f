package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/onceward/onceward/internal/testenv"
	"github.com/onceward/onceward/tests/chaos/checker"
)

type redisStream struct {
	single
	client *redis.Client
}

func (r *redisStream) start(ctx context.Context) error {
	server, err := testenv.NewRedis(ctx, testenv.Options{Local: true, Proxied: true})
	if err == nil {
		r.node, r.client = &server.Node, server.Client
	}
	return err
}

// Redis cannot be set to refuse less than 1 MiB.
func (r *redisStream) limitsSize() bool                 { return false }
func (r *redisStream) raiseLimit(context.Context) error { return nil }

func (r *redisStream) lag(ctx context.Context, _ *pgxpool.Pool) (int, error) {
	groups, err := r.client.XInfoGroups(ctx, topic).Result()
	if err != nil || len(groups) != 1 {
		return 0, errors.Join(err, fmt.Errorf("the stream has %d groups", len(groups)))
	}
	unread, err := r.client.XRangeN(ctx, topic, "("+groups[0].LastDeliveredID, "+", 100_000).Result()
	return int(groups[0].Pending) + len(unread), err
}

func (r *redisStream) read(ctx context.Context) (messages []checker.Message, err error) {
	for start := "-"; ; {
		entries, err := r.client.XRangeN(ctx, topic, start, "+", 10_000).Result()
		if err != nil || len(entries) == 0 {
			return messages, err
		}
		for _, e := range entries {
			m, err := decode(fmt.Sprint(e.Values["h:id"]), fmt.Sprint(e.Values["key"]), fmt.Append(nil, e.Values["payload"]))
			if err != nil {
				return nil, fmt.Errorf("entry %s: %w", e.ID, err)
			}
			messages, start = append(messages, m), "("+e.ID
		}
	}
}
