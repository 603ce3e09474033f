package inbox

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/onceward/onceward/internal/pgerr"
)

var (
	errTxEnded   = errors.New("a handler must not commit or roll back: the consumer ends the transaction")
	errSwallowed = errors.New("the handler ignored a SQL error, which aborted the transaction: return the error, or use a savepoint")
	errRowsOpen  = errors.New("the handler left the results of a query unread: close its rows")
)

// handlerTx is a batch's transaction as its handler gets it. The server refuses
// a handler's COMMIT, but that, like a ROLLBACK, ends the transaction, and each
// later statement would commit by itself, with no claim. handlerTx stops those.
type handlerTx struct {
	pgx.Tx
	ended bool
}

// lend runs a handler, and returns its error or else what it did wrong.
func (t *handlerTx) lend(handler func() error) error {
	err := catchPanic(handler)
	switch conn := t.Conn().PgConn(); {
	case err != nil:
		return err
	case conn.IsBusy():
		return errRowsOpen
	case t.ended || conn.TxStatus() == 'I':
		return errTxEnded
	case conn.TxStatus() == 'E':
		return errSwallowed
	}
	return nil
}

// explainCommit names the cause when the guard cursor is gone, which is how a
// handler that began a transaction of its own shows.
func explainCommit(err error) error {
	if pgerr.Code(err) == "34000" {
		return errTxEnded
	}
	return err
}

// open returns the transaction. If the server has ended it, pgx is told, and
// answers every call with [pgx.ErrTxClosed].
func (t *handlerTx) open(ctx context.Context) pgx.Tx {
	if conn := t.Conn().PgConn(); !t.ended && conn.TxStatus() == 'I' {
		t.ended = true
		_ = t.Tx.Rollback(ctx)
	}
	return t.Tx
}

func (t *handlerTx) Commit(ctx context.Context) error { return t.Rollback(ctx) }

func (t *handlerTx) Rollback(ctx context.Context) error {
	t.ended = true
	_ = t.Tx.Rollback(ctx)
	return errTxEnded
}

func (t *handlerTx) Begin(ctx context.Context) (pgx.Tx, error) { return t.open(ctx).Begin(ctx) }

func (t *handlerTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return t.open(ctx).Exec(ctx, sql, args...)
}

func (t *handlerTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return t.open(ctx).Query(ctx, sql, args...)
}

func (t *handlerTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return t.open(ctx).QueryRow(ctx, sql, args...)
}

func (t *handlerTx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	return t.open(ctx).SendBatch(ctx, b)
}

func (t *handlerTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	return t.open(ctx).CopyFrom(ctx, table, columns, rows)
}
