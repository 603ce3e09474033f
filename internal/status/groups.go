package status

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/pgrun"
	"github.com/onceward/onceward/internal/position"
	"github.com/onceward/onceward/internal/shown"
)

// Group is a consumer group.
type Group struct {
	Group string `json:"group"`
	// HandledAt is when it last finished a message, and Delay how long after that had fallen due.
	HandledAt *time.Time     `json:"last_handled_at"`
	Delay     *shown.Seconds `json:"last_delay_seconds"`
	Topics    []GroupTopic   `json:"topics"`
}

// GroupTopic is where a group stands in a topic.
type GroupTopic struct {
	Topic string `json:"topic"`
	// Lag is the messages that wait in the broker. It is nil unless the broker was asked, and could tell.
	Lag *int64 `json:"lag"`
	Parking
}

const selectGroups = `
SELECT consumer_group, handled_at, CASE WHEN handled_at IS NOT NULL THEN greatest(extract(epoch FROM handled_at - origin_at), 0)::float8 END,
    topic, ` + parkingColumns + `
FROM onceward.subscription s
LEFT JOIN LATERAL (
    SELECT handled_at, origin_at FROM onceward.inbox i
    WHERE i.consumer_group = s.consumer_group AND origin_at IS NOT NULL AND handled_at IS NOT NULL
        AND greatest(handled_at, origin_at) <= (SELECT clock_timestamp())
    ORDER BY greatest(handled_at, origin_at) DESC LIMIT 1
) last ON true
LEFT JOIN (` + parkedOf + ` WHERE ` + ofGroup + ` GROUP BY consumer_group, topic) parked USING (consumer_group, topic)
LEFT JOIN (` + deadOf + ` AND ` + ofGroup + ` GROUP BY consumer_group, topic) dead USING (consumer_group, topic)
WHERE ` + ofGroup + ` ORDER BY consumer_group, topic`

const ofGroup = `consumer_group > '' AND ($1::text = '' OR consumer_group = $1::text)`

// OfGroups counts what the database knows of one group, or of all if name is empty.
func OfGroups(ctx context.Context, pool *pgxpool.Pool, name string) ([]Group, error) {
	groups := []Group{}
	err := pgrun.Look(ctx, pool, func(tx pgx.Tx) error {
		var g Group
		var t GroupTopic
		rows, _ := tx.Query(ctx, selectGroups, name) // ForEachRow reports the error
		_, err := pgx.ForEachRow(rows, []any{&g.Group, &g.HandledAt, &g.Delay, &t.Topic, &t.Parked, &t.Dead, &t.OldestParked}, func() error {
			if len(groups) == 0 || groups[len(groups)-1].Group != g.Group {
				groups = append(groups, g)
			}
			last := &groups[len(groups)-1]
			last.Topics = append(last.Topics, t)
			return nil
		})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("count the groups' messages: %w", err)
	}
	return groups, nil
}

// AddLag asks the broker for each lag in groups. After an error, the others are still set.
func AddLag(ctx context.Context, pool *pgxpool.Pool, inspector broker.Inspector, groups []Group) error {
	var asking errgroup.Group
	asking.SetLimit(4)
	defer func() { _ = asking.Wait() }()
	for _, g := range groups {
		for i := range g.Topics {
			t := &g.Topics[i]
			saved, err := position.Group{Pool: pool, Name: g.Group}.Load(ctx, t.Topic)
			if err != nil {
				return err
			}
			asking.Go(func() error {
				ctx, cancel := context.WithTimeout(ctx, pgrun.Timeout)
				defer cancel()
				if lag, err := inspector.Lag(ctx, g.Group, t.Topic, saved); err == nil {
					t.Lag = &lag
				} else if !errors.Is(err, broker.ErrUnsupported) {
					return fmt.Errorf("ask the broker for the lag in %s: %w", t.Topic, err)
				}
				return nil
			})
		}
	}
	return asking.Wait()
}
