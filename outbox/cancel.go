package outbox

import (
	"context"
	"fmt"

	"github.com/google/uuid"

	"github.com/onceward/onceward/db"
)

// Cancel withdraws a message whose DeliverAt has not come, if tx commits. It
// returns false if the message is due, unknown or already cancelled.
func Cancel(ctx context.Context, tx db.Tx, id uuid.UUID) (cancelled bool, err error) {
	if err := tx.QueryRow(ctx, "SELECT onceward.cancel($1::text::uuid)", id.String()).Scan(&cancelled); err != nil {
		return false, fmt.Errorf("cancel message %s: %w", id, err)
	}
	return cancelled, nil
}
