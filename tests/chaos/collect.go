package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/tests/chaos/checker"
)

// collect completes the history. It reads none of Onceward's tables.
func (t *trial) collect(ctx context.Context) (err error) {
	t.say("reading the history")
	h := &t.history
	h.Acknowledged, h.RolledBack = t.bank.acknowledged, t.bank.rolledBack
	if h.ParkedAtEnd, err = t.parked(ctx); err != nil {
		return err
	}
	if h.Topic, err = t.broker.read(ctx); err != nil {
		return fmt.Errorf("read the topic: %w", err)
	}
	rows, _ := t.producer.Query(ctx, "SELECT id, account, amount, version, defect FROM ledger")
	if h.Ledger, err = pgx.CollectRows(rows, pgx.RowToStructByPos[checker.Entry]); err != nil {
		return fmt.Errorf("read the ledger: %w", err)
	}
	rows, _ = t.consumer.Query(ctx, "SELECT id, account, amount, attempt, after_repair FROM effect ORDER BY account, version")
	if h.Effects, err = pgx.CollectRows(rows, pgx.RowToStructByPos[checker.Effect]); err != nil {
		return fmt.Errorf("read the effects: %w", err)
	}
	if h.Balances, err = byAccount[int64](ctx, t.consumer, "SELECT id, balance FROM account WHERE version > 0"); err != nil {
		return fmt.Errorf("read the balances: %w", err)
	}
	for _, pool := range []*pgxpool.Pool{t.producer, t.consumer} {
		p := &h.Privileges
		err := pool.QueryRow(ctx, `
			SELECT $1::name[] || ARRAY(SELECT rolname FROM pg_roles WHERE rolsuper AND pg_has_role(oid, 'MEMBER')),
			       $2::name[] || ARRAY(SELECT extname FROM pg_extension WHERE extname <> 'plpgsql'),
			       ARRAY(SELECT slot_name FROM pg_replication_slots)`,
			p.Superusers, p.Extensions).Scan(&p.Superusers, &p.Extensions, &p.Slots)
		if err != nil {
			return fmt.Errorf("read the privileges: %w", err)
		}
	}
	return nil
}

// behind returns how many more entries than effects each account has.
func (t *trial) behind(ctx context.Context) (map[int]int, error) {
	const versions = "SELECT id, version FROM account"
	behind, err := byAccount[int](ctx, t.producer, versions)
	if err != nil {
		return nil, err
	}
	applied, err := byAccount[int](ctx, t.consumer, versions)
	for account, n := range applied {
		behind[account] -= n
	}
	return behind, err
}

func byAccount[T any](ctx context.Context, pool *pgxpool.Pool, query string) (map[int]T, error) {
	var account int
	var value T
	values := map[int]T{}
	rows, _ := pool.Query(ctx, query)
	_, err := pgx.ForEachRow(rows, []any{&account, &value}, func() error {
		values[account] = value
		return nil
	})
	return values, err
}
