package parking

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/internal/pgrun"
)

// Lot is the parked messages of one consumer group, or of the relay if Group is "".
type Lot struct {
	Pool  *pgxpool.Pool
	Group string
}

// Lease is how long picked lanes are kept from other processes. It only saves
// work: two that retry one lane both go through it in order.
const Lease = 10 * time.Second

// LockRelay keeps a deposed relay's parking apart from its successor's, from an erasure,
// and from a read of scheduled messages, which would pass over the locked rows.
const LockRelay = `SELECT pg_advisory_xact_lock('onceward.hold'::regclass::integer, 0)`

const (
	dueLanes = `SELECT lane FROM onceward.hold
    WHERE consumer_group = $1::text AND retry_at <= now() AND (topic = ANY ($2::text[])) IS NOT FALSE
        AND (leased_until BETWEEN now() AND now() + make_interval(secs => 2 * $4::float8)) IS NOT TRUE`

	pickLanes = `
UPDATE onceward.hold SET leased_until = now() + make_interval(secs => $4::float8)
WHERE lane = ANY (coalesce(
    nullif(ARRAY(` + dueLanes + ` AND slow AND $5::boolean ORDER BY retry_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED), '{}'),
    ARRAY(` + dueLanes + ` AND NOT slow ORDER BY retry_at LIMIT $3::integer FOR NO KEY UPDATE SKIP LOCKED)
))
RETURNING lane, slow`

	selectWait = `
SELECT extract(epoch FROM min((
    SELECT retry_at FROM onceward.hold WHERE consumer_group = $1::text AND slow = kind AND retry_at > now() ORDER BY retry_at LIMIT 1
)) - now())::float8
FROM (VALUES (false), (true)) kinds (kind)`

	renewLane = `
UPDATE onceward.hold SET leased_until = now() + make_interval(secs => $2::float8)
WHERE lane = (SELECT lane FROM onceward.hold WHERE lane = $1::uuid FOR NO KEY UPDATE SKIP LOCKED)`

	// Fronts is a FROM item, p. It has the first $2 rows of each of the lanes $1, up to $3 bytes in all.
	Fronts = `(
    SELECT * FROM (
        SELECT p.*, sum(p.size) OVER (ORDER BY p.place ROWS UNBOUNDED PRECEDING) - p.size AS bytes_before
        FROM onceward.hold h, LATERAL (
            SELECT * FROM onceward.parked WHERE lane = h.lane AND place >= h.head ORDER BY place LIMIT $2::integer
        ) p
        WHERE h.lane = ANY ($1::uuid[])
    ) p WHERE bytes_before < $3::integer
) p`
)

// Picked is the lanes that a process has leased.
type Picked struct {
	Lanes []Lane
	// Slow means that it is one lane, whose first message has timed out before.
	Slow bool
	// Wait is the time until another lane falls due, or else the patience given.
	Wait time.Duration
}

// Pick leases lanes that are due, within topics unless that is nil: one that is
// slow if slowToo allows it, or else up to n that are not.
func (l Lot) Pick(ctx context.Context, topics []string, n int, slowToo bool, patience time.Duration) (Picked, error) {
	p := Picked{Wait: patience}
	var seconds pgtype.Float8
	err := pgrun.Batch(ctx, l.Pool, "look for parked messages that are due", func(batch *pgx.Batch) {
		batch.Queue(pgrun.CommitLazily)
		batch.Queue(pickLanes, l.Group, topics, n, Lease.Seconds(), slowToo).Query(func(rows pgx.Rows) error {
			var lane Lane
			_, err := pgx.ForEachRow(rows, []any{&lane, &p.Slow}, func() error { p.Lanes = append(p.Lanes, lane); return nil })
			return err
		})
		batch.Queue(selectWait, l.Group).QueryRow(pgrun.Scan(&seconds))
	})
	if seconds.Valid && seconds.Float64 < patience.Seconds() {
		p.Wait = time.Duration(seconds.Float64 * float64(time.Second))
	}
	return p, err
}

// Renew extends the lease on a lane.
func (l Lot) Renew(ctx context.Context, lane Lane) error {
	return pgrun.Batch(ctx, l.Pool, "renew the lease on parked messages", func(batch *pgx.Batch) {
		batch.Queue(pgrun.CommitLazily)
		batch.Queue(renewLane, lane, Lease.Seconds())
	})
}

// FirstPlace is the place of the first message in the lane of the hold h. It
// looks below the head only when nothing is above, since that walks dead rows.
const FirstPlace = `coalesce(
    (SELECT place FROM onceward.parked WHERE lane = h.lane AND place >= h.head ORDER BY place LIMIT 1),
    (SELECT place FROM onceward.parked WHERE lane = h.lane ORDER BY place LIMIT 1))`

// unblocked says that the lane of the hold h does not start with a message that has failed.
const unblocked = `((SELECT error FROM onceward.parked WHERE lane = h.lane AND place = ` + FirstPlace + `) IS NULL)`

// release takes three statements, because the one that finds a lane empty must
// begin after its hold is locked. The first marks the holds that it could lock.
// A lane that is still due goes to the back of the line. One whose first message
// has never failed is due, whatever a rival has charged to the message before it.
var release = []string{
	`UPDATE onceward.hold SET leased_until = '-infinity'
WHERE lane = ANY (ARRAY(SELECT lane FROM onceward.hold WHERE lane = ANY ($1::uuid[]) FOR UPDATE SKIP LOCKED))`,

	`DELETE FROM onceward.hold h WHERE lane = ANY ($1::uuid[]) AND leased_until = '-infinity' AND ` + FirstPlace + ` IS NULL`,

	`UPDATE onceward.hold h SET leased_until = NULL, head = coalesce(` + FirstPlace + `, head),
    retry_at = CASE WHEN retry_at < now() OR ` + unblocked + ` THEN now() ELSE retry_at END, slow = slow AND NOT ` + unblocked + `
WHERE lane = ANY (ARRAY(SELECT lane FROM onceward.hold WHERE lane = ANY ($1::uuid[]) FOR NO KEY UPDATE SKIP LOCKED))`,
}

// Release ends the lease on lanes, and the holds of those that are empty.
func (l Lot) Release(ctx context.Context, lanes []Lane) error {
	return pgrun.Batch(ctx, l.Pool, "release parked keys", func(batch *pgx.Batch) {
		for _, sql := range release {
			batch.Queue(sql, lanes)
		}
	})
}
