// Package db installs and checks the schema onceward, and names the
// transactions that the packages outbox and inbox accept.
package db

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/onceward/onceward/internal/retry"
)

// Version is the schema version that this build works with.
const Version = 5

const (
	versionTable = "onceward.schema_version"

	// migrationLock is "onceward" in ASCII, as an advisory lock id.
	migrationLock int64 = 0x6f6e636577617264
)

//go:embed migrations/*.sql
var migrations embed.FS

// Migrate brings the schema onceward up to [Version]. Any number of processes
// may call it at once, also through PgBouncer. It keeps its history in
// onceward.schema_version, apart from an application's own use of goose.
// If the schema is current, Migrate only reads.
func Migrate(ctx context.Context, pool *pgxpool.Pool) error {
	if err := Check(ctx, pool); !NeedsMigration(err) {
		return err
	}

	// One connection holds the lock while another migrates. The caller's pool
	// may not have two to spare.
	config := pool.Config()
	config.MinConns, config.MinIdleConns, config.MaxConns = 0, 0, 2
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	own, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	defer own.Close()

	holder, err := lock(ctx, own)
	if err != nil {
		return fmt.Errorf("migrate: take the lock: %w", err)
	}
	defer holder.Rollback(ctx)

	if err := apply(ctx, own); err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return nil
}

// lock returns a transaction that holds the migration lock. goose's session
// lock would be lost behind a transaction pooler, and its table lock needs the
// schema to exist. Waiters poll, so that they do not use up a pooler's
// connections while the holder needs a second one.
func lock(ctx context.Context, pool *pgxpool.Pool) (pgx.Tx, error) {
	for {
		tx, err := pool.BeginTx(ctx, pgx.TxOptions{
			BeginQuery: "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0",
		})
		if err != nil {
			return nil, err
		}
		var held bool
		err = tx.QueryRow(ctx, "SELECT pg_try_advisory_xact_lock($1)", migrationLock).Scan(&held)
		if held {
			return tx, nil
		}
		_ = tx.Rollback(ctx)
		if err != nil {
			return nil, err
		}
		if !retry.Sleep(ctx, 100*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}

func apply(ctx context.Context, pool *pgxpool.Pool) error {
	if _, err := pool.Exec(ctx, createSchema); err != nil {
		return fmt.Errorf("create the schema onceward: %w", err)
	}
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	conn := stdlib.OpenDBFromPool(pool)
	defer conn.Close()
	provider, err := goose.NewProvider(goose.DialectPostgres, conn, files,
		goose.WithTableName(versionTable), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

// CREATE SCHEMA IF NOT EXISTS needs the right to create schemas even when an
// administrator has already made this one.
const createSchema = `DO $$ BEGIN
    IF to_regnamespace('onceward') IS NULL THEN CREATE SCHEMA onceward; END IF;
END $$;
`
