package rocketmq

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	client "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/onceward/onceward/broker/internal/feed"
)

// admissionTimeout is how long a new client waits to hear who is in its group.
const admissionTimeout = 10 * time.Second

// member is a client in a group. The client only tells it who else is there, and
// pulls when asked. Left to consume by itself, it would choose the offsets too.
type member struct {
	client client.PullConsumer
	topic  string // as RocketMQ names it

	mu      sync.Mutex
	roster  roster
	changed feed.Signal
}

// roster is a topic's queues, and the group's members that read it.
type roster struct {
	queues  []*primitive.MessageQueue
	readers []string
	self    string
}

// share returns the queues that fall to the member.
func (r roster) share() []*primitive.MessageQueue {
	return consumer.AllocateByAveragely("", r.self, r.queues, r.readers)
}

// readerPrefix starts the name of each client that reads a topic. A group's list
// also has those that read its other topics, and visitors, which read none.
func readerPrefix(topic string) string {
	return fmt.Sprintf("onceward-%.6x-", sha256.Sum256([]byte(topic)))
}

const visitorPrefix = "onceward-visitor-"

// join returns a member that knows its roster. The topic must exist.
func (b *Broker) join(ctx context.Context, group, topic, prefix string) (_ *member, err error) {
	credentials, err := b.credentials()
	if err != nil {
		return nil, err
	}
	m := &member{topic: topic, changed: feed.NewSignal()}
	// By default two processes with the same address and process id, as in containers, would take the same half of the queues.
	m.client, err = client.NewPullConsumer(consumer.WithNsResolver(b.resolver()), consumer.WithGroupName(groupName(group)),
		consumer.WithInstance(prefix+rand.Text()), consumer.WithStrategy(m.allocate),
		consumer.WithCredentials(credentials), alone(consumer.WithTls(b.access.TLS != nil)))
	if err != nil {
		return nil, err
	}
	if err := m.client.Subscribe(topic, consumer.MessageSelector{}); err != nil {
		return nil, err
	}
	started := begin(func() (struct{}, error) { return struct{}{}, m.client.Start() })
	select {
	case start := <-started:
		if start.err != nil {
			return nil, fmt.Errorf("join the group: %w", start.err)
		}
	case <-ctx.Done():
		go func() { <-started; m.leave() }()
		return nil, ctx.Err()
	}
	select {
	case <-m.changed:
		return m, nil
	case <-time.After(admissionTimeout):
		err = errors.New("no broker lists the group's members: it is down, it refuses the account, or the group is missing or forbidden")
	case <-ctx.Done():
		err = ctx.Err()
	}
	m.leave()
	return nil, err
}

// allocate is called by the client when the group changes, and every 20 seconds.
func (m *member) allocate(_, self string, queues []*primitive.MessageQueue, members []string) []*primitive.MessageQueue {
	if len(queues) > 0 && queues[0].Topic == m.topic {
		prefix := "@" + readerPrefix(m.topic)
		readers := slices.DeleteFunc(slices.Clone(members), func(id string) bool { return !strings.Contains(id, prefix) })
		m.mu.Lock()
		defer m.mu.Unlock()
		m.roster = roster{queues: queues, readers: slices.Compact(readers), self: self}
		m.changed.Raise()
	}
	return nil
}

func (m *member) currentRoster() roster {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.roster
}

// leave closes the connections to the brokers, which tell the other members at once.
func (m *member) leave() { _ = m.client.Shutdown() }

// search returns the number in a queue of the first message stored at or after a time in milliseconds.
func (m *member) search(ctx context.Context, queue primitive.MessageQueue, milli int64) (int64, error) {
	number, err := await(ctx, func() (int64, error) { return m.client.OffsetForTimestamp(&queue, milli) })
	if _, refused := errors.AsType[*strconv.NumError](err); refused { // the client reads a refusal as an empty offset
		err = errors.New("it refuses the account, or the topic is forbidden")
	}
	if err != nil {
		return 0, fmt.Errorf("ask the broker %s for an offset: %w", queue.BrokerName, err)
	}
	return number, nil
}

// endOfTime is later than any message.
const endOfTime = math.MaxInt64

// end returns the number that a queue's next message will get.
func (m *member) end(ctx context.Context, queue primitive.MessageQueue) (int64, error) {
	return m.search(ctx, queue, endOfTime)
}
