package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/inbox"
)

const (
	sqlFunction   subject = "SQL function"
	batchHandler  subject = "Go batch handler"
	goHandler     subject = "Go handler"
	inboxTextbook subject = "Textbook inbox"
	oneWorker     subject = "1 worker"
	manyWorkers   subject = "16 workers"
)

// consumers has each kind of consumer write one row for each message.
func (b *bench) consumers(ctx context.Context) error {
	many, err1 := b.newFeed(ctx, b.usual(1_000_000), partitions)
	some, err2 := b.newFeed(ctx, b.usual(400_000), partitions)
	few, err3 := b.newFeed(ctx, b.usual(100_000), partitions)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	near := b.postgres.Addr
	return b.compare(
		b.applying(ctx, sqlFunction, near, many, function("record_effect")),
		b.applying(ctx, batchHandler, near, many, embedded(inbox.Consumer{BatchHandler: recordEffects})),
		b.applying(ctx, goHandler, near, some, embedded(inbox.Consumer{Handler: recordEffect})),
		b.applying(ctx, inboxTextbook, near, few, textbookInbox(recordEffect, defaultWorkers)),
	)
}

// workers has a slow handler work on one partition.
func (b *bench) workers(ctx context.Context) error {
	few, err1 := b.newFeed(ctx, b.usual(600), 1)
	many, err2 := b.newFeed(ctx, b.usual(16*600), 1)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	return b.compare(
		b.applying(ctx, oneWorker, b.postgres.Addr, few, embedded(inbox.Consumer{Handler: recordSlowly, Workers: 1})),
		b.applying(ctx, manyWorkers, b.postgres.Addr, many, embedded(inbox.Consumer{Handler: recordSlowly, Workers: 16})),
	)
}

// applying is a contender that applies a feed to a new database, which it reaches through addr.
func (b *bench) applying(ctx context.Context, name subject, addr string, f feed, c consumer) contender {
	return contender{name, func() (sample, error) {
		d, err := b.newDatabase(ctx)
		if err != nil {
			return nil, err
		}
		d.addr = addr
		s, err := d.apply(ctx, f, c)
		if err != nil {
			return nil, err
		}
		s[diskBytes], err = d.bytesEach(ctx, f.messages, "onceward.inbox", "textbook_inbox")
		return s, errors.Join(err, d.drop(ctx))
	}}
}

// apply measures how fast c applies a feed, from the first effect to the last.
func (d *database) apply(ctx context.Context, f feed, c consumer) (sample, error) {
	if err := d.do(ctx, "TRUNCATE effect"); err != nil {
		return nil, err
	}
	s, err := d.bench.metered(ctx, f.messages, func() (sample, error) { return c(ctx, d, f) })
	if err != nil {
		return nil, err
	}
	took, err := d.checkEffects(ctx, f.workload)
	s[rate] = float64(f.messages-1) / took.Seconds()
	return s, err
}

// checkEffects checks that the effects are those of w, and returns the time from the first to the last.
func (d *database) checkEffects(ctx context.Context, w workload) (time.Duration, error) {
	var key string
	var n int
	var at, first time.Time
	t := newTally(w)
	rows, _ := d.Query(ctx, "SELECT key, n, at FROM effect ORDER BY at, nth")
	_, err := pgx.ForEachRow(rows, []any{&key, &n, &at}, func() error {
		if t.arrived == 0 {
			first = at
		}
		return t.add(key, n)
	})
	if err != nil {
		return 0, fmt.Errorf("the effects: %w", err)
	}
	return at.Sub(first), t.complete()
}
