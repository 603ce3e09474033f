package rocketmq

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/feed"
	"github.com/onceward/onceward/internal/retry"
)

// rosterTimeout is above the client's 30 seconds between heartbeats and 20 between rosters together.
const rosterTimeout = time.Minute

// Subscribe implements [broker.Subscriber]. It waits for a topic that does not exist rather than creating it.
//
// Members take no locks on queues, which would outlive a killed one by a minute. While two
// read a queue, each does so in order, and the inbox lets only one of them apply a message.
func (b *Broker) Subscribe(ctx context.Context, sub broker.Subscription) (broker.Stream, error) {
	for _, topic := range sub.Topics {
		name, err := topicName(topic)
		if err != nil {
			return nil, err
		}
		if exists, err := b.exists(ctx, name); err != nil {
			return nil, err
		} else if !exists {
			b.log.Warn("the topic does not exist yet; waiting for it", "topic", topic)
		}
	}
	return feed.Start(sub.Topics, func(ctx context.Context, topic string, out *feed.Outlet) error {
		return b.read(ctx, sub, topic, out)
	}), nil
}

func (b *Broker) read(ctx context.Context, sub broker.Subscription, topic string, out *feed.Outlet) error {
	name, _ := topicName(topic) // Subscribe has checked it
	for {
		if exists, err := b.exists(ctx, name); err != nil {
			return err
		} else if exists {
			break
		}
		out.Working()
		retry.Sleep(ctx, 500*time.Millisecond)
	}
	m, err := b.join(ctx, sub.Group, name, readerPrefix(name))
	if err != nil {
		return err
	}
	defer m.leave()
	out.Working()

	loops, ctx := errgroup.WithContext(ctx)
	loops.Go(func() error {
		reading := map[primitive.MessageQueue]context.CancelFunc{}
		for {
			r := m.currentRoster()
			if !slices.Contains(r.readers, r.self) {
				return errors.New("the broker has dropped this member from its group")
			}
			share := r.share()
			for queue, revoke := range reading {
				if !slices.ContainsFunc(share, func(kept *primitive.MessageQueue) bool { return *kept == queue }) {
					revoke()
					delete(reading, queue)
				}
			}
			for _, queue := range share {
				if reading[*queue] == nil {
					owned, revoke := context.WithCancel(ctx)
					reading[*queue] = revoke
					p := &puller{member: m, queue: *queue, name: topic, log: b.log.With("group", sub.Group, "partition", partitionName(topic, queue))}
					loops.Go(func() error {
						if err := p.run(owned, sub, out); owned.Err() == nil {
							return err
						}
						return nil
					})
				}
			}
			select {
			case <-m.changed:
			case <-time.After(rosterTimeout):
				return errors.New("no broker has listed the group's members for " + rosterTimeout.String())
			case <-ctx.Done():
				return nil
			}
		}
	})
	return loops.Wait()
}
