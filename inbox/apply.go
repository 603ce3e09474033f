package inbox

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/internal/pgerr"
)

const (
	// A handler that committed would leave the claims of a whole batch with the
	// effects of a part. So any COMMIT fails while this cursor is open.
	//
	// A consumer that freezes, or whose host vanishes, would keep its claims and
	// so block its successor. The server ends a batch that stays idle.
	beginBatch = `BEGIN; DECLARE onceward_guard NO SCROLL CURSOR WITH HOLD FOR SELECT onceward.refuse_commit();
SELECT set_config(name, '%d', true) FROM (VALUES ('idle_in_transaction_session_timeout')) s (name) WHERE current_setting(name) = '0'`
	commitBatch   = `CLOSE onceward_guard; ` + commitDurably
	commitDurably = `SELECT onceward.commit_durably(); COMMIT`

	// Not lock_timeout: EXCEPTION WHEN OTHERS would catch that, and a function
	// could take our impatience for a failure of its own and skip its effect.
	limitStatements = `; SET LOCAL statement_timeout = %d`
)

// applier commits batches.
type applier struct {
	pool         *pgxpool.Pool
	group        string
	handler      Handler
	batchHandler BatchHandler
	// idleLimit ends a transaction that sends nothing for so long, unless the
	// database has a limit of its own.
	idleLimit time.Duration
}

// timing is where a batch spent its time.
type timing struct{ claim, handler time.Duration }

// failure is an error that a batch's messages may have caused.
type failure struct {
	err     error
	culprit *item // nil if it could be any of them
	// disconnected means that the handler may only have noticed an outage.
	disconnected bool
}

func (f *failure) Error() string { return f.err.Error() }
func (f *failure) Unwrap() error { return f.err }

// apply claims the batch, handles its new messages and commits, in one
// transaction. If patience is not zero, it limits each statement.
func (a *applier) apply(ctx context.Context, batch []*item, patience time.Duration) (took timing, err error) {
	options := pgx.TxOptions{BeginQuery: fmt.Sprintf(beginBatch, a.idleLimit.Milliseconds()), CommitQuery: commitBatch}
	if patience > 0 {
		options.BeginQuery += fmt.Sprintf(limitStatements, patience.Milliseconds())
	}
	// Not pool.BeginTx, which gives the connection away as soon as the
	// transaction ends, while the handler may still hold it.
	conn, err := a.pool.Acquire(ctx)
	if err != nil {
		return took, fmt.Errorf("connect: %w", err)
	}
	defer conn.Release()
	tx, err := conn.BeginTx(ctx, options)
	if err != nil {
		return took, fmt.Errorf("begin a transaction: %w", err)
	}
	defer tx.Rollback(ctx)

	began := time.Now()
	fresh, err := claim(ctx, tx, a.group, batch)
	if err != nil {
		return took, err
	}
	took.claim = time.Since(began)

	if culprit, err := a.handle(ctx, &loan{tx: tx, patience: patience}, fresh); err != nil {
		// pgx also closes the connection when a handler's own context ends.
		gaveUp := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
		return took, &failure{err: err, culprit: culprit, disconnected: tx.Conn().IsClosed() && !gaveUp}
	}
	took.handler = time.Since(began) - took.claim

	// If the answer is lost, the next try finds out from the claims.
	if err := tx.Commit(ctx); pgerr.Code(err) != "" {
		return took, &failure{err: fmt.Errorf("commit: %w", explainCommit(err))}
	} else if err != nil {
		return took, fmt.Errorf("commit: %w", err)
	}
	return took, nil
}

func (a *applier) handle(ctx context.Context, l *loan, items []*item) (culprit *item, err error) {
	if a.batchHandler != nil && len(items) > 0 {
		msgs := make([]Message, len(items))
		for i, it := range items {
			msgs[i] = it.Message
		}
		return nil, l.lend(func(tx pgx.Tx) error { return a.batchHandler(ctx, tx, msgs) })
	}
	for _, it := range items {
		if err := l.lend(func(tx pgx.Tx) error { return a.handler(ctx, tx, it.Message) }); err != nil {
			return it, err
		}
	}
	return nil, nil
}

func catchPanic(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return f()
}
