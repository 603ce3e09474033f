package db

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
)

// Tx is an open transaction. A [pgx.Tx] is one as it is, and [SQL] adapts one
// of database/sql.
type Tx interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row

	// Rollback is never called. It is here so that passing a pool or a bare
	// connection, which would not be atomic with anything, does not compile.
	Rollback(ctx context.Context) error
}

// SQLTx is a [*sql.Tx], or a library's type that wraps one.
type SQLTx interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	Rollback() error
}

// SQL adapts a transaction of database/sql, on any PostgreSQL driver.
func SQL(tx SQLTx) Tx { return sqlTx{tx} }

type sqlTx struct{ tx SQLTx }

func (t sqlTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return t.tx.QueryRowContext(ctx, sql, args...)
}

func (t sqlTx) Rollback(context.Context) error { return t.tx.Rollback() }
