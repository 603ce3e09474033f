package cli

import (
	"context"

	"github.com/onceward/onceward/outbox"
)

type relayRun struct {
	serviceFlags
}

func (c *relayRun) Run(ctx context.Context, env *environment) error {
	return c.serve(ctx, env, 2, func(s service) error {
		if err := s.awaitBroker(ctx); err != nil {
			return err
		}
		relay := outbox.Relay{Pool: s.pool, Publisher: s.broker, Grace: c.Grace, Logger: s.log}
		return relay.Run(ctx)
	})
}
