package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/broker/kafka"
	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/pgerr"
	"github.com/onceward/onceward/internal/retry"
)

// serviceFlags are the flags that both run commands have.
type serviceFlags struct {
	Database     string        `help:"PostgreSQL URL or keyword=value string." placeholder:"URL" required:""`
	Broker       string        `help:"Broker URL: kafka://host:port,host:port." placeholder:"URL" required:""`
	Migrate      bool          `help:"Install or upgrade the schema onceward first."`
	DatabaseWait time.Duration `help:"How long to keep trying a database that is out of reach at start-up." default:"10s"`
	Grace        time.Duration `help:"How long work in hand may take after SIGTERM." default:"10s"`
}

// service is a run command's pair of servers.
type service struct {
	*environment
	pool   *pgxpool.Pool
	broker *kafka.Broker
}

// serve calls run once the database is reached and its schema is current.
// Being stopped by a signal, at whatever point, is not an error.
func (f *serviceFlags) serve(ctx context.Context, env *environment, conns int, run func(service) error) error {
	if f.Grace <= 0 {
		return usageError{errors.New("--grace must be more than zero")}
	}
	broker, err := kafka.Open(f.Broker, env.log)
	if err != nil {
		return usageError{fmt.Errorf("--broker: %w", err)}
	}
	defer broker.Close()
	pool, err := openDatabase(ctx, env.program, f.Database, conns)
	if err != nil {
		return err
	}
	defer closeDatabase(pool)

	if err = f.prepareDatabase(ctx, env, pool); err == nil {
		err = run(service{environment: env, pool: pool, broker: broker})
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (f *serviceFlags) prepareDatabase(ctx context.Context, env *environment, pool *pgxpool.Pool) error {
	deadline := time.Now().Add(f.DatabaseWait)
	worthWaiting := func(err error) bool { return pgerr.Unavailable(err) && time.Now().Before(deadline) }
	if err := retry.While(ctx, env.log, worthWaiting, func() error { return pool.Ping(ctx) }); err != nil {
		return fmt.Errorf("connect to the database: %w", err)
	}
	if f.Migrate {
		return db.Migrate(ctx, pool)
	}
	err := db.Check(ctx, pool)
	if db.NeedsMigration(err) {
		return fmt.Errorf("%w: run `%s migrate` with the same --database, or add --migrate to this command", err, env.program)
	}
	return err
}

// awaitBroker waits for as long as it takes, and says why. An outbox is there
// for the times when the broker is down, so that is no reason to exit.
func (s service) awaitBroker(ctx context.Context) error {
	return retry.Forever(ctx, s.log, func() error {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		return s.broker.Ping(ctx)
	})
}
