package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	redislog "github.com/redis/go-redis/v9/logging"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/connect"
	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/health"
	"github.com/onceward/onceward/internal/pgerr"
	"github.com/onceward/onceward/internal/retry"
)

type brokerFlag struct {
	Broker string `help:"Broker URL: kafka://, amqp://, redis://, redis+pubsub:// or rocketmq://." placeholder:"URL" required:""`
}

func (f brokerFlag) open(env *environment) (broker.Broker, error) {
	redislog.Disable() // it would repeat errors as plain text among the JSON
	opened, err := connect.Open(f.Broker, env.log)
	if err != nil {
		return nil, usageError{fmt.Errorf("--broker: %w", err)}
	}
	return opened, nil
}

// serviceFlags are the flags that both run commands have.
type serviceFlags struct {
	databaseFlag
	brokerFlag
	Listen       string        `help:"Serve /healthz and /readyz on this host:port." placeholder:"ADDR"`
	MaxAttempts  int           `help:"Failures after which a message is dead. 0 retries for ever." default:"16"`
	RetryDelay   delayFlag     `help:"Wait after a message's first failure. It doubles up to an hour." default:"1s"`
	Migrate      bool          `help:"Install or upgrade the schema onceward first."`
	DatabaseWait time.Duration `help:"How long to keep trying a database that is out of reach at start-up." default:"10s"`
	Grace        time.Duration `help:"How long work in hand may take after SIGTERM." default:"10s"`
}

// service is a run command's pair of servers.
type service struct {
	*environment
	pool   *pgxpool.Pool
	broker broker.Broker
	health *health.Monitor
}

// maxAttempts is the flag as the packages take it.
func (f *serviceFlags) maxAttempts() int { return cmp.Or(f.MaxAttempts, forever) }

// serve calls run once the database is reached and its schema is current.
// Being stopped by a signal, at whatever point, is not an error.
func (f *serviceFlags) serve(ctx context.Context, env *environment, conns int, run func(service) error) error {
	switch {
	case f.Grace <= 0:
		return usageError{errors.New("--grace must be more than zero")}
	case f.MaxAttempts < 0:
		return usageError{errors.New("--max-attempts cannot be negative; 0 retries for ever")}
	}
	broker, err := f.open(env)
	if err != nil {
		return err
	}
	defer broker.Close()
	pool, err := openDatabase(ctx, env.program, f.Database, conns)
	if err != nil {
		return err
	}
	defer closeDatabase(pool)

	s := service{environment: env, pool: pool, broker: broker, health: new(health.Monitor)}
	if f.Listen != "" {
		stop, err := s.listen(f.Listen)
		if err != nil {
			return err
		}
		defer stop()
	}
	if err = f.prepareDatabase(ctx, env, pool); err == nil {
		err = run(s)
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
	err := retry.While(ctx, env.log, worthWaiting, func() error { return db.Check(ctx, pool) })
	if db.NeedsMigration(err) {
		return fmt.Errorf("%w: run `%s migrate` with the same --database, or add --migrate to this command", err, env.program)
	}
	return err
}

// awaitBroker waits for as long as it takes, and says why. An outbox is there
// for the times when the broker is down, so that is no reason to exit.
func (s service) awaitBroker(ctx context.Context) error {
	return retry.Forever(ctx, s.log, func() error { return ping(ctx, s.broker) })
}

func ping(ctx context.Context, broker broker.Broker) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return broker.Ping(ctx)
}
