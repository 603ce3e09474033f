package workload

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Progress is how far the orders have come.
type Progress struct{ Committed, Pending, Effects int }

const selectProgress = `
SELECT (SELECT count(*) FROM shop.orders), (SELECT count(*) FROM onceward.pending), (SELECT count(*) FROM shop.effect)`

// ReadProgress is cheap enough to poll.
func ReadProgress(ctx context.Context, pool *pgxpool.Pool) (Progress, error) {
	rows, _ := pool.Query(ctx, selectProgress)
	return pgx.CollectOneRow(rows, pgx.RowToStructByPos[Progress])
}

// Figures is the final count.
type Figures struct {
	Committed  int // orders
	Delivered  int // messages that reached the inbox, duplicates included
	Duplicates int // of those, the ones that it dropped
	Effects    int
	Lost       int // orders without an effect
	OutOfOrder int // effects that do not follow the one of their key's previous commit
}

const selectFigures = `
SELECT (SELECT count(*) FROM shop.orders),
    (SELECT coalesce(sum(deliveries), 0) FROM onceward.inbox),
    (SELECT coalesce(sum(deliveries - 1), 0) FROM onceward.inbox),
    (SELECT count(*) FROM shop.effect),
    (SELECT count(*) FROM (SELECT message_id FROM shop.orders EXCEPT SELECT message_id FROM shop.effect) lost),
    (SELECT count(*) FROM (
        SELECT o.nth, lag(o.nth, 1, 0) OVER (PARTITION BY e.key ORDER BY e.seq) AS previous
        FROM shop.effect e JOIN shop.orders o USING (message_id)
    ) steps WHERE nth <> previous + 1)`

// Count reads the figures from the database.
func Count(ctx context.Context, pool *pgxpool.Pool) (Figures, error) {
	rows, _ := pool.Query(ctx, selectFigures)
	return pgx.CollectOneRow(rows, pgx.RowToStructByPos[Figures])
}

// Right reports whether exactly the committed orders, of which there should be
// so many, took effect: each once, and each key in commit order.
func (f Figures) Right(committed int) bool {
	return f.Committed == committed && f.Effects == committed && f.Delivered-f.Duplicates == committed &&
		f.Lost == 0 && f.OutOfOrder == 0
}
