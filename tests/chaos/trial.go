package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/internal/retry"
	"github.com/onceward/onceward/tests/chaos/checker"
)

// trial takes a system through the phases of a run, and records the history.
type trial struct {
	*system
	config    config
	bank      *bank
	conductor *conductor
	history   checker.History
	charged   map[checker.Parked]bool
}

func newTrial(s *system, c config) *trial {
	b := &bank{pool: s.producer}
	return &trial{
		system: s, config: c, bank: b, charged: map[checker.Parked]bool{},
		conductor: &conductor{system: s, bank: b, messages: c.messages, faults: schedule(c.seed, c.faults)},
	}
}

func (t *trial) run(ctx context.Context) (*checker.History, error) {
	for _, phase := range []func(context.Context) error{t.storm, t.topUp, t.settle, t.mend, t.finish, t.collect} {
		// The history of a run that stalls shows what is stuck, so it goes on.
		if err := phase(ctx); errors.Is(err, errStalled) {
			t.find("%v", err)
		} else if err != nil {
			return nil, err
		}
	}
	return &t.history, nil
}

// storm writes all the messages and injects all the faults.
func (t *trial) storm(ctx context.Context) error {
	if err := t.bank.plantDefects(ctx, t.broker.limitsSize()); err != nil {
		return fmt.Errorf("plant the defects: %w", err)
	}
	group, ctx := errgroup.WithContext(ctx)
	watching, stopWatching := context.WithCancel(ctx)
	group.Go(func() error {
		defer stopWatching()
		return t.bank.write(ctx, t.config.messages, t.config.seed, t.conductor.rate)
	})
	group.Go(func() error { return t.conductor.run(ctx) })
	group.Go(func() error {
		// An attempt that the relay charges leaves no other trace outside its tables.
		for retry.Sleep(watching, 2*time.Second) {
			_, _ = t.readParked(watching) // fails while the database is down
		}
		return nil
	})
	return group.Wait()
}

func (t *trial) topUp(ctx context.Context) error {
	return t.bank.topUp(ctx, t.config.messages, t.config.seed)
}

func (t *trial) readParked(ctx context.Context) ([]checker.Parked, error) {
	parked, err := t.parked(ctx)
	for _, p := range parked {
		if p.Attempts > 0 && !t.charged[p] {
			t.charged[p] = true
			t.history.Charged = append(t.history.Charged, p)
		}
	}
	return parked, err
}

// settle waits until all that is not done is parked behind the two planted
// messages. Connections that were left half open stay so.
func (t *trial) settle(ctx context.Context) error {
	t.say("the faults are over; waiting for all but the stuck accounts")
	return await(ctx, "every message is done or parked", func(ctx context.Context) (left int, err error) {
		behind, err := t.behind(ctx)
		if err != nil {
			return 0, err
		}
		if t.history.ParkedBeforeRepair, err = t.readParked(ctx); err != nil {
			return 0, err
		}
		for _, p := range t.history.ParkedBeforeRepair {
			account, _ := strconv.Atoi(p.Key)
			if (account == poisonAccount || account == oversizeAccount) && p.State != "retrying" {
				behind[account]--
			}
		}
		for _, n := range behind {
			left += max(n, 0)
		}
		return left, nil
	})
}

func (t *trial) mend(ctx context.Context) error {
	t.say("repairing, with %d messages parked", len(t.history.ParkedBeforeRepair))
	if err := t.repair(ctx); err != nil {
		return err
	}
	return await(ctx, "every message is done", func(ctx context.Context) (left int, err error) {
		behind, err := t.behind(ctx)
		if err != nil {
			return 0, err
		}
		for _, n := range behind {
			left += max(n, 0)
		}
		parked, err := t.readParked(ctx)
		return left + len(parked), err
	})
}

// finish stops the programs once the consumers have seen every duplicate: the last one could still double an effect.
func (t *trial) finish(ctx context.Context) error {
	t.say("stopping the programs")
	stopAll(t.relays, syscall.SIGTERM)
	defer stopAll(t.consumers, syscall.SIGTERM)
	return await(ctx, "the group has acknowledged the whole topic", func(ctx context.Context) (int, error) {
		return t.broker.lag(ctx, t.consumer)
	})
}
