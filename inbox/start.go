package inbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/pgerr"
	"github.com/onceward/onceward/internal/retry"
)

// Start is where a group begins in a topic that is new to it. The zero value is
// the earliest message.
type Start struct {
	latest bool
	at     time.Time
	age    time.Duration
}

// Latest starts after the messages that the topic holds when the group first runs.
func Latest() Start { return Start{latest: true} }

// Since starts at the first messages published at or after t, which may not be in the future.
func Since(t time.Time) Start { return Start{at: t} }

// Ago is [Since] for a time that long before the database's clock.
func Ago(age time.Duration) Start { return Start{latest: age == 0, age: age} }

// subscribe makes sure that the consumer can work, and joins its group.
func (c *Consumer) subscribe(ctx context.Context, log *slog.Logger) (broker.Stream, error) {
	sub := broker.Subscription{Group: c.Group, Topics: map[string]broker.Position{}}
	err := retry.While(ctx, log, pgerr.Unavailable, func() error {
		if err := db.Check(ctx, c.Pool); err != nil {
			return err
		}
		// Claiming nothing shows a missing privilege now, not at the first message.
		if _, err := (&applier{pool: c.Pool, group: c.Group}).apply(ctx, nil, 0); err != nil {
			return err
		}
		for _, topic := range c.Topics {
			var err error
			if sub.Topics[topic], err = c.fixStart(ctx, log, topic); err != nil {
				return fmt.Errorf("fix the group's start in %s: %w", topic, err)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	var stream broker.Stream
	err = retry.While(ctx, log, brokerOutage, func() (err error) {
		stream, err = c.Subscriber.Subscribe(ctx, sub)
		return err
	})
	return stream, err
}

func brokerOutage(err error) bool { return !errors.Is(err, broker.ErrTopic) }

const (
	selectStart = `
SELECT now(), (SELECT start FROM onceward.subscription WHERE consumer_group = $1 AND topic = $2)`

	// The update changes nothing. It returns the row of an instance that came first.
	insertStart = `
INSERT INTO onceward.subscription AS s (consumer_group, topic, start) VALUES ($1, $2, $3::text::jsonb)
ON CONFLICT (consumer_group, topic) DO UPDATE SET start = s.start
RETURNING start`
)

// fixStart returns where the group starts in topic. The first instance ever to
// ask resolves From, and its answer is stored for all.
func (c *Consumer) fixStart(ctx context.Context, log *slog.Logger, topic string) (broker.Position, error) {
	var now time.Time
	var start broker.Position
	if err := c.Pool.QueryRow(ctx, selectStart, c.Group, topic).Scan(&now, &start); err != nil || start != nil {
		return start, err
	}

	at := c.From.at
	if c.From.age > 0 {
		at = now.Add(-c.From.age)
	}
	if at.After(now) {
		return nil, fmt.Errorf("the time %s is in the future", at.Format(time.RFC3339))
	}
	start = broker.Position{}
	if c.From.latest || !at.IsZero() {
		err := retry.While(ctx, log, brokerOutage, func() (err error) {
			start, err = c.Subscriber.Locate(ctx, topic, at)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	text, err := json.Marshal(start)
	if err != nil {
		return nil, err
	}

	var stored broker.Position
	options := pgx.TxOptions{IsoLevel: pgx.ReadCommitted, CommitQuery: commitDurably}
	err = pgx.BeginTxFunc(ctx, c.Pool, options, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, insertStart, c.Group, topic, string(text)).Scan(&stored)
	})
	return stored, err
}
