// Demo sends 10,000 orders through the real relay and consumer, kills both on
// the way, and counts what arrived. "make demo" runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/localpg"
	"github.com/onceward/onceward/internal/retry"
	"github.com/onceward/onceward/internal/workload"
)

var load = workload.Load{Topic: "orders", Orders: 10_000, Writers: 8, Keys: 100}

func main() {
	bin := flag.String("bin", "bin", "the directory that holds relay and consumer")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, *bin)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, bin string) error {
	fmt.Println("Starting PostgreSQL and an in-process Kafka (kfake) on 127.0.0.1.")
	postgres, err := localpg.New(ctx)
	if err != nil {
		return err
	}
	defer postgres.Close()
	fmt.Printf("Using %s.\n", postgres.Origin)
	kafka, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(6, load.Topic))
	if err != nil {
		return err
	}
	defer kafka.Close()

	pool, err := pgxpool.New(ctx, postgres.URL+"&pool_max_conns=10")
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := db.Migrate(ctx, pool); err != nil {
		return err
	}
	if _, err := pool.Exec(ctx, workload.Schema); err != nil {
		return err
	}

	env := []string{"ONCEWARD_DATABASE=" + postgres.URL, "ONCEWARD_BROKER=kafka://" + kafka.ListenAddrs()[0]}
	programs := []*program{
		{dir: bin, name: "relay", env: env, killAt: load.Orders / 4},
		{
			dir: bin, name: "consumer", env: env, killAt: load.Orders / 2,
			args: []string{"--group", "billing", "--topic", load.Topic, "--function", workload.Function},
		},
	}
	for _, p := range programs {
		if err := p.start(); err != nil {
			return err
		}
		defer p.kill()
	}

	fmt.Printf("Writing %d orders from %d connections.\n\n", load.Orders, load.Writers)
	err = follow(ctx, pool, programs)
	for _, p := range programs {
		err = errors.Join(err, p.terminate())
	}
	return errors.Join(err, report(ctx, pool))
}

// follow writes the orders and shows their progress until all have taken
// effect, killing each program when its time comes.
func follow(ctx context.Context, pool *pgxpool.Pool, programs []*program) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		if err := load.Write(ctx, pool); err != nil {
			cancel(err)
		}
	}()

	began := time.Now()
	var shown workload.Progress
	shownAt := began
	for retry.Sleep(ctx, 25*time.Millisecond) {
		now, err := workload.ReadProgress(ctx, pool)
		if err != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		stamp := fmt.Sprintf("%5.1fs", time.Since(began).Seconds())
		done := now.Committed == load.Orders && now.Pending == 0 && now.Effects >= load.Orders
		if done || now != shown && time.Since(shownAt) >= 500*time.Millisecond {
			fmt.Printf("%s  committed %5d   published %5d   applied %5d\n", stamp, now.Committed, now.Committed-now.Pending, now.Effects)
			shown, shownAt = now, time.Now()
		}
		for _, p := range programs {
			if err := p.tend(stamp, now.Effects); err != nil {
				return err
			}
		}
		if done {
			return nil
		} else if time.Since(shownAt) > 30*time.Second {
			return errors.New("nothing has moved for 30 seconds")
		}
	}
	return context.Cause(ctx)
}

func report(ctx context.Context, pool *pgxpool.Pool) error {
	f, err := workload.Count(ctx, pool)
	if err != nil {
		return err
	}
	fmt.Printf(`
Counted in the database:
  committed           %6d
  delivered           %6d
  duplicates dropped  %6d
  effects applied     %6d
  lost                %6d
  out of order        %6d
`, f.Committed, f.Delivered, f.Duplicates, f.Effects, f.Lost, f.OutOfOrder)
	if !f.Right(load.Orders) {
		return errors.New("the counts are wrong")
	}
	fmt.Println("\nNothing lost, each effect once, each key in commit order.")
	return nil
}
