// Package erase removes what the messages of one key hold, and keeps their ids.
package erase

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/pgrun"
	"github.com/onceward/onceward/internal/republish"
)

// Request names a key.
type Request struct {
	Topic  string
	Key    []byte
	DryRun bool
}

// Result counts messages.
type Result struct {
	Erased int `json:"erased"`
	// Withdrawn are those of them that were still to be published or handled. Without their content, they never will be.
	Withdrawn int `json:"withdrawn"`
	// Elsewhere are the key's parked and discarded messages in this database that belong to another group, or to the other side.
	Elsewhere int `json:"elsewhere"`
}

const (
	ofKey = `topic = $1::text AND coalesce(key_bytes, convert_to(key, 'UTF8')) = $2::bytea`

	eraseOutbox = `
WITH erased AS (
    UPDATE onceward.outbox
    SET key = NULL, key_bytes = NULL, payload = NULL, payload_bytes = NULL, headers = NULL, idempotency_key = NULL, erased_at = now()
    WHERE ` + ofKey + ` RETURNING id
)
SELECT ARRAY(TABLE erased)`

	// The receipts are what has retention delete the rows in time.
	withdraw = `
WITH pending AS (DELETE FROM onceward.pending WHERE id = ANY ($1::uuid[]) RETURNING id),
scheduled AS (DELETE FROM onceward.scheduled WHERE id = ANY ($1::uuid[]) RETURNING id),
parked AS (DELETE FROM onceward.parked WHERE outbox_id = ANY ($1::uuid[]) RETURNING outbox_id, lane),
gone AS (SELECT id, row_number() OVER () AS nth FROM (TABLE pending UNION TABLE scheduled UNION SELECT outbox_id FROM parked) ids),
recorded AS (
    INSERT INTO onceward.receipt (settled_at, outcome, ids) SELECT clock_timestamp(), 'erased', array_agg(id) FROM gone GROUP BY nth / 1000
)
SELECT (SELECT count(*) FROM gone), ARRAY(SELECT DISTINCT lane FROM parked)`

	selectLanes = `
SELECT consumer_group, array_agg(DISTINCT lane) FROM onceward.parked
WHERE topic = $1::text AND key = $2::bytea AND consumer_group <> '' AND $3::text IN ('', consumer_group) GROUP BY consumer_group`

	eraseDiscarded = `UPDATE onceward.discarded SET key = NULL, error = NULL, erased_at = now() WHERE topic = $1::text AND key = $2::bytea AND `

	countElsewhere = `
SELECT (SELECT count(*) FROM onceward.parked WHERE topic = $1::text AND key = $2::bytea)
    + (SELECT count(*) FROM onceward.discarded WHERE topic = $1::text AND key = $2::bytea)`
)

// Outbox erases a key on the sending side.
func Outbox(ctx context.Context, pool *pgxpool.Pool, r Request) (Result, error) {
	return r.run(ctx, pool, func(tx pgx.Tx) (done Result, lanes []parking.Lane, err error) {
		var ids []pgtype.UUID
		var batch pgx.Batch
		batch.Queue(republish.Lock)
		batch.Queue(pgrun.Housekeeping)
		batch.Queue(eraseOutbox, r.Topic, r.Key).QueryRow(pgrun.Scan(&ids))
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return done, nil, err
		}
		// The relay waits for this lock, so it is taken only after the slow search.
		var outlived int // discards whose outbox rows are pruned
		batch = pgx.Batch{}
		batch.Queue(parking.LockRelay)
		batch.Queue(withdraw, ids).QueryRow(pgrun.Scan(&done.Withdrawn, &lanes))
		batch.Queue(`WITH erased AS (`+eraseDiscarded+`consumer_group = '' RETURNING message_id)
SELECT count(*) FROM erased WHERE message_id::uuid <> ALL ($3::uuid[])`, r.Topic, r.Key, ids).QueryRow(pgrun.Scan(&outlived))
		err = tx.SendBatch(ctx, &batch).Close()
		done.Erased = len(ids) + outlived
		return done, lanes, err
	})
}

// Inbox erases a key for one group, or for all if that is empty. Its parked messages
// are discarded, so their ids stay in the inbox, and another delivery is dropped.
func Inbox(ctx context.Context, pool *pgxpool.Pool, group string, r Request) (Result, error) {
	return r.run(ctx, pool, func(tx pgx.Tx) (done Result, lanes []parking.Lane, err error) {
		type lot struct {
			Group string
			Lanes []parking.Lane
		}
		rows, _ := tx.Query(ctx, selectLanes, r.Topic, r.Key, group) // CollectRows reports the error
		lots, err := pgx.CollectRows(rows, pgx.RowToStructByPos[lot])
		if err != nil {
			return done, nil, err
		}
		for _, l := range lots {
			n, err := parking.Lot{Group: l.Group}.DiscardIn(ctx, tx, parking.Filter{Topic: r.Topic, Key: r.Key})
			if err != nil {
				return done, nil, err
			}
			done.Withdrawn, lanes = done.Withdrawn+n, append(lanes, l.Lanes...)
		}
		erased, err := tx.Exec(ctx, eraseDiscarded+`consumer_group <> '' AND $3::text IN ('', consumer_group)`, r.Topic, r.Key, group)
		done.Erased = int(erased.RowsAffected())
		return done, lanes, err
	})
}

var errDryRun = errors.New("a dry run")

func (r Request) run(ctx context.Context, pool *pgxpool.Pool, erase func(pgx.Tx) (Result, []parking.Lane, error)) (done Result, err error) {
	var lanes []parking.Lane
	err = pgrun.Insist(ctx, pool, func(tx pgx.Tx) (err error) {
		if done, lanes, err = erase(tx); err == nil {
			err = tx.QueryRow(ctx, countElsewhere, r.Topic, r.Key).Scan(&done.Elsewhere)
		}
		if err == nil && r.DryRun {
			return errDryRun
		}
		return err
	})
	if errors.Is(err, errDryRun) {
		return done, nil
	} else if err != nil {
		return Result{}, fmt.Errorf("erase: %w", err)
	}
	// A lane's name is a hash of the key, and a dead one would hold the key's next message.
	return done, parking.Lot{Pool: pool}.Release(ctx, lanes)
}
