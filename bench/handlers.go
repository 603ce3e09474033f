package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/broker/kafka"
	"github.com/onceward/onceward/inbox"
)

// defaultWorkers is the consumer's default.
const defaultWorkers = 4

// consumer applies all of a feed to a database, and returns when it has.
type consumer func(ctx context.Context, d *database, f feed) (sample, error)

// function is the program "consumer" with a SQL function.
func function(name string, args ...string) consumer {
	return func(ctx context.Context, d *database, f feed) (sample, error) {
		return d.consumeWith(ctx, f, d.program("consumer", append(d.consumerArgs(f.topic, name), args...)...))
	}
}

// The group is named after the database, so that a clone starts from the beginning.
func (d *database) consumerArgs(topic, function string) []string {
	return []string{"--group", d.name, "--topic", topic, "--function", function}
}

// embedded is c, run in this process as a Go service would.
func embedded(c inbox.Consumer) consumer {
	return func(ctx context.Context, d *database, f feed) (sample, error) {
		c.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
		pool, err := d.connect(ctx, 2*max(c.Workers, defaultWorkers)+2)
		if err != nil {
			return nil, err
		}
		defer pool.Close()
		cluster, err := kafka.Open(d.bench.kafka.URL, c.Logger)
		if err != nil {
			return nil, err
		}
		defer cluster.Close()
		c.Pool, c.Subscriber, c.Group, c.Topics = pool, cluster, d.name, []string{f.topic}
		return d.consumeWith(ctx, f, func(ctx context.Context) (sample, error) { return nil, c.Run(ctx) })
	}
}

func (d *database) consumeWith(ctx context.Context, f feed, j job) (sample, error) {
	return during(ctx, func(ctx context.Context) (sample, error) { return nil, d.awaitPosition(ctx, f) }, j)
}

func (d *database) awaitPosition(ctx context.Context, f feed) error {
	return awaitCount(ctx, 200*time.Millisecond, f.messages, func() (int, error) {
		return d.count(ctx, "SELECT coalesce(sum(next_offset), 0)::bigint FROM onceward.position WHERE topic = $1", f.topic)
	})
}

// document is what the Go handlers decode of a payload.
type document struct {
	N int32 `json:"n"`
}

func recordEffect(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
	var doc document
	if err := json.Unmarshal(m.Payload, &doc); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "INSERT INTO effect (key, n) VALUES ($1, $2)", string(m.Key), doc.N)
	return err
}

func recordEffects(ctx context.Context, tx pgx.Tx, msgs []inbox.Message) error {
	keys, numbers := make([]string, len(msgs)), make([]int32, len(msgs))
	for i, m := range msgs {
		var doc document
		if err := json.Unmarshal(m.Payload, &doc); err != nil {
			return err
		}
		keys[i], numbers[i] = string(m.Key), doc.N
	}
	_, err := tx.Exec(ctx, "INSERT INTO effect (key, n, nth) SELECT * FROM unnest($1::text[], $2::integer[]) WITH ORDINALITY", keys, numbers)
	return err
}

func recordSlowly(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
	time.Sleep(5 * time.Millisecond)
	return recordEffect(ctx, tx, m)
}

func recordTransfer(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
	_, err := tx.Exec(ctx, "SELECT transfer($1, $2)", string(m.Key), m.Payload)
	return err
}
