package outbox

// beginRelayTx opens each of the relay's transactions. The pending table swings
// between empty and huge, so its statistics are always stale. Left to them, the
// planner turns these index look-ups into scans.
var beginRelayTx = []string{
	`BEGIN ISOLATION LEVEL READ COMMITTED`,
	`SELECT onceward.commit_durably(),
    set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
    set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
    set_config('max_parallel_workers_per_gather', '0', true)`,
}

// selectIdentity names the series that stamps come from. After a failover or a
// restore the same stamps may be drawn again, and a pooler hides the reconnect.
const selectIdentity = `
SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), pg_relation_filenode('onceward.stamp'), oid)
FROM pg_database WHERE datname = current_database()`

// selectBatch reads the spans $1 to $2 in stamp order, stopping after $3 rows
// or the row that reaches $4 bytes.
//
// A row can be visible before it is durable, if its writer committed
// asynchronously. The setval runs only when there are rows, and makes this
// transaction a write, whose commit flushes the log past everything it saw.
const selectBatch = `
SELECT p.stamp, p.id, p.size, o.topic,
    coalesce(o.key_bytes, convert_to(o.key, 'UTF8')),
    coalesce(o.payload_bytes, convert_to(o.payload::text, 'UTF8')),
    convert_to(o.headers::text, 'UTF8'), o.created_at
FROM (
    SELECT *, sum(size) OVER (ORDER BY stamp ROWS UNBOUNDED PRECEDING) - size AS bytes_before
    FROM (
        SELECT p.* FROM unnest($1::bigint[], $2::bigint[]) span (first, last), LATERAL (
            SELECT stamp, id, size FROM onceward.pending
            WHERE stamp BETWEEN span.first AND span.last ORDER BY stamp LIMIT $3::integer
        ) p
        ORDER BY stamp LIMIT $3::integer
    ) p
) p
LEFT JOIN LATERAL (SELECT * FROM onceward.outbox WHERE id = p.id OFFSET 0) o ON true
WHERE p.bytes_before < $4::integer AND (SELECT setval('onceward.flush', 1)) = 1
ORDER BY p.stamp`

// selectLastStamp reads the stamp sequence. If that is past $1 it forces a log
// flush, as above, so that a crash cannot set the sequence back below it.
const selectLastStamp = `
SELECT last FROM (SELECT last_value - (NOT is_called)::integer AS last FROM onceward.stamp) s
WHERE CASE WHEN last > $1::bigint THEN setval('onceward.flush', 1) = 1 ELSE true END`

// selectWriters lists who holds the write lock on the pending table: running
// transactions, then prepared ones.
const selectWriters = `
SELECT array_agg(virtualtransaction) FILTER (WHERE pid IS NOT NULL),
       array_agg(virtualtransaction) FILTER (WHERE pid IS NULL)
FROM pg_locks
WHERE locktype = 'relation' AND relation = 'onceward.pending'::regclass AND mode = 'RowExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// deletePublished removes the pending rows with stamps $1 and ids $2, and
// writes their receipt. The id is compared because a stamp read before a
// failover may now belong to another message.
const deletePublished = `
WITH published AS (
    DELETE FROM onceward.pending p USING unnest($1::bigint[], $2::uuid[]) given (stamp, id)
    WHERE p.stamp = given.stamp AND p.id = given.id
    RETURNING p.id
)
INSERT INTO onceward.receipt (ids) SELECT array_agg(id) FROM published HAVING count(*) > 0`

// selectMissed looks for a pending row below the stamp $1.
const selectMissed = `SELECT min(stamp) FROM onceward.pending WHERE stamp < $1::bigint`

// releaseDue stamps up to $1 scheduled messages that have fallen due.
const releaseDue = `
WITH due AS (
    DELETE FROM onceward.scheduled
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM onceward.scheduled WHERE deliver_at <= now() ORDER BY deliver_at, stamp LIMIT $1::integer
    ))
    RETURNING *
)
INSERT INTO onceward.pending (id, size) SELECT id, size FROM due ORDER BY deliver_at, stamp`
