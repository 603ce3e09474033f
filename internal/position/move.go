package position

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/pgrun"
)

// Move is a seek or a reset of one topic.
type Move struct {
	Topic    string
	From, To broker.Position
	since    *time.Time
}

const (
	selectTopics = `SELECT topic FROM onceward.subscription WHERE consumer_group = $1 ORDER BY topic`

	// The lock waits for a consumer that has dropped out of its group with a batch still open.
	// A move to before the group's start makes that its start.
	nextGeneration = `
UPDATE onceward.subscription SET generation = generation + 1,
    since = CASE WHEN since <= $3::timestamptz THEN since WHEN since IS NOT NULL THEN $3::timestamptz END,
    adopted = adopted AND $3::timestamptz IS NOT NULL
WHERE consumer_group = $1 AND topic = $2
RETURNING pg_advisory_xact_lock('onceward.subscription'::regclass::integer, hashtext(consumer_group))`

	setPosition = `
INSERT INTO onceward.position (consumer_group, topic, partition, next_offset)
SELECT $1::text, $2::text, * FROM unnest($3::text[], $4::bigint[])
ON CONFLICT (consumer_group, topic, partition) DO UPDATE SET next_offset = excluded.next_offset`
)

var errImmovable = fmt.Errorf("%w, so a group cannot be moved; `relay republish` sends messages again", errNoLog)

var forget = []string{
	`DELETE FROM onceward.hold WHERE consumer_group = $1 AND topic = $2`,
	`DELETE FROM onceward.inbox WHERE consumer_group = $1 AND topic = $2`,
	`DELETE FROM onceward.position WHERE consumer_group = $1 AND topic = $2`,
	`DELETE FROM onceward.running WHERE consumer_group = $1 AND $2 = ANY (topics)`,
	`UPDATE onceward.subscription SET pruned_to = NULL WHERE consumer_group = $1 AND topic = $2`,
}

// Plan returns the moves that take the group to target in topics, or in all of its topics if none is given.
func (g Group) Plan(ctx context.Context, topics []string, target Target) (moves []Move, err error) {
	stored, keeps := g.Subscriber.(broker.Log)
	if !keeps {
		return nil, errImmovable
	}
	if len(topics) == 0 {
		rows, _ := g.Pool.Query(ctx, selectTopics, g.Name) // CollectRows reports the error
		if topics, err = pgx.CollectRows(rows, pgx.RowTo[string]); err != nil {
			return nil, fmt.Errorf("list the group's topics: %w", err)
		} else if len(topics) == 0 {
			return nil, fmt.Errorf("the group %q has never run on this database", g.Name)
		}
	}
	for _, topic := range topics {
		move := Move{Topic: topic}
		now, started, err := g.started(ctx, topic)
		if err != nil {
			return nil, err
		} else if !started {
			return nil, fmt.Errorf("the group %q has never read the topic %q on this database", g.Name, topic)
		}
		move.since = target.since(now)
		if move.From, err = g.Load(ctx, topic); err != nil {
			return nil, err
		}
		if move.To, err = locate(ctx, stored, topic, target, now); err != nil {
			return nil, err
		} else if len(move.To) == 0 {
			return nil, fmt.Errorf("the broker has no topic %q", topic)
		}
		moves = append(moves, move)
	}
	return moves, nil
}

// Seek makes a move. The inbox keeps its ids, so going back applies only what was never handled.
func (g Group) Seek(ctx context.Context, m Move) error {
	return g.move(ctx, m, func(pgx.Tx) error { return nil })
}

// Reset makes a move and forgets all that the group has done in its topic, so
// that every message from there on takes effect again. Parked messages are
// discarded, since they will be read again; it returns how many.
func (g Group) Reset(ctx context.Context, m Move) (discarded int, err error) {
	err = g.move(ctx, m, func(tx pgx.Tx) (err error) {
		discarded, err = parking.Lot{Group: g.Name}.DiscardIn(ctx, tx, parking.Filter{Topic: m.Topic})
		for _, sql := range forget {
			if err == nil {
				_, err = tx.Exec(ctx, sql, g.Name, m.Topic)
			}
		}
		return err
	})
	return discarded, err
}

// move tells the broker first, which refuses if the group is running. Should the
// rest fail, the group starts at the earlier of the two positions, and loses nothing.
func (g Group) move(ctx context.Context, m Move, also func(pgx.Tx) error) error {
	stored, keeps := g.Subscriber.(broker.Log)
	if !keeps {
		return errImmovable
	}
	if err := stored.Seek(ctx, g.Name, m.Topic, m.To); errors.Is(err, broker.ErrGroupActive) {
		return fmt.Errorf("%w: stop every consumer of %q, and allow a killed one a few seconds to drop out", err, g.Name)
	} else if err != nil {
		return err
	}
	err := pgrun.Command(ctx, g.Pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, nextGeneration, g.Name, m.Topic, m.since); err != nil {
			return err
		}
		if err := also(tx); err != nil {
			return err
		}
		partitions, offsets := columns(m.To)
		_, err := tx.Exec(ctx, setPosition, g.Name, m.Topic, partitions, offsets)
		return err
	})
	if err != nil {
		return fmt.Errorf("store the position in %s: %w", m.Topic, err)
	}
	return nil
}
