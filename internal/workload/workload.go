// Package workload writes orders from many connections, and counts in the
// database what became of them. The demo and the end-to-end tests share it.
package workload

import (
	"context"
	_ "embed"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/outbox"
)

// Schema creates the workload's tables and [Function]. It needs the schema onceward.
//
//go:embed schema.sql
var Schema string

// Function is the handler that the consumer is to call.
const Function = "shop.on_order"

// Load is some orders to write, each in its own transaction.
type Load struct {
	Topic                 string
	Orders, Writers, Keys int
	// RollBackEvery rolls back every nth order, if it is not zero.
	RollBackEvery int
}

// Write writes the orders and returns when all have ended.
func (l Load) Write(ctx context.Context, pool *pgxpool.Pool) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range l.Writers {
		group.Go(func() error {
			for n := int(next.Add(1)); n <= l.Orders; n = int(next.Add(1)) {
				if err := l.writeOrder(ctx, pool, n); err != nil {
					return fmt.Errorf("write order %d: %w", n, err)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

const insertOrder = `
WITH customer AS (
    INSERT INTO shop.customer AS c VALUES ($2, 1) ON CONFLICT (key) DO UPDATE SET orders = c.orders + 1 RETURNING orders
)
INSERT INTO shop.orders SELECT $1, $2, orders FROM customer`

// writeOrder enqueues before it takes the customer's lock, as an ORM would. An
// outbox that goes by insert order gets this wrong.
func (l Load) writeOrder(ctx context.Context, pool *pgxpool.Pool, n int) error {
	tx, err := pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)

	key := fmt.Sprintf("customer-%d", rand.N(l.Keys))
	results, err := outbox.Enqueue(ctx, tx, outbox.Message{Topic: l.Topic, Key: key, Payload: fmt.Appendf(nil, `{"order": %d}`, n)})
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, insertOrder, results[0].ID.String(), key); err != nil {
		return err
	}
	if l.RollBackEvery > 0 && n%l.RollBackEvery == 0 {
		return tx.Rollback(ctx)
	}
	return tx.Commit(ctx)
}
