package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/onceward/onceward/inbox"
	"github.com/onceward/onceward/internal/sqlfunc"
)

type consumerRun struct {
	serviceFlags
	Group    string     `help:"Consumer group. Instances with the same group share the work." placeholder:"NAME" required:""`
	Topic    topicsFlag `help:"Topics to read, separated by spaces or commas. The flag may be repeated." placeholder:"NAME..." required:""`
	Function string     `help:"SQL function that takes one onceward.message." placeholder:"NAME" required:""`

	From       startFlag       `help:"Where a new group starts: earliest, latest, a time (2026-01-31T09:00:00Z) or an age (90m, 7d)." default:"earliest"`
	IDFrom     idFlag          `help:"What identifies a message: header:NAME or json:FIELD. By default the header id or ce_id, else its place in the log." placeholder:"SOURCE" name:"id-from"`
	Payload    sqlfunc.Payload `help:"How the function gets the payload: json in m.payload, or bytes in m.payload_bytes." enum:"json,bytes" default:"json"`
	Workers    int             `help:"Transactions open at once, up to 1000." default:"4"`
	BatchSize  int             `help:"Most messages in one transaction, up to 100000." default:"500"`
	RetryDelay time.Duration   `help:"Wait after a message's first failure. It doubles up to 30s." default:"1s"`
}

func (c *consumerRun) Run(ctx context.Context, env *environment) error {
	if err := c.tidy(); err != nil {
		return usageError{err}
	}
	return c.serve(ctx, env, c.Workers, func(s service) error {
		handler, err := sqlfunc.Handler(ctx, s.pool, c.Function, c.Payload)
		if err != nil {
			return err
		}
		if err := s.awaitBroker(ctx); err != nil {
			return err
		}
		consumer := inbox.Consumer{
			Pool: s.pool, Subscriber: s.broker, Group: c.Group, Topics: c.Topic, BatchHandler: handler,
			From: c.From.Start, IDFrom: c.IDFrom.find, Workers: c.Workers, BatchSize: c.BatchSize,
			RetryDelay: c.RetryDelay, Grace: c.Grace, Logger: s.log,
		}
		return consumer.Run(ctx)
	})
}

// tidy trims the group, and checks the flags that have a range. A stray space
// or carriage return would make a new group, which applies every message again.
func (c *consumerRun) tidy() error {
	c.Group = strings.TrimSpace(c.Group)
	switch {
	case c.Group == "" || len(c.Group) > 255:
		return errors.New("--group must be 1 to 255 bytes long")
	case len(c.Topic) == 0:
		return errors.New("--topic is empty")
	case c.Workers < 1 || c.Workers > inbox.MaxWorkers:
		return fmt.Errorf("--workers must be from 1 to %d", inbox.MaxWorkers)
	case c.BatchSize < 1 || c.BatchSize > inbox.MaxBatchSize:
		return fmt.Errorf("--batch-size must be from 1 to %d", inbox.MaxBatchSize)
	case c.RetryDelay <= 0:
		return errors.New("--retry-delay must be more than zero")
	}
	return nil
}
