package main

import (
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/db"
)

//go:embed schema.sql
var schema string

// outboxTable is where a contender's messages are written: a table, and its columns for topic, key and payload.
type outboxTable struct {
	name    pgx.Identifier
	columns []string
}

var (
	ourOutbox      = outboxTable{pgx.Identifier{"onceward", "outbox"}, []string{"topic", "key", "payload"}}
	textbookOutbox = outboxTable{pgx.Identifier{"textbook_outbox"}, []string{"topic", "key", "payload"}}
	debeziumOutbox = outboxTable{pgx.Identifier{"debezium_outbox"}, []string{"aggregatetype", "aggregateid", "payload"}}
)

func (t outboxTable) insert() string {
	return fmt.Sprintf("INSERT INTO %s (%s) VALUES ($1, $2, $3)", t.name.Sanitize(), strings.Join(t.columns, ", "))
}

// database holds every contender's tables. Its pool is the benchmark's own.
type database struct {
	*pgxpool.Pool
	bench *bench
	name  string
	addr  string // through which a contender reaches it
}

func (b *bench) newDatabase(ctx context.Context) (*database, error) {
	d, err := b.createDatabase(ctx, "")
	if err != nil {
		return nil, err
	}
	if err := db.Migrate(ctx, d.Pool); err != nil {
		return nil, err
	}
	return d, d.do(ctx, schema)
}

// clone copies d, which is much quicker than filling another.
func (d *database) clone(ctx context.Context) (*database, error) {
	d.Reset()
	return d.bench.createDatabase(ctx, "TEMPLATE "+d.name+" STRATEGY FILE_COPY")
}

func (b *bench) createDatabase(ctx context.Context, options string) (d *database, err error) {
	d = &database{bench: b, name: b.newName(), addr: b.postgres.Addr}
	if _, err := b.server.Exec(ctx, "CREATE DATABASE "+d.name+" "+options); err != nil {
		return nil, fmt.Errorf("create a database, which takes PostgreSQL 15 or later: %w", err)
	}
	if d.Pool, err = d.connect(ctx, writers); err != nil {
		return nil, err
	}
	b.databases[d] = true
	return d, nil
}

func (d *database) url() string {
	return strings.Replace(d.bench.postgres.URL, d.bench.postgres.Addr+"/postgres", d.addr+"/"+d.name, 1)
}

func (d *database) connect(ctx context.Context, conns int) (*pgxpool.Pool, error) {
	return pgxpool.New(ctx, fmt.Sprintf("%s&pool_max_conns=%d", d.url(), conns))
}

func (d *database) drop(ctx context.Context) error {
	delete(d.bench.databases, d)
	d.Close()
	_, err := d.bench.server.Exec(ctx, "DROP DATABASE "+d.name+" (FORCE)")
	return err
}

// do runs statements, each in a transaction of its own.
func (d *database) do(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if _, err := d.Exec(ctx, sql); err != nil {
			return fmt.Errorf("%.40s: %w", sql, err)
		}
	}
	return nil
}

func (d *database) count(ctx context.Context, sql string, args ...any) (n int, err error) {
	err = d.QueryRow(ctx, sql, args...).Scan(&n)
	return n, err
}

// bytesEach returns what tables take on disk, with their indexes, for each of so many messages.
func (d *database) bytesEach(ctx context.Context, messages int, tables ...string) (float64, error) {
	bytes, err := d.count(ctx, "SELECT sum(pg_total_relation_size(t))::bigint FROM unnest($1::text[]::regclass[]) t", tables)
	return float64(bytes) / float64(messages), err
}

// load commits a workload in transactions of 1,000, on two connections that share the keys.
func (d *database) load(ctx context.Context, table outboxTable, topic string, w workload) error {
	const loaders, transaction = 2, 1000
	group, ctx := errgroup.WithContext(ctx)
	for loader := range loaders {
		group.Go(func() error {
			for n := 0; n < w.messages; {
				rows := 0
				_, err := d.CopyFrom(ctx, table.name, table.columns, pgx.CopyFromFunc(func() ([]any, error) {
					for ; n < w.messages && rows < transaction; n++ {
						if w.keyNumber(n)%loaders == loader {
							row := []any{topic, w.key(n), w.payload(n)}
							n, rows = n+1, rows+1
							return row, nil
						}
					}
					return nil, nil
				}))
				if err != nil {
					return fmt.Errorf("fill %s: %w", table.name, err)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// backlog is a database to be cloned, whose outbox holds a workload for a topic.
type backlog struct {
	*database
	workload
	topic string
}

// newBacklog vacuums the backlog, as autovacuum would have while it grew.
func (b *bench) newBacklog(ctx context.Context, table outboxTable, w workload) (backlog, error) {
	d, err := b.newDatabase(ctx)
	if err != nil {
		return backlog{}, err
	}
	topic := b.newName()
	if err := d.load(ctx, table, topic, w); err != nil {
		return backlog{}, err
	}
	return backlog{d, w, topic}, d.do(ctx, "VACUUM ANALYZE "+table.name.Sanitize()+", onceward.pending")
}
