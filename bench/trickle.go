package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/internal/retry"
)

// trickle is a workload whose messages are committed one by one, and timed on their way.
type trickle struct {
	feed
	db     *database
	insert string

	// When each message's COMMIT was sent, a reader of the topic had it, and its
	// effect was committed. applied is nil if there is no consumer.
	sent, read, applied []time.Time
}

func (d *database) newTrickle(ctx context.Context, table outboxTable, w workload, consumed bool) (*trickle, error) {
	t := &trickle{
		feed: feed{w, d.bench.newName()}, db: d, insert: table.insert(),
		sent: make([]time.Time, w.messages), read: make([]time.Time, w.messages),
	}
	if consumed {
		t.applied = make([]time.Time, w.messages)
	}
	return t, errors.Join(d.bench.createTopic(ctx, t.topic, partitions), d.do(ctx, "TRUNCATE effect"))
}

// run sends the first message and waits until it is through, which shows that
// the contenders have started. Then it calls sendRest, and waits for those.
func (t *trickle) run(ctx context.Context, sendRest func(context.Context) error) error {
	group, watching := errgroup.WithContext(ctx)
	group.Go(func() error {
		return t.db.bench.read(watching, t.topic, t.workload, func(n int) { t.read[n] = time.Now() })
	})
	group.Go(func() error {
		if err := t.send(watching, 0); err != nil {
			return err
		}
		if err := t.awaitFirst(watching); err != nil {
			return err
		}
		return sendRest(watching)
	})
	if err := group.Wait(); err != nil || t.applied == nil {
		return err
	}

	if err := t.db.awaitPosition(ctx, t.feed); err != nil {
		return err
	}
	if _, err := t.db.checkEffects(ctx, t.workload); err != nil {
		return err
	}
	return t.db.QueryRow(ctx, "SELECT array_agg(pg_xact_commit_timestamp(xmin) ORDER BY n) FROM effect").Scan(&t.applied)
}

func (t *trickle) awaitFirst(ctx context.Context) error {
	return awaitCount(ctx, 10*time.Millisecond, 1, func() (int, error) {
		if t.applied != nil {
			return t.db.count(ctx, "SELECT count(*) FROM effect")
		}
		return t.db.bench.stored(ctx, t.topic)
	})
}

func (t *trickle) send(ctx context.Context, n int) error {
	return pgx.BeginFunc(ctx, t.db, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, t.insert, t.topic, t.key(n), t.payload(n))
		t.sent[n] = time.Now()
		return err
	})
}

// sendRest keeps to a schedule, however slow the contender is. The gaps are
// random, so that they cannot fall in step with its polling.
func (t *trickle) sendRest(ctx context.Context, perSecond float64) error {
	const senders = 8
	began := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	for sender := range senders {
		group.Go(func() error {
			due := began
			for n := 1; n < t.messages; n++ {
				due = due.Add(time.Duration(rand.New(random(n, 4)).ExpFloat64() / perSecond * float64(time.Second)))
				if t.keyNumber(n)%senders != sender {
					continue
				}
				retry.Sleep(ctx, time.Until(due))
				if err := t.send(ctx, n); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// delays returns the percentiles of the messages from first up to end.
func (t *trickle) delays(first, end int) sample {
	percentiles := func(until []time.Time) (p50, p99 float64) {
		var ms []float64
		for n := first; n < end; n++ {
			ms = append(ms, until[n].Sub(t.sent[n]).Seconds()*1000)
		}
		return percentile(ms, 0.5), percentile(ms, 0.99)
	}
	s := sample{}
	if s[topicP50], s[topicP99] = percentiles(t.read); t.applied != nil {
		s[effectP50], s[effectP99] = percentiles(t.applied)
	}
	return s
}
