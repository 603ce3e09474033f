package status

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// QueueStranded is the SQL that queues stranded messages. It is for the schema's owner.
const QueueStranded = "SELECT onceward.queue_stranded();"

// Each message waits or has a receipt, once and then once more for each republishing. Counting both sides
// reads the outbox once. Matching them by id would take many times as long.
const countStranded = `
SELECT greatest(0,
    (SELECT count(*) + coalesce(sum(republished), 0) FROM onceward.outbox)
    - (SELECT count(*) FROM onceward.pending) - (SELECT count(*) FROM onceward.scheduled)
    - (SELECT count(*) FROM onceward.parked WHERE consumer_group = '') - (SELECT coalesce(sum(messages), 0) FROM onceward.receipt))`

// Stranded returns how many messages were inserted while the trigger was off, and are still not queued.
// Each published row that was deleted by hand hides one, until its receipt expires.
func Stranded(ctx context.Context, tx pgx.Tx) (n int64, err error) {
	if err := tx.QueryRow(ctx, countStranded).Scan(&n); err != nil {
		return 0, fmt.Errorf("look for messages that were never queued: %w", err)
	}
	return n, nil
}
