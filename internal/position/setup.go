package position

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// Setup is how a group reads a topic, as its consumers have recorded it.
type Setup struct {
	Group, Topic string
	// Since is set if the group's start left out earlier messages. If it Adopted another program's offsets, that was only some of them.
	Since    *time.Time
	Adopted  bool
	PrunedTo *time.Time
	// Retention is nil if ids are kept for ever.
	Retention *time.Duration
	Tags      []string
	IDFrom    bool
}

const selectSetups = `
SELECT consumer_group, topic, since, adopted, pruned_to, retention, tags, id_from FROM onceward.subscription
WHERE $1::text IN ('', consumer_group) ORDER BY consumer_group, topic`

// Setups returns those of one group, or of all if that is empty.
func Setups(ctx context.Context, tx pgx.Tx, group string) ([]Setup, error) {
	rows, _ := tx.Query(ctx, selectSetups, group) // CollectRows reports the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Setup])
}

// Wants reports whether the group takes a message with this header "tag".
func (s Setup) Wants(tag *string) bool {
	return len(s.Tags) == 0 || tag != nil && slices.Contains(s.Tags, *tag)
}

// receiptDelay is far more than a working relay takes to record what the broker has stored.
const receiptDelay = 10 * time.Second

// StartedAfter reports whether the group's start may have left out a message.
func (s Setup) StartedAfter(due, published time.Time) bool {
	return s.Since != nil && due.Before(*s.Since) && published.Before(s.Since.Add(receiptDelay))
}
