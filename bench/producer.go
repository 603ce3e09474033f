package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

const (
	producer         subject = "Onceward's outbox table"
	producerTextbook subject = "Textbook outbox table"

	writers = 16
)

// producers measures what the outbox table costs the service that writes to it.
func (b *bench) producers(ctx context.Context) error {
	w := b.usual(100_000)
	return b.compare(
		contender{producer, func() (sample, error) { return b.commit(ctx, ourOutbox, "onceward.pending", w) }},
		contender{producerTextbook, func() (sample, error) { return b.commit(ctx, textbookOutbox, "textbook_outbox", w) }},
	)
}

// commit commits each message with a business row. Each must leave a row in the table waiting.
func (b *bench) commit(ctx context.Context, table outboxTable, waiting string, w workload) (sample, error) {
	d, err := b.newDatabase(ctx)
	if err != nil {
		return nil, err
	}
	insert := table.insert()
	var next atomic.Int64
	write := func(ctx context.Context, tx pgx.Tx, n int) error {
		if _, err := tx.Exec(ctx, "INSERT INTO purchase (customer, amount) VALUES ($1, $2)", w.key(n), n); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, insert, "purchases", w.key(n), w.payload(n))
		return err
	}
	s, err := b.metered(ctx, w.messages, func() (sample, error) {
		began := time.Now()
		group, ctx := errgroup.WithContext(ctx)
		for range writers {
			group.Go(func() error {
				for n := int(next.Add(1)) - 1; n < w.messages; n = int(next.Add(1)) - 1 {
					if err := pgx.BeginFunc(ctx, d, func(tx pgx.Tx) error { return write(ctx, tx, n) }); err != nil {
						return err
					}
				}
				return nil
			})
		}
		err := group.Wait()
		return sample{rate: float64(w.messages) / time.Since(began).Seconds()}, err
	})
	if err != nil {
		return nil, err
	}
	t := newTally(w)
	t.arrived, err = d.count(ctx, "SELECT count(*) FROM "+waiting)
	return s, errors.Join(err, t.complete(), d.drop(ctx))
}
