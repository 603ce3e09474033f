// Package republish puts published messages back in line, for a broker that has lost them.
package republish

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/internal/pgrun"
	"github.com/onceward/onceward/internal/shown"
)

// Request selects the published messages that match all of its fields.
type Request struct {
	IDs   []string
	Topic string
	// Since and Until bound the time of publishing.
	Since, Until *time.Time

	// Force also takes messages that a later one of their key has superseded.
	Force  bool
	DryRun bool
}

// Outcome is what became of a message.
type Outcome string

// The outcomes.
const (
	Queued     Outcome = "queued"
	Superseded Outcome = "superseded"
	Waiting    Outcome = "waiting" // it is in line already
	Erased     Outcome = "erased"
)

// Message is a message that a request selected.
type Message struct {
	shown.Name
	Outcome Outcome `json:"outcome"`
}

// selection judges the selected messages, and unless $6 is true stamps them
// afresh in the order that they were last sent. One is superseded if its key has a
// message outside the selection that was sent later or is about to be.
//
// Receipts are read from the first that can matter. The count on each outbox
// row keeps retention from it, and a row that retention has just taken drops out.
const selection = `
WITH sent AS (
    SELECT id, max(nth) AS nth, bool_or(settled_at >= coalesce($3::timestamptz, '-infinity') AND settled_at <= coalesce($4::timestamptz, 'infinity')) AS in_range
    FROM (
        SELECT id, settled_at, row_number() OVER (ORDER BY settled_at, serial, place) AS nth
        FROM onceward.receipt, unnest(ids) WITH ORDINALITY given (id, place)
        WHERE outcome = 'published'
            AND settled_at >= coalesce((SELECT min(created_at) FROM onceward.outbox WHERE id = ANY ($1::text[]::uuid[])), $3::timestamptz, '-infinity')
    ) s GROUP BY id
), waiting AS (
    SELECT id FROM onceward.pending
    UNION SELECT outbox_id FROM onceward.parked WHERE outbox_id IS NOT NULL
    UNION SELECT id FROM onceward.scheduled WHERE deliver_at <= now()
), known AS (
    SELECT id, nth, topic, coalesce(key_bytes, convert_to(key, 'UTF8')) AS key, waiting.id IS NOT NULL AS waits, erased_at,
        coalesce(in_range, false) AND (id = ANY ($1::text[]::uuid[])) IS NOT FALSE AS selected
    FROM sent FULL JOIN waiting USING (id) JOIN onceward.outbox USING (id)
    WHERE $2::text IN ('', topic)
), judged AS (
    SELECT *, key IS NOT NULL AND bool_or(waits OR NOT selected)
        OVER (PARTITION BY topic, key ORDER BY nth DESC NULLS FIRST) AS superseded
    FROM known
), chosen AS (
    SELECT nth, id, topic, key, CASE WHEN erased_at IS NOT NULL THEN 'erased' WHEN waits THEN 'waiting'
        WHEN superseded AND NOT $5::boolean THEN 'superseded' ELSE 'queued' END AS outcome
    FROM judged WHERE selected
), counted AS (
    UPDATE onceward.outbox o SET republished = republished + 1 FROM chosen c WHERE c.outcome = 'queued' AND NOT $6::boolean AND o.id = c.id
    RETURNING c.nth, o.id, o.size, o.topic
), queued AS (
    INSERT INTO onceward.pending (id, size, topic) SELECT id, size, topic FROM counted ORDER BY nth
)
SELECT c.id::text, c.topic, c.key, c.outcome FROM chosen c LEFT JOIN counted USING (id)
WHERE c.outcome <> 'queued' OR $6::boolean OR counted.id IS NOT NULL ORDER BY c.nth`

// Lock waits for any republishing under way. Two at once could both find a message published, and queue it twice.
const Lock = `SELECT pg_advisory_xact_lock('onceward.receipt'::regclass::integer, 0)`

// Run queues what r selects for the relay, all or nothing, and calls each with every selected message.
func Run(ctx context.Context, pool *pgxpool.Pool, r Request, each func(Message) error) error {
	if len(r.IDs) == 0 {
		r.IDs = nil
	}
	err := pgrun.Command(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, Lock+";"+pgrun.Housekeeping); err != nil {
			return err
		}
		var m Message
		var key []byte
		rows, _ := tx.Query(ctx, selection, r.IDs, r.Topic, r.Since, r.Until, r.Force, r.DryRun) // ForEachRow reports the error
		_, err := pgx.ForEachRow(rows, []any{&m.ID, &m.Topic, &key, &m.Outcome}, func() error {
			m.Name = shown.NewName(m.ID, m.Topic, key)
			return each(m)
		})
		return err
	})
	if err != nil {
		return fmt.Errorf("republish: %w", err)
	}
	return nil
}
