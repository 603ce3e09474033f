package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/onceward/onceward/inbox"
)

// crowd is how many workers share how many accounts.
type crowd struct{ accounts, workers int }

// The last has as many workers as three processes would.
var crowds = []crowd{{10_000, defaultWorkers}, {100, defaultWorkers}, {100, partitions}}

func (s subject) in(c crowd) subject {
	return subject(fmt.Sprintf("%s, %s accounts, %d workers", s, number(float64(c.accounts)), c.workers))
}

// transfers is the worst case for batches: messages of different keys update the same rows.
func (b *bench) transfers(ctx context.Context) error {
	f, err := b.newFeed(ctx, b.usual(60_000), partitions)
	if err != nil {
		return err
	}
	var contenders []contender
	for _, crowd := range crowds {
		add := func(name subject, c consumer) {
			contenders = append(contenders, contender{name.in(crowd), func() (sample, error) { return b.transfer(ctx, f, crowd.accounts, c) }})
		}
		add(sqlFunction, function("record_transfer", "--workers", strconv.Itoa(crowd.workers)))
		add(goHandler, embedded(inbox.Consumer{Handler: recordTransfer, Workers: crowd.workers}))
		add(inboxTextbook, textbookInbox(recordTransfer, crowd.workers))
	}
	return b.compare(contenders...)
}

func (b *bench) transfer(ctx context.Context, f feed, accounts int, c consumer) (sample, error) {
	d, err := b.newDatabase(ctx)
	if err != nil {
		return nil, err
	}
	err = d.do(ctx,
		fmt.Sprintf("ALTER DATABASE %s SET bench.accounts = %d", d.name, accounts),
		fmt.Sprintf("INSERT INTO account (id) SELECT generate_series(0, %d)", accounts-1))
	if err != nil {
		return nil, err
	}
	s, err := d.apply(ctx, f, c)
	if err != nil {
		return nil, err
	}

	var balances []int
	expected := make([]int, accounts)
	for n := range f.messages {
		payer, payee := parties(n)
		expected[payer%accounts]--
		expected[payee%accounts]++
	}
	if err := d.QueryRow(ctx, "SELECT array_agg(balance ORDER BY id) FROM account").Scan(&balances); err != nil {
		return nil, err
	} else if !slices.Equal(balances, expected) {
		return nil, fmt.Errorf("%w: the balances are wrong", errVoid)
	}
	return s, d.drop(ctx)
}
