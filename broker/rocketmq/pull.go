package rocketmq

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/feed"
)

const (
	// maxPull is cut down by the broker, by default to 32 messages and 256 KB.
	maxPull       = 1000
	probeInterval = time.Second
)

// puller reads one queue.
type puller struct {
	*member
	queue primitive.MessageQueue
	name  string // the topic's, as the consumer knows it
	log   *slog.Logger
}

func (p *puller) run(ctx context.Context, sub broker.Subscription, out *feed.Outlet) error {
	saved, err := sub.Saved(ctx, p.name)
	if err != nil {
		return err
	}
	partition := partitionName(p.name, &p.queue)
	position, known := saved[partition]
	for lastAt := (time.Time{}); ; {
		next := nextNumber(position)
		result, err := p.pull(ctx, next, maxPull)
		if err != nil {
			return err
		}
		found := result.GetMessageExts()
		replaced := result.MaxOffset < next
		if !replaced && time.Since(lastAt) > probeInterval {
			if replaced, err = p.isReplaced(ctx, position); err != nil {
				return err
			}
		}
		if replaced {
			p.log.Warn("the queue no longer has the last message that was read, as when its topic is made again; reading it from its start")
			position, known = 0, false
			continue
		}

		first := max(next, result.NextBeginOffset)
		if len(found) > 0 {
			first = found[0].QueueOffset
		}
		if first > next && known {
			p.log.Error("a gap: the broker removed messages before this group had read them", "first_offset", next, "last_offset", first-1)
		}
		if len(found) == 0 {
			if first > next {
				position = first * perNumber
			}
			continue
		}
		run := broker.Run{Partition: partition, Deliveries: make([]broker.Delivery, len(found)), Ack: func(int) {}}
		for i, m := range found {
			run.Deliveries[i] = decode(p.name, m)
		}
		position, known, lastAt = run.Deliveries[len(found)-1].Offset+1, true, time.Now()
		if !out.Send(ctx, run) {
			return nil
		}
	}
}

// isReplaced reports whether the message before a position is another than the one that was read.
func (p *puller) isReplaced(ctx context.Context, position int64) (bool, error) {
	if position%perNumber == 0 {
		return false, nil
	}
	number := position / perNumber
	result, err := p.pull(ctx, number, 1)
	if err != nil {
		return false, err
	}
	found := result.GetMessageExts()
	return len(found) > 0 && found[0].QueueOffset == number && offsetOf(found[0]) != position-1, nil
}

// pull waits for messages from a number on, for as long as the broker holds the request.
//
// The client waits half a minute for the answer even if the connection has closed.
// So this looks at the queue's end meanwhile, and asks again if there is news.
func (p *puller) pull(ctx context.Context, number int64, count int) (*primitive.PullResult, error) {
	ask := func() (*primitive.PullResult, error) {
		queue := p.queue // the client writes to it
		return p.client.PullFrom(ctx, &queue, number, count)
	}
	var again <-chan answer[*primitive.PullResult]
	for asked := begin(ask); ; {
		var a answer[*primitive.PullResult]
		select {
		case a = <-asked:
		case a = <-again:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(probeInterval):
			if end, err := p.end(ctx, p.queue); err != nil {
				return nil, err
			} else if end != number && again == nil {
				again = begin(ask)
			}
			continue
		}
		if a.err != nil {
			return nil, fmt.Errorf("pull from the broker %s: %w", p.queue.BrokerName, a.err)
		}
		return a.value, nil
	}
}
