package rocketmq

import (
	"context"
	"fmt"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/onceward/onceward/broker"
)

// A message's offset is its number in its queue, followed by six check digits.
//
// Numbers start again when a topic is made anew or a broker loses its log, and RocketMQ
// has no id by which to notice. So a group that resumes first compares the check digits
// of the last message that it read. A position that ends in six zeros is just a number.
const perNumber = 1_000_000

func offsetOf(m *primitive.MessageExt) int64 {
	return m.QueueOffset*perNumber + 1 + int64(uint64(m.StoreTimestamp*31+m.CommitLogOffset)%(perNumber-2))
}

// nextNumber returns the number of the message to read at a position.
func nextNumber(position int64) int64 { return (position + perNumber - 1) / perNumber }

// partitionName is stored, in positions.
func partitionName(topic string, queue *primitive.MessageQueue) string {
	return fmt.Sprintf("%s/%s/%d", topic, queue.BrokerName, queue.QueueId)
}

// sinceSuffix follows a partition's name in a further entry of a position: the time, in milliseconds, after
// the last message that the group's start left out. A queue that has lost its tail is read again from there.
const sinceSuffix = "/since"

// place puts into position the place before a number in a queue.
func (m *member) place(ctx context.Context, position broker.Position, topic string, queue *primitive.MessageQueue, number int64) error {
	partition := partitionName(topic, queue)
	if position[partition] = number * perNumber; number == 0 {
		return nil
	}
	before, err := m.lookUp(ctx, *queue, number-1)
	if before != nil {
		position[partition], position[partition+sinceSuffix] = offsetOf(before)+1, before.StoreTimestamp+1
	}
	return err
}

// toolsGroup is one that every broker has, even one that creates none by itself.
const toolsGroup = "TOOLS_CONSUMER"

// visit calls f with a member that takes no share, unless the topic does not exist.
func (b *Broker) visit(ctx context.Context, group, topic string, f func(*member, roster) error) error {
	name, err := topicName(topic)
	if err != nil {
		return err
	}
	if exists, err := b.exists(ctx, name); !exists {
		return err
	}
	m, err := b.join(ctx, group, name, visitorPrefix)
	if err != nil {
		return err
	}
	defer m.leave()
	return f(m, m.currentRoster())
}

// Locate implements [broker.Log]. A topic that does not exist yet will be read from its beginning.
func (b *Broker) Locate(ctx context.Context, topic string, at time.Time) (broker.Position, error) {
	position, milli := broker.Position{}, max(at.UnixMilli(), 0)
	if at.IsZero() {
		milli = endOfTime
	}
	return position, b.visit(ctx, toolsGroup, topic, func(m *member, r roster) error {
		for _, queue := range r.queues {
			number, err := m.search(ctx, *queue, milli)
			if err == nil {
				err = m.place(ctx, position, topic, queue, number)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Acknowledged implements [broker.Log]. The client can store offsets only for queues
// that it consumes by itself, so ours are in the database alone, and any here are another program's.
func (b *Broker) Acknowledged(ctx context.Context, group, topic string) (foreign broker.Position, own bool, err error) {
	foreign = broker.Position{}
	return foreign, false, b.visit(ctx, group, topic, func(m *member, r roster) error {
		for _, queue := range r.queues {
			number, err := await(ctx, func() (int64, error) { return m.client.CurrentOffset(queue) })
			if err == nil && number < 0 { // which is also how the client reports a failure
				_, err = m.end(ctx, *queue)
			}
			if err == nil && number > 0 { // for a group that it does not know, the broker may answer 0
				err = m.place(ctx, foreign, topic, queue, number)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Seek implements [broker.Log]. The broker remembers nothing that would have to move.
func (b *Broker) Seek(ctx context.Context, group, topic string, _ broker.Position) error {
	return b.visit(ctx, group, topic, func(_ *member, r roster) error {
		if len(r.readers) > 0 {
			return broker.ErrGroupActive
		}
		return nil
	})
}
