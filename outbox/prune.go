package outbox

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/onceward/onceward/internal/pgrun"
	"github.com/onceward/onceward/internal/retention"
)

// pruneOutbox takes the receipts after the time $1 and serial $2 that are older
// than $3 seconds, until they name $4 messages. It deletes those messages, and
// returns where it stopped. Only a finished message has a receipt, so nothing
// that waits is ever reached. A locked message stays, and so does its receipt.
//
// A message that is younger than the receipt has only taken a deleted one's id.
const pruneOutbox = `
WITH expired AS (
    SELECT * FROM (
        SELECT *, sum(messages) OVER (ORDER BY settled_at, serial ROWS UNBOUNDED PRECEDING) - messages AS ids_before
        FROM (
            SELECT * FROM onceward.receipt
            WHERE (settled_at, serial) > ($1::timestamptz, $2::bigint) AND settled_at < now() - make_interval(secs => $3::float8)
            ORDER BY settled_at, serial LIMIT least($4::integer, 500) FOR UPDATE SKIP LOCKED
        ) r
    ) r WHERE ids_before < $4::integer
), named AS MATERIALIZED (
    SELECT settled_at, serial, given.id, given.nth, o.republished,
        CASE WHEN o.republished IS NULL THEN (SELECT created_at <= settled_at FROM onceward.outbox WHERE id = given.id) END AS locked
    FROM expired CROSS JOIN unnest(ids) WITH ORDINALITY given (id, nth) LEFT JOIN LATERAL (
        SELECT republished FROM onceward.outbox WHERE id = given.id AND created_at <= settled_at FOR UPDATE SKIP LOCKED
    ) o ON true
), counted AS MATERIALIZED (
    SELECT id, min(republished) - count(*) AS republished FROM named WHERE republished IS NOT NULL GROUP BY id
), deleted AS (
    DELETE FROM onceward.outbox WHERE id = ANY (ARRAY(SELECT id FROM counted WHERE republished < 0))
), kept AS (
    UPDATE onceward.outbox SET republished = ((SELECT jsonb_object_agg(id, republished) FROM counted) -> id::text)::integer
    WHERE id = ANY (ARRAY(SELECT id FROM counted WHERE republished >= 0))
), remaining AS MATERIALIZED (
    SELECT settled_at, serial, array_agg(id ORDER BY nth) FILTER (WHERE locked) AS ids FROM named GROUP BY settled_at, serial
), spent AS (
    DELETE FROM onceward.receipt WHERE settled_at = ANY (ARRAY(SELECT settled_at FROM remaining))
        AND ((settled_at, serial) IN (SELECT settled_at, serial FROM remaining WHERE ids IS NULL)) IS TRUE
), shortened AS (
    UPDATE onceward.receipt r SET ids = (SELECT ids FROM remaining WHERE settled_at = r.settled_at AND serial = r.serial)
    WHERE settled_at = ANY (ARRAY(SELECT settled_at FROM remaining WHERE ids IS NOT NULL))
        AND ids <> (SELECT ids FROM remaining WHERE settled_at = r.settled_at AND serial = r.serial)
)
SELECT max(settled_at), (array_agg(serial ORDER BY settled_at DESC, serial DESC))[1], count(*) >= least($4::integer, 500) OR sum(messages) >= $4::integer
FROM expired`

// pruning returns the steps of one round.
func (s store) pruning(keep time.Duration) retention.Step {
	settledAt := pgtype.Timestamptz{InfinityModifier: pgtype.NegativeInfinity, Valid: true}
	serial := pgtype.Int8{Valid: true}
	return func(ctx context.Context, rows int) (bool, error) {
		var more pgtype.Bool
		err := pgrun.Batch(ctx, s.pool, "prune the outbox", func(batch *pgx.Batch) {
			batch.Queue(pgrun.Housekeeping)
			batch.Queue(pruneOutbox, settledAt, serial, keep.Seconds(), rows).QueryRow(pgrun.Scan(&settledAt, &serial, &more))
		})
		return more.Bool, err
	}
}
