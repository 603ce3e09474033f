package rocketmq

import (
	"context"
	"fmt"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/onceward/onceward/broker"
)

// errForeign is for a group without a saved position. The client asks for a group's offsets only as a
// member, and the other program's members would deal it queues that nobody then reads.
var errForeign = fmt.Errorf("%w: reading another program's offsets would disturb its group; run mqadmin consumerProgress -g GROUP", broker.ErrUnsupported)

// backlog returns the numbers in a queue that a group has yet to read, from next to just before end. It mirrors [puller.next].
func (m *member) backlog(ctx context.Context, topic string, queue primitive.MessageQueue, saved broker.Position) (next, end int64, err error) {
	partition := partitionName(topic, &queue)
	p := puller{member: m, queue: queue, position: saved[partition]}
	if end, err = m.end(ctx, queue); err != nil {
		return 0, 0, err
	}
	next = nextNumber(p.position)
	replaced := end < next
	if !replaced {
		if replaced, err = p.isReplaced(ctx); err != nil {
			return 0, 0, err
		}
	}
	var since int64 // which finds the oldest that the queue still has
	if replaced {
		next, since = 0, saved[partition+sinceSuffix]
	} else if next == end {
		return next, end, nil
	}
	first, err := m.search(ctx, queue, since)
	return min(max(next, first), end), end, err
}
