package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// The situations that change a subject.
const (
	large           = ", 900 KB messages"
	withSnapshot    = ", old snapshot"
	withoutSnapshot = ", no old snapshot"
	shortBacklog    = ", 1,000,000"
	longBacklog     = ", 10,000,000 with retention"
)

// largeMessages is about memory alone.
func (b *bench) largeMessages(ctx context.Context) error {
	w := b.usual(600)
	w.bytes = 900_000
	l, err1 := b.newBacklog(ctx, ourOutbox, w)
	f, err2 := b.newFeed(ctx, w, partitions)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	return b.compare(
		contender{relay + large, func() (sample, error) { return l.drainByRelay(ctx, b.postgres.Addr) }},
		b.applying(ctx, sqlFunction+large, b.postgres.Addr, f, function("record_effect")),
	)
}

// oldSnapshot gives two databases the same history. In one, a snapshot from
// before it all keeps every dead row from being vacuumed.
func (b *bench) oldSnapshot(ctx context.Context) error {
	held, err1 := b.newDatabase(ctx)
	free, err2 := b.newDatabase(ctx)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	// It takes no transaction id, which would hold back the other database too.
	snapshot, err := held.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		return err
	}
	defer snapshot.Rollback(ctx)
	if _, err := snapshot.Exec(ctx, "SELECT"); err != nil {
		return err
	}
	for _, d := range []*database{held, free} {
		if _, _, err := d.passThrough(ctx, b.usual(3_000_000)); err != nil {
			return err
		}
	}

	for range b.runs {
		for situation, d := range map[subject]*database{withSnapshot: held, withoutSnapshot: free} {
			drained, applied, err := d.passThrough(ctx, b.usual(500_000))
			if err != nil {
				return err
			}
			delays, err := d.steady(ctx, ourOutbox, d.program("relay"), true)
			if err != nil {
				return err
			}
			b.record(relay+situation, drained)
			b.record(sqlFunction+situation, applied)
			b.record(steadyBoth+situation, delays)
		}
	}
	_, err = snapshot.Exec(ctx, "SELECT") // it is still held
	return err
}

// passThrough has the relay drain a workload, and then the consumer apply it.
func (d *database) passThrough(ctx context.Context, w workload) (drained, applied sample, err error) {
	f := feed{w, d.bench.newName()}
	if err := errors.Join(d.load(ctx, ourOutbox, f.topic, w), d.do(ctx, "VACUUM ANALYZE")); err != nil {
		return nil, nil, err
	}
	if drained, err = d.bench.drain(ctx, f.topic, w, d.program("relay")); err != nil {
		return nil, nil, err
	}
	if err := d.do(ctx, "VACUUM ANALYZE onceward.pending"); err != nil {
		return nil, nil, err
	}
	if applied, err = d.apply(ctx, f, function("record_effect")); err != nil {
		return nil, nil, err
	}
	return drained, applied, errors.Join(d.bench.dropTopic(ctx, f.topic), d.do(ctx, "TRUNCATE effect", "VACUUM ANALYZE onceward.inbox"))
}

// longBacklog compares ten times the usual backlog, with pruning beside it, with the usual one without.
func (b *bench) longBacklog(ctx context.Context) error {
	short, long := b.usual(1_000_000), b.usual(10_000_000)
	shortLog, err1 := b.newBacklog(ctx, ourOutbox, short)
	longLog, err2 := b.newBacklog(ctx, ourOutbox, long)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	err := b.compare(
		contender{relay + shortBacklog, func() (sample, error) { return shortLog.drainByRelay(ctx, b.postgres.Addr) }},
		contender{relay + longBacklog, func() (sample, error) {
			return longLog.drainClone(ctx, b.postgres.Addr,
				func(d *database) job { return d.program("relay", "--retention", "1s") },
				func(d *database, s sample) error { return d.notePruned(ctx, s, long, "onceward.outbox") })
		}},
	)
	if err := errors.Join(err, b.clear(ctx)); err != nil {
		return err
	}

	shortFeed, err1 := b.newFeed(ctx, short, partitions)
	longFeed, err2 := b.newFeed(ctx, long, partitions)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	return b.compare(
		b.applying(ctx, sqlFunction+shortBacklog, b.postgres.Addr, shortFeed, function("record_effect")),
		contender{sqlFunction + longBacklog, func() (sample, error) { return b.applyWhilePruning(ctx, longFeed) }},
	)
}

// applyWhilePruning starts from an inbox in which an id has expired for each message that is to come.
func (b *bench) applyWhilePruning(ctx context.Context, f feed) (sample, error) {
	d, err := b.newDatabase(ctx)
	if err != nil {
		return nil, err
	}
	err = d.do(ctx, fmt.Sprintf(`
		INSERT INTO onceward.inbox (consumer_group, topic, message_id, fingerprint, handled_at, origin_at)
		SELECT '%s', '%s', lpad(to_hex(n), 32, '0')::uuid, n, at, at
		FROM (SELECT generate_series(1, %d)) s (n), LATERAL (SELECT now() - interval '20 days' + n * interval '1 ms') t (at)`,
		d.name, f.topic, f.messages), "VACUUM ANALYZE onceward.inbox")
	if err != nil {
		return nil, err
	}
	s, err := d.apply(ctx, f, function("record_effect"))
	if err != nil {
		return nil, err
	}
	return s, errors.Join(d.notePruned(ctx, s, f.workload, "onceward.inbox WHERE handled_at < now() - interval '14 days'"), d.drop(ctx))
}

// notePruned notes how many expired rows, of one for each message, are no longer left.
func (d *database) notePruned(ctx context.Context, s sample, w workload, left string) error {
	n, err := d.count(ctx, "SELECT count(*) FROM "+left)
	s[pruned] = 100 * float64(w.messages-n) / float64(w.messages)
	return err
}
