// Package position keeps where a consumer group stands, in the database that takes its effects.
package position

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/pgrun"
)

// Group is a consumer group and its two servers.
type Group struct {
	Pool       *pgxpool.Pool
	Subscriber broker.Subscriber
	Name       string
}

// GroupName returns the name under which an instance is a group of its own, or group if there is no instance.
func GroupName(group, instance string) string {
	if instance == "" {
		return group
	}
	return group + "@" + instance
}

// Target is a place in a topic. The zero value is its beginning.
type Target struct {
	Latest bool
	At     time.Time
	Age    time.Duration // before the database's clock
}

// since returns the time before which t leaves messages out, which is nil for the beginning.
func (t Target) since(now time.Time) *time.Time {
	if t.Latest || t.Age > 0 {
		return new(now.Add(-t.Age))
	} else if t.At.IsZero() {
		return nil
	}
	return &t.At
}

// BrokerError is an error that came from the broker.
type BrokerError struct{ Err error }

func (e BrokerError) Error() string { return e.Err.Error() }
func (e BrokerError) Unwrap() error { return e.Err }

var errNoLog = fmt.Errorf("%w: it keeps no messages once they are read", broker.ErrUnsupported)

const (
	selectStarted = `SELECT now(), EXISTS (SELECT FROM onceward.subscription WHERE consumer_group = $1 AND topic = $2)`

	// Of instances that start at once, only the first stores its answer.
	insertStart = `
WITH started AS (
    INSERT INTO onceward.subscription (consumer_group, topic, since, adopted) VALUES ($1, $2, $5, $6) ON CONFLICT DO NOTHING RETURNING *
)
INSERT INTO onceward.position (consumer_group, topic, partition, next_offset)
SELECT consumer_group, topic, given.* FROM started, unnest($3::text[], $4::bigint[]) given ON CONFLICT DO NOTHING`

	selectPosition = `SELECT partition, next_offset FROM onceward.position WHERE consumer_group = $1 AND topic = $2`

	savePosition = `
INSERT INTO onceward.position AS p (consumer_group, topic, partition, next_offset, finished)
SELECT $1::text, topic, partition, next, int8multirange(int8range(first, next))
FROM unnest($3::text[], $4::text[], $5::bigint[], $6::bigint[]) given (topic, partition, first, next)
WHERE onceward.epoch($1::text) = $2::text ORDER BY topic, partition
ON CONFLICT (consumer_group, topic, partition) DO UPDATE SET next_offset = excluded.next_offset, finished = p.finished + excluded.finished`
)

// Start fixes where the group begins in a topic that is new to it, once for all
// instances. A group that another program has run goes on where that stopped:
// the inbox does not know the earlier messages, and would apply them again.
func (g Group) Start(ctx context.Context, topic string, from Target, log *slog.Logger) error {
	stored, keeps := g.Subscriber.(broker.Log)
	if !keeps && (from.Age > 0 || !from.At.IsZero()) {
		return BrokerError{fmt.Errorf("%w, so a group cannot start at a time or an age", errNoLog)}
	}
	now, started, err := g.started(ctx, topic)
	if err != nil || started {
		return err
	} else if !keeps {
		return g.storeStart(ctx, topic, nil, from.since(now), false)
	}
	start, err := locate(ctx, stored, topic, from, now)
	if err != nil {
		return err
	}
	foreign, own, err := stored.Acknowledged(ctx, g.Name, topic)
	if err != nil {
		return BrokerError{err}
	}
	if own && (from.Latest || from.Age > 0) {
		log.Warn("the broker knows this group and the database does not, as after a restore from before its first start; "+
			"to apply earlier messages again, stop the group and seek back", "topic", topic)
	}
	if maps.Copy(start, foreign); len(foreign) > 0 {
		return g.storeStart(ctx, topic, start, &now, true)
	}
	return g.storeStart(ctx, topic, start, from.since(now), false)
}

func (g Group) storeStart(ctx context.Context, topic string, start broker.Position, since *time.Time, adopted bool) error {
	partitions, offsets := columns(start)
	return pgrun.Batch(ctx, g.Pool, "store the start", func(batch *pgx.Batch) {
		batch.Queue(insertStart, g.Name, topic, partitions, offsets, since, adopted)
	})
}

func (g Group) started(ctx context.Context, topic string) (now time.Time, started bool, err error) {
	err = pgrun.Batch(ctx, g.Pool, "look up the group", func(batch *pgx.Batch) {
		batch.Queue(selectStarted, g.Name, topic).QueryRow(pgrun.Scan(&now, &started))
	})
	return now, started, err
}

func locate(ctx context.Context, stored broker.Log, topic string, target Target, now time.Time) (broker.Position, error) {
	at := target.At
	switch {
	case target.Latest:
	case target.Age > 0:
		at = now.Add(-target.Age)
	case at.IsZero():
		at = time.Unix(0, 0)
	case at.After(now):
		return nil, fmt.Errorf("the time %s is in the future", at.Format(time.RFC3339))
	}
	located, err := stored.Locate(ctx, topic, at)
	if err != nil {
		return nil, BrokerError{err}
	}
	position := broker.Position{}
	maps.Copy(position, located)
	return position, nil
}

func columns(p broker.Position) (partitions []string, offsets []int64) {
	partitions = slices.Sorted(maps.Keys(p))
	for _, partition := range partitions {
		offsets = append(offsets, p[partition])
	}
	return partitions, offsets
}

// Load returns the group's saved position in a topic.
func (g Group) Load(ctx context.Context, topic string) (broker.Position, error) {
	position := broker.Position{}
	return position, pgrun.Batch(ctx, g.Pool, "load the group's position", func(batch *pgx.Batch) {
		batch.Queue(selectPosition, g.Name, topic).Query(func(rows pgx.Rows) error {
			var partition string
			var offset int64
			_, err := pgx.ForEachRow(rows, []any{&partition, &offset}, func() error { position[partition] = offset; return nil })
			return err
		})
	})
}

// QueueSave adds to batch the saving of spans, which does nothing unless the database is still in epoch.
func (g Group) QueueSave(batch *pgx.Batch, epoch string, spans []broker.Span) {
	var topics, partitions []string
	var firsts, nexts []int64
	for _, s := range spans {
		topics, partitions = append(topics, s.Topic), append(partitions, s.Partition)
		firsts, nexts = append(firsts, s.First), append(nexts, s.Next)
	}
	batch.Queue(savePosition, g.Name, epoch, topics, partitions, firsts, nexts)
}
