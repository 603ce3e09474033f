package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/grace"
	"github.com/onceward/onceward/internal/pgtext"
	"github.com/onceward/onceward/internal/retry"
)

// Handler applies one message's effect in tx, which it shares with other
// messages. It may be run again after a rollback, so it must touch nothing but
// tx. It may use savepoints, but not commit or roll back. An error or a panic
// undoes its work, and the message is tried again. So does a pause of 30 seconds
// between two statements.
type Handler func(ctx context.Context, tx pgx.Tx, m Message) error

// BatchHandler is a [Handler] for many messages at once, of which those with
// the same topic and key are in order. After an error it is called with smaller
// batches, until the message at fault is alone.
type BatchHandler func(ctx context.Context, tx pgx.Tx, msgs []Message) error

// The highest values of [Consumer.Workers] and [Consumer.BatchSize].
const (
	MaxWorkers   = 1000
	MaxBatchSize = 100_000
)

// Consumer applies each message of some topics once, and each key in order.
// Consumers with the same Group share the work, in any number of processes.
type Consumer struct {
	// Pool is the database that holds the inbox and takes the effects. Each
	// worker uses one connection.
	Pool       *pgxpool.Pool
	Subscriber broker.Subscriber
	// Group and each of Topics are 1 to 255 bytes long.
	Group  string
	Topics []string

	// Set exactly one of Handler and BatchHandler.
	Handler      Handler
	BatchHandler BatchHandler

	// From is where the group starts in a topic that is new to it. The default
	// is the earliest message.
	From Start
	// IDFrom replaces the usual search for a message's id. Messages for which it
	// returns the same id are duplicates, whatever their keys and payloads.
	IDFrom func(broker.Message) (string, error)

	// Workers is the number of transactions open at once: 4 by default.
	// A key always goes to the same worker.
	Workers int
	// BatchSize is the most messages that share a transaction: 500 by default.
	// Batches shrink by themselves when they are slow or wait for locks.
	BatchSize int
	// RetryDelay is the wait after a message's first failure, 1 second by
	// default. It doubles with each further one, up to 30 seconds.
	RetryDelay time.Duration
	// Grace is how long open transactions may take once Run is asked to stop.
	// After that, their context is cancelled. The default is 10 seconds.
	Grace time.Duration

	// OnReady is called once the group's start is fixed. Every message that is
	// published from then on will be handled.
	OnReady func()
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

const (
	maxRetryDelay = 30 * time.Second
	idleLimit     = 30 * time.Second
	// leaveTimeout is for the last acknowledgements. Losing them costs only duplicates.
	leaveTimeout = 2 * time.Second
)

// Run consumes until ctx ends, then finishes its open transactions and returns
// nil. It outlasts outages of the database and the broker. A message that fails
// is tried again until it succeeds, and later messages wait.
//
// Run returns an error only if it cannot start, as when the schema is not
// current or a privilege is missing.
func (c *Consumer) Run(ctx context.Context) error {
	if err := c.validate(); err != nil {
		return err
	}
	log := cmp.Or(c.Logger, slog.Default()).With("group", c.Group)
	stream, err := c.subscribe(ctx, log)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	log.Info("consumer started", "topics", c.Topics)
	if c.OnReady != nil {
		c.OnReady()
	}

	work, cancel := grace.Extend(ctx, cmp.Or(c.Grace, grace.Default))
	defer cancel()
	d := newDispatcher(cmp.Or(c.Workers, 4), c.IDFrom)
	pace := newPace(cmp.Or(c.BatchSize, 500))
	var wg sync.WaitGroup
	for _, queue := range d.queues {
		w := &worker{
			applier: applier{pool: c.Pool, group: c.Group, handler: c.Handler, batchHandler: c.BatchHandler, idleLimit: idleLimit},
			queue:   queue,
			pace:    pace,
			backoff: retry.Backoff{First: cmp.Or(c.RetryDelay, time.Second), Max: maxRetryDelay},
			log:     log,
		}
		wg.Go(func() { w.run(ctx, work) })
	}
	d.run(ctx, stream, log)
	wg.Wait()

	leave, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	if err := stream.Close(leave); err != nil {
		log.Warn("the last acknowledgements were not sent; those messages will come again as duplicates", "error", err)
	}
	log.Info("consumer stopped")
	return nil
}

func (c *Consumer) validate() error {
	badName := func(name string) bool { return name == "" || len(name) > 255 || !pgtext.Valid(name) }
	switch {
	case c.Pool == nil:
		return errors.New("inbox.Consumer: Pool is required")
	case c.Subscriber == nil:
		return errors.New("inbox.Consumer: Subscriber is required")
	case badName(c.Group):
		return errors.New("inbox.Consumer: Group must be text of 1 to 255 bytes")
	case len(c.Topics) == 0 || slices.ContainsFunc(c.Topics, badName):
		return errors.New("inbox.Consumer: Topics must hold one or more names of 1 to 255 bytes")
	case (c.Handler == nil) == (c.BatchHandler == nil):
		return errors.New("inbox.Consumer: set exactly one of Handler and BatchHandler")
	case c.Workers < 0 || c.Workers > MaxWorkers:
		return fmt.Errorf("inbox.Consumer: Workers must be from 1 to %d", MaxWorkers)
	case c.BatchSize < 0 || c.BatchSize > MaxBatchSize:
		return fmt.Errorf("inbox.Consumer: BatchSize must be from 1 to %d", MaxBatchSize)
	case c.RetryDelay < 0 || c.Grace < 0 || c.From.age < 0:
		return errors.New("inbox.Consumer: RetryDelay, Grace and the age in From cannot be negative")
	}
	return nil
}
