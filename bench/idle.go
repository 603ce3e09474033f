package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/internal/process"
	"github.com/onceward/onceward/internal/retry"
)

const (
	idleRelay     subject = "idle relay"
	idleConsumer  subject = "idle consumer"
	quietOurs     subject = "after a quiet minute"
	quietDebezium subject = "Debezium after a quiet minute"
)

// idle leaves everyone alone for a minute at a time, and then sends one message.
// Each has a database and a topic of its own, so they can be quiet together.
func (b *bench) idle(ctx context.Context) (err error) {
	ours, err1 := b.newDatabase(ctx)
	theirs, err2 := b.newFollowedDatabase(ctx)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	w := workload{messages: 1 + b.runs, keys: manyKeys, bytes: 256}
	ourTrickle, err1 := ours.newTrickle(ctx, ourOutbox, w, true)
	theirTrickle, err2 := theirs.newTrickle(ctx, debeziumOutbox, w, false)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	relay, err := ours.start("relay")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop("relay", relay)) }()
	consumer, err := ours.start("consumer", ours.consumerArgs(ourTrickle.topic, "record_effect")...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop("consumer", consumer)) }()

	minutes := func(ctx context.Context) error {
		for n := 1; n < w.messages; n++ {
			var relayIdle, consumerIdle sample
			var group errgroup.Group
			quiet := scaled(b, time.Minute) + rand.N(time.Second) // out of step with any polling
			group.Go(func() (err error) { relayIdle, err = ours.idleShare(ctx, "relay", relay, quiet); return err })
			group.Go(func() (err error) { consumerIdle, err = ours.idleShare(ctx, "consumer", consumer, quiet); return err })
			if err := errors.Join(group.Wait(), theirTrickle.send(ctx, n), ourTrickle.send(ctx, n)); err != nil {
				return err
			}
			b.record(idleRelay, relayIdle)
			b.record(idleConsumer, consumerIdle)
		}
		return nil
	}
	_, err = during(ctx, func(ctx context.Context) (sample, error) {
		return nil, theirTrickle.run(ctx, func(ctx context.Context) error { return ourTrickle.run(ctx, minutes) })
	}, theirs.connector)
	for n := 1; n < w.messages && err == nil; n++ {
		b.record(quietOurs, ourTrickle.delays(n, n+1))
		b.record(quietDebezium, theirTrickle.delays(n, n+1))
	}
	return err
}

// idleShare waits for some time, and returns the share of a core that a program and its backends took.
func (d *database) idleShare(ctx context.Context, name string, p *process.Process, wait time.Duration) (sample, error) {
	used := func() (total time.Duration, err error) {
		var backends []int
		err = d.QueryRow(ctx, "SELECT array_agg(pid) FROM pg_stat_activity WHERE datname = $1 AND application_name = $2",
			d.name, "onceward "+name).Scan(&backends)
		if err == nil && len(backends) == 0 {
			err = errors.New(name + " has no connection to the database")
		}
		for _, pid := range append(backends, p.Pid()) {
			own, ownErr := cpuTime(pid)
			total, err = total+own, errors.Join(err, ownErr)
		}
		return total, err
	}
	before, err := used()
	if err != nil {
		return nil, err
	}
	retry.Sleep(ctx, wait)
	after, err := used()
	return sample{idleCPU: 100 * float64(after-before) / float64(wait)}, err
}
