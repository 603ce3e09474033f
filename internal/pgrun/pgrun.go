// Package pgrun runs Onceward's own transactions: those that hold no handler's work.
package pgrun

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/internal/pgerr"
)

const (
	// Timeout ends the wait on a connection that has gone silent.
	Timeout = 10 * time.Second
	// Stuck is how long a step of a few transactions can take before something other than the database is at fault.
	Stuck = time.Minute
)

// Settings opens each transaction. The tables swing between empty and huge, so
// their statistics are always stale. Left to them, the planner turns index
// look-ups into scans.
//
// Even so, it walks the whole of an index to join or aggregate a table that it
// takes for empty. So statements reach rows only by = ANY, LATERAL or ORDER BY
// with LIMIT, and write (x IN (...)) IS TRUE to get a hash and not a join.
const Settings = `SELECT onceward.commit_durably(),
    set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
    set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
    set_config('max_parallel_workers_per_gather', '0', true)`

// CommitLazily is for a transaction whose loss in a crash costs nothing.
const CommitLazily = `SELECT set_config('synchronous_commit', 'off', true)`

// Housekeeping turns off, for the transaction, the guard against changing unpublished messages.
const Housekeeping = `SELECT set_config('onceward.housekeeping', 'on', true)`

// Batch runs the queued statements as one transaction in one round trip, so a
// process that freezes holds no lock. It leaves no state in the session. Its
// error starts with step.
func Batch(ctx context.Context, pool *pgxpool.Pool, step string, queue func(*pgx.Batch)) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	var batch pgx.Batch
	batch.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	batch.Queue(Settings)
	queue(&batch)
	batch.Queue("COMMIT")
	if err := pool.SendBatch(ctx, &batch).Close(); err != nil {
		Reconnect(pool, err)
		return fmt.Errorf("%s: %w", step, err)
	}
	return nil
}

// Command runs an operator's transaction, which may go through whole tables. So
// it is planned as usual, and has no timeout.
func Command(ctx context.Context, pool *pgxpool.Pool, f func(pgx.Tx) error) error {
	options := pgx.TxOptions{IsoLevel: pgx.ReadCommitted, CommitQuery: "SELECT onceward.commit_durably(); COMMIT"}
	return pgx.BeginTxFunc(ctx, pool, options, f)
}

// Insist is [Command], and runs the transaction again if it deadlocks with a relay's or a consumer's.
func Insist(ctx context.Context, pool *pgxpool.Pool, f func(pgx.Tx) error) error {
	for {
		if err := Command(ctx, pool, f); pgerr.Code(err) != "40P01" {
			return err
		}
	}
}

// Look runs an operator's reading on one snapshot, in which a message that moves between tables is seen once.
func Look(ctx context.Context, pool *pgxpool.Pool, f func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{
		BeginQuery: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off; SET LOCAL idle_in_transaction_session_timeout = 0",
	}, f)
}

// Scan returns a callback for [pgx.QueuedQuery.QueryRow].
func Scan(dest ...any) func(pgx.Row) error {
	return func(row pgx.Row) error { return row.Scan(dest...) }
}

// Reconnect empties the pool if err shows a connection that is silent, or that
// leads to a demoted primary. The others will be too, and pgx would keep them.
func Reconnect(pool *pgxpool.Pool, err error) {
	if errors.Is(err, context.DeadlineExceeded) || pgerr.Code(err) == "25006" {
		pool.Reset()
	}
}
