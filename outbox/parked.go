package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/pgrun"
)

const (
	selectHeld = `SELECT lane FROM onceward.hold WHERE lane = ANY ($1::uuid[])`

	selectFronts = `
SELECT 0::bigint, p.parked_at, ` + entryColumns + `, false, p.lane, p.attempts
FROM (SELECT lane, place, parked_at, attempts, size, outbox_id AS id FROM ` + parking.Fronts + `) p` + joinMessage + `
ORDER BY p.place`

	// The update changes nothing, but locks a hold that exists.
	insertHolds = `
INSERT INTO onceward.hold (lane, consumer_group, topic)
SELECT DISTINCT lane, '', topic FROM unnest($1::uuid[], $2::text[]) given (lane, topic) ORDER BY lane
ON CONFLICT (lane) DO UPDATE SET head = 0 WHERE false`

	// An entry that another relay has already taken is left to moveToKeyLane.
	insertParked = `
WITH given AS (
    SELECT * FROM unnest($1::uuid[], $2::bigint[], $3::boolean[], $4::uuid[], $5::text[], $6::bytea[], $7::integer[])
        WITH ORDINALITY given (id, stamp, scheduled, lane, topic, key, size, nth)
), ` + takeEntries + `
INSERT INTO onceward.parked (lane, consumer_group, topic, message_id, key, size, outbox_id)
SELECT lane, '', topic, id, key, size, id FROM given WHERE (id IN (TABLE pending UNION ALL TABLE scheduled)) IS TRUE ORDER BY nth
ON CONFLICT (outbox_id) WHERE outbox_id IS NOT NULL DO NOTHING`

	moveToKeyLane = `
UPDATE onceward.parked SET lane = ($2::uuid[])[array_position($1::uuid[], outbox_id)], attempts = 0, error = NULL
WHERE outbox_id = ANY ($1::uuid[]) AND lane NOT IN (SELECT unnest($2::uuid[]))`

	chargeParked = `
WITH charged AS (
    UPDATE onceward.parked
    SET (attempts, error) = (SELECT ($2::integer[])[nth], ($3::text[])[nth] FROM array_position($1::uuid[], outbox_id) nth)
    WHERE outbox_id = ANY ($1::uuid[])
    RETURNING lane, topic, ($4::float8[])[array_position($1::uuid[], outbox_id)] AS seconds
)
INSERT INTO onceward.hold (lane, consumer_group, topic, retry_at)
SELECT DISTINCT ON (lane) lane, '', topic, now() + make_interval(secs => seconds) FROM charged
ON CONFLICT (lane) DO UPDATE SET retry_at = excluded.retry_at`
)

func (s store) lot() parking.Lot { return parking.Lot{Pool: s.pool} }

// held returns which of the keys and topics of rows have a hold.
func (s store) held(ctx context.Context, rows []entry) (map[parking.Lane]bool, error) {
	var lanes []parking.Lane
	topics := map[string]bool{}
	for i := range rows {
		lanes = append(lanes, rows[i].keyLane())
		if topic := rows[i].message.Topic; !topics[topic] {
			lanes, topics[topic] = append(lanes, parking.TopicLane(topic)), true
		}
	}
	held := map[parking.Lane]bool{}
	return held, pgrun.Batch(ctx, s.pool, "look for parked keys", func(batch *pgx.Batch) {
		batch.Queue(selectHeld, lanes).Query(func(rows pgx.Rows) error {
			var lane parking.Lane
			_, err := pgx.ForEachRow(rows, []any{&lane}, func() error { held[lane] = true; return nil })
			return err
		})
	})
}

// fronts returns the first messages of lanes, at most a batch in all.
func (s store) fronts(ctx context.Context, lanes []parking.Lane) (rows []entry, err error) {
	err = pgrun.Batch(ctx, s.pool, "read parked messages", func(batch *pgx.Batch) {
		batch.Queue(selectFronts, lanes, s.batchRows/len(lanes), batchBytes).Query(scanEntries(&rows))
	})
	return rows, err
}

// park makes the moves, in order. Making them twice is the same as once.
func (s store) park(ctx context.Context, moves []move) error {
	var (
		entries             []entry
		lanes, keyLanes     []parking.Lane
		topics, errorTexts  []string
		keys                [][]byte
		sizes, attempts     []int32
		keyedIDs, failedIDs []pgtype.UUID
		seconds             []pgtype.Float8
	)
	for _, m := range moves {
		entries, lanes = append(entries, m.entry), append(lanes, m.to)
		topics, keys, sizes = append(topics, m.message.Topic), append(keys, m.message.Key), append(sizes, m.size)
		if m.to == m.keyLane() {
			keyedIDs, keyLanes = append(keyedIDs, m.id), append(keyLanes, m.to)
		}
		if m.setback != nil {
			failedIDs, attempts = append(failedIDs, m.id), append(attempts, int32(m.setback.Attempts))
			errorTexts, seconds = append(errorTexts, m.setback.Error), append(seconds, m.setback.Seconds())
		}
	}
	ids, stamps, scheduled := addresses(entries)
	return pgrun.Batch(ctx, s.pool, "park messages", func(batch *pgx.Batch) {
		batch.Queue(parking.LockRelay)
		batch.Queue(insertHolds, lanes, topics)
		batch.Queue(insertParked, ids, stamps, scheduled, lanes, topics, keys, sizes)
		batch.Queue(moveToKeyLane, keyedIDs, keyLanes)
		batch.Queue(chargeParked, failedIDs, attempts, errorTexts, seconds)
	})
}
