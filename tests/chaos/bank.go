package main

import (
	"context"
	crand "crypto/rand"
	"encoding/base64"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/internal/retry"
	"github.com/onceward/onceward/tests/chaos/checker"
)

const (
	writers      = 8
	asyncWriters = 2 // of those
	maxTransfers = 8 // in a transaction

	// Accounts count from 1. The hot ones get a quarter of the traffic, so that writers meet on them.
	accounts    = 1000
	hotAccounts = 10
	// These two are not hot: most of their messages stay parked until the repair.
	poisonAccount   = accounts - 1
	oversizeAccount = accounts
)

// bank is the producer. Each transfer makes two messages, a debit and a credit.
type bank struct {
	pool *pgxpool.Pool

	mu                       sync.Mutex
	committed                int // as far as the writers know
	acknowledged, rolledBack []uuid.UUID
}

// booking is the arguments of the SQL function book.
type booking struct {
	accounts []int
	amounts  []int64
	defects  []checker.Defect
	padding  string
	rollBack bool
	// async commits are visible before they are durable. A crash may lose one,
	// and then its messages must not have been published.
	async bool
}

func (b *booking) transfer(from, to int, amount int64, debit, credit checker.Defect) {
	b.accounts = append(b.accounts, from, to)
	b.amounts = append(b.amounts, -amount, amount)
	b.defects = append(b.defects, debit, credit)
}

func randomBooking(r *rand.Rand) *booking {
	account := func() int {
		if r.IntN(4) == 0 {
			return 1 + r.IntN(hotAccounts)
		}
		return 1 + r.IntN(accounts)
	}
	defect := func() checker.Defect {
		switch r.IntN(1000) {
		case 0:
			return checker.FailsOnce
		case 1:
			return checker.FailsTwice
		}
		return checker.Healthy
	}
	b := &booking{rollBack: r.IntN(10) == 0}
	for range 1 + r.IntN(maxTransfers) {
		b.transfer(account(), account(), 1+r.Int64N(1000), defect(), defect())
	}
	return b
}

// plantDefects commits a poison and an oversize message, each with a healthy
// one of its key before it and after it, and two flaky ones, which a small run might lack.
func (b *bank) plantDefects(ctx context.Context, oversize bool) error {
	noise := make([]byte, topicLimit*5/4) // too large however it is compressed
	crand.Read(noise)
	planted := &booking{padding: base64.StdEncoding.EncodeToString(noise)}
	planted.transfer(1, 2, 1, checker.FailsOnce, checker.FailsTwice)
	planted.transfer(poisonAccount, oversizeAccount, 2, checker.Healthy, checker.Healthy)
	if oversize {
		planted.transfer(poisonAccount, oversizeAccount, 3, checker.Poison, checker.Oversize)
	} else {
		planted.transfer(poisonAccount, oversizeAccount, 3, checker.Poison, checker.Healthy)
	}
	planted.transfer(poisonAccount, oversizeAccount, 4, checker.Healthy, checker.Healthy)
	return b.book(ctx, planted)
}

// write books transfers until so many messages are committed. rate gives the messages a second to aim at.
func (b *bank) write(ctx context.Context, messages int, seed uint64, rate func() float64) error {
	group, ctx := errgroup.WithContext(ctx)
	for writer := range uint64(writers) {
		group.Go(func() error {
			r := rand.New(rand.NewPCG(seed, 1+writer))
			for lastSuccess := time.Now(); b.written() < messages; {
				next, began := randomBooking(r), time.Now()
				next.async = writer < asyncWriters
				pause := time.Duration(float64(writers*len(next.accounts)) / rate() * float64(time.Second))
				switch err := b.book(ctx, next); {
				case err == nil && next.rollBack:
					continue
				case err == nil:
					lastSuccess = time.Now()
				case time.Since(lastSuccess) > patience:
					return fmt.Errorf("book transfers: %w", err)
				default: // The outcome may be unknown, so the booking is not repeated.
					pause = 100 * time.Millisecond
				}
				if !retry.Sleep(ctx, pause-time.Since(began)) {
					return context.Cause(ctx)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (b *bank) book(ctx context.Context, k *booking) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	tx, err := b.pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	var ids []uuid.UUID
	if err := tx.QueryRow(ctx, "SELECT book($1, $2, $3, $4, $5)", topic, k.accounts, k.amounts, k.defects, k.padding).Scan(&ids); err != nil {
		return err
	}
	if k.async {
		if _, err := tx.Exec(ctx, "SET LOCAL synchronous_commit = off"); err != nil {
			return err
		}
	}
	if !k.rollBack {
		if err := tx.Commit(ctx); err != nil {
			return err
		}
	}
	b.record(k, ids)
	return nil
}

func (b *bank) record(k *booking, ids []uuid.UUID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if k.rollBack {
		b.rolledBack = append(b.rolledBack, ids...)
		return
	}
	b.committed += len(ids)
	if !k.async {
		b.acknowledged = append(b.acknowledged, ids...)
	}
}

func (b *bank) written() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.committed
}

// topUp makes up for the asynchronous commits that were lost. It is for after the faults.
func (b *bank) topUp(ctx context.Context, messages int, seed uint64) error {
	// The pool may hold connections to a server that has crashed.
	b.pool.Reset()
	if err := b.pool.QueryRow(ctx, "SELECT sum(version) FROM account").Scan(&b.committed); err != nil {
		return fmt.Errorf("count the ledger: %w", err)
	}
	return b.write(ctx, messages, seed, func() float64 { return math.Inf(1) })
}
