package rocketmq

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/fnv"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	client "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	producers "github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/waves"
)

const (
	// sendTimeout is above the 5 seconds after which a broker reports a flush timeout.
	sendTimeout   = 8 * time.Second
	maxBatchBytes = 256 << 10
)

// Publish implements [broker.Publisher]. A key stays on one queue. Each queue gets its
// messages in batches, which RocketMQ stores whole or not at all, one after another.
func (b *Broker) Publish(ctx context.Context, msgs []broker.Message) []error {
	b.mu.Lock()
	defer b.mu.Unlock()

	if b.producer == nil {
		var err error
		if b.producer, err = b.newProducer(); err != nil {
			return slices.Repeat([]error{err}, len(msgs))
		}
	}
	outcomes := make([]error, len(msgs))
	var wg sync.WaitGroup
	for queue, todo := range b.deal(ctx, msgs, outcomes) {
		wg.Go(func() {
			s := waves.New(msgs, outcomes)
			s.Next = func(todo []int) (wave, rest []int) { return nextBatch(s, todo) }
			s.Flush = func(wave []int) ([]error, error) {
				return make([]error, len(wave)), b.producer.send(ctx, queue, msgs, wave)
			}
			s.Send(todo)
		})
	}
	wg.Wait()
	if slices.ContainsFunc(outcomes, broker.IsOutage) {
		b.dropProducer() // with its routes, and any connection that has gone silent
	}
	return outcomes
}

// deal sorts messages by queue. Those of a topic that has none get their outcome.
func (b *Broker) deal(ctx context.Context, msgs []broker.Message, outcomes []error) map[*primitive.MessageQueue][]int {
	routes := map[string]answer[[]*primitive.MessageQueue]{}
	dealt := map[*primitive.MessageQueue][]int{}
	var outage error
	for i := range msgs {
		m := &msgs[i]
		route, known := routes[m.Topic]
		if !known && outage != nil {
			route.err = outage
		} else if !known {
			if route.value, route.err = b.queuesOf(ctx, m.Topic); broker.IsOutage(route.err) {
				outage = route.err
			}
			routes[m.Topic] = route
		}
		if outcomes[i] = route.err; route.err != nil {
			continue
		}
		// As the client's own selector by sharding key does.
		hash := fnv.New32a()
		hash.Write(m.Key)
		n := int(hash.Sum32() % uint32(len(route.value)))
		if m.Key == nil {
			b.keyless++
			n = b.keyless % len(route.value)
		}
		dealt[route.value[n]] = append(dealt[route.value[n]], i)
	}
	return dealt
}

// queuesOf returns the queues among which a topic's keys are spread. A broker that is down drops
// out of the route. It keeps its share all the same, or keys would move ahead of the messages that it holds.
func (b *Broker) queuesOf(ctx context.Context, topic string) (queues []*primitive.MessageQueue, err error) {
	name, err := topicName(topic)
	if err != nil {
		return nil, err
	}
	route, err := b.producer.route(ctx, name)
	if err != nil {
		return nil, err
	} else if len(route) == 0 {
		if _, err := b.exists(ctx, name); err != nil {
			return nil, err
		}
		// Once more, since the first try may have met the end of an outage.
		if route, err = b.producer.route(ctx, name); err != nil {
			return nil, err
		} else if len(route) == 0 {
			return nil, fmt.Errorf("%w: no broker has a queue of %s to write to; check that it exists", broker.ErrTopic, name)
		}
	}

	counts := map[string]int{}
	for _, queue := range route {
		counts[queue.BrokerName]++
	}
	if b.queueCounts[name] == nil {
		b.queueCounts[name] = counts
	}
	maps.Copy(b.queueCounts[name], counts)
	for _, brokerName := range slices.Sorted(maps.Keys(b.queueCounts[name])) {
		for id := range b.queueCounts[name][brokerName] {
			queues = append(queues, &primitive.MessageQueue{Topic: name, BrokerName: brokerName, QueueId: id})
		}
	}
	return queues, nil
}

func nextBatch(s *waves.Sender, todo []int) (batch, rest []int) {
	bytes := 0
	for n, i := range todo {
		if !s.Clear(i) {
			continue
		}
		bytes += 128 + s.Msgs[i].Size()
		if bytes > maxBatchBytes && len(batch) > 0 {
			return batch, todo[n:]
		}
		batch = append(batch, i)
	}
	return batch, nil
}

// producer is a client that sends each message once, to the queue that it names.
type producer struct {
	client client.Producer

	mu     sync.Mutex
	routes map[string][]*primitive.MessageQueue
}

func (b *Broker) newProducer() (p *producer, err error) {
	credentials, err := b.credentials()
	if err != nil {
		return nil, err
	}
	p = &producer{routes: map[string][]*primitive.MessageQueue{}}
	p.client, err = client.NewProducer(
		producers.WithNsResolver(b.resolver()), producers.WithGroupName("onceward"), producers.WithInstanceName("onceward-"+rand.Text()),
		producers.WithQueueSelector(p), producers.WithRetry(0), producers.WithSendMsgTimeout(sendTimeout),
		producers.WithCredentials(credentials), alone(producers.WithTls(b.access.TLS != nil)),
	)
	if err != nil {
		return nil, err
	}
	return p, p.client.Start()
}

func (b *Broker) dropProducer() {
	if b.producer != nil {
		_ = b.producer.client.Shutdown()
		b.producer = nil
	}
}

// Select is called by the client with a topic's writable queues.
func (p *producer) Select(m *primitive.Message, queues []*primitive.MessageQueue, _ string) *primitive.MessageQueue {
	if m.Queue == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.routes[m.Topic] = queues
	}
	return m.Queue
}

// route returns the client's idea of a topic's writable queues, which it shows only to its
// selector. For a topic that is missing, those are the queues that the brokers would create.
func (p *producer) route(ctx context.Context, topic string) ([]*primitive.MessageQueue, error) {
	return await(ctx, func() ([]*primitive.MessageQueue, error) {
		_, _ = p.client.SendSync(ctx, &primitive.Message{Topic: topic}) // with no queue selected, it sends nothing
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.routes[topic], nil
	})
}

var unconfirmed = map[primitive.SendStatus]string{
	primitive.SendFlushDiskTimeout:  "a flush timeout on its disk",
	primitive.SendFlushSlaveTimeout: "a flush timeout on its replica",
	primitive.SendSlaveNotAvailable: "no replica",
}

func (p *producer) send(ctx context.Context, queue *primitive.MessageQueue, msgs []broker.Message, batch []int) (err error) {
	encoded := make([]*primitive.Message, len(batch))
	for n, i := range batch {
		if encoded[n], err = encode(&msgs[i], queue); err != nil {
			return err
		}
	}
	result, err := await(ctx, func() (*primitive.SendResult, error) { return p.client.SendSync(ctx, encoded...) })
	if err != nil {
		return classify(fmt.Errorf("send to the broker %s: %w", queue.BrokerName, err))
	} else if result.Status != primitive.SendOK { // which is no error to the client
		return fmt.Errorf("the broker %s did not confirm the messages: %s", queue.BrokerName, unconfirmed[result.Status])
	}
	return nil
}

// accountRefused matches the refusals that share a forbidden topic's code, and say nothing of the topic.
var accountRefused = regexp.MustCompile(`CODE: 16, DESC: (check signature failed|username cannot be null|User:.* is (not found|disabled))`)

// classify gives an error of the client its class in the package broker. The broker's code comes only as text.
func classify(err error) error {
	const messageIllegal, noPermission, topicNotExist = "CODE: 13,", "CODE: 16,", "CODE: 17,"
	switch text := err.Error(); {
	case accountRefused.MatchString(text):
		return fmt.Errorf("RocketMQ refuses the access key or the secret key: %w", err)
	case strings.Contains(text, messageIllegal):
		return fmt.Errorf("%w: %w", broker.ErrRefused, err)
	case strings.Contains(text, noPermission), strings.Contains(text, topicNotExist):
		return fmt.Errorf("%w: %w", broker.ErrTopic, err)
	}
	return err
}
