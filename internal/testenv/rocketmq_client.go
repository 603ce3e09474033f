package testenv

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/retry"
)

// The client logs several lines a second, and its logger cannot be set once it is in use.
func init() { rlog.SetLogLevel("fatal") }

// Resolver must be given to every plain client, which would otherwise ask an outside host for name servers.
func (r *RocketMQ) Resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{r.NameServer})
}

// administer calls f with a new client, since a client caches routes.
func (r *RocketMQ) administer(f func(admin.Admin) error) error {
	client, err := admin.NewAdmin(admin.WithResolver(r.Resolver()))
	if err != nil {
		return err
	}
	defer client.Close()
	return f(client)
}

func (r *RocketMQ) registered(context.Context) error {
	if err := errors.Join(dialable(r.BrokerAddr), dialable(r.NameServer)); err != nil {
		return err
	}
	return r.administer(func(client admin.Admin) error {
		_, err := client.FetchClusterList("SELF_TEST_TOPIC")
		return err
	})
}

// CreateTopic creates a topic or changes its number of queues, and waits until the name server knows.
func (r *RocketMQ) CreateTopic(ctx context.Context, topic string, queues int) error {
	err := r.administer(func(client admin.Admin) error {
		return client.CreateTopic(ctx, admin.WithTopicCreate(topic), admin.WithBrokerAddrCreate(r.BrokerAddr),
			admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues))
	})
	for deadline := time.Now().Add(patience); err == nil; {
		if found, _ := r.Queues(ctx, topic); len(found) == queues {
			break
		} else if !retry.Sleep(ctx, 20*time.Millisecond) || time.Now().After(deadline) {
			err = fmt.Errorf("the topic %s has %d queues", topic, len(found))
		}
	}
	return err
}

// Queues returns a topic's queues.
func (r *RocketMQ) Queues(ctx context.Context, topic string) (queues []*primitive.MessageQueue, err error) {
	err = r.administer(func(client admin.Admin) (err error) {
		queues, err = client.FetchPublishMessageQueues(ctx, topic)
		return err
	})
	return queues, err
}

// DeleteTopic deletes a topic and its queues.
func (r *RocketMQ) DeleteTopic(ctx context.Context, topic string) error {
	return r.administer(func(client admin.Admin) error {
		return client.DeleteTopic(ctx, admin.WithTopicDelete(topic), admin.WithBrokerAddrDelete(r.BrokerAddr), admin.WithNameSrvAddr([]string{r.NameServer}))
	})
}

// NewTopic creates a topic that belongs to one test.
func (r *RocketMQ) NewTopic(t testing.TB, queues int) string {
	topic := Name("topic")
	require.NoError(t, r.CreateTopic(t.Context(), topic, queues))
	return topic
}

// Producer returns a plain producer, for the caller to shut down. It sends each message once.
func (r *RocketMQ) Producer(selector producer.QueueSelector) (rocketmq.Producer, error) {
	client, err := rocketmq.NewProducer(producer.WithNsResolver(r.Resolver()), producer.WithInstanceName(Name("plain")),
		producer.WithQueueSelector(selector), producer.WithRetry(0), producer.WithSendMsgTimeout(patience))
	if err != nil {
		return nil, err
	}
	return client, client.Start()
}

// Produce writes messages in order, as another program would. One with a sharding key goes to that key's queue.
func (r *RocketMQ) Produce(t testing.TB, msgs ...*primitive.Message) {
	client, err := r.Producer(producer.NewHashQueueSelector())
	require.NoError(t, err)
	defer func() { require.NoError(t, client.Shutdown()) }()
	for _, m := range msgs {
		result, err := client.SendSync(t.Context(), m)
		require.NoError(t, err)
		require.Equal(t, primitive.SendOK, result.Status)
	}
}

// Puller is a plain consumer that reads only what it is asked for.
type Puller struct {
	Queues []*primitive.MessageQueue
	client rocketmq.PullConsumer
}

// Puller returns one for a topic, for the caller to close.
func (r *RocketMQ) Puller(ctx context.Context, group, topic string) (p Puller, err error) {
	if p.Queues, err = r.Queues(ctx, topic); err != nil {
		return p, err
	}
	p.client, err = rocketmq.NewPullConsumer(consumer.WithNsResolver(r.Resolver()), consumer.WithGroupName(group), consumer.WithInstance(Name("plain")))
	if err != nil {
		return p, err
	}
	if err := p.client.Assign(topic, nil); err != nil {
		return p, err
	}
	return p, p.client.Start()
}

// Close shuts the client down.
func (p Puller) Close() { _ = p.client.Shutdown() }

// Stored returns how many messages the topic has had.
func (p Puller) Stored() (n int, err error) {
	for _, queue := range p.Queues {
		end, err := p.client.OffsetForTimestamp(queue, math.MaxInt64)
		if err != nil {
			return 0, err
		}
		n += int(end)
	}
	return n, nil
}

// Read calls each with all that a queue holds now.
func (p Puller) Read(ctx context.Context, queue primitive.MessageQueue, each func(*primitive.MessageExt) error) error {
	end, err := p.client.OffsetForTimestamp(&queue, math.MaxInt64)
	if err != nil {
		return err
	}
	for next := int64(0); next < end; {
		result, err := p.client.PullFrom(ctx, &queue, next, 1000)
		if err != nil {
			return err
		}
		for _, m := range result.GetMessageExts() {
			if err := each(m); err != nil {
				return err
			}
		}
		next = result.NextBeginOffset
	}
	return nil
}

// Commit sets a stopped group's offset in a topic's first queue, as another program would.
func (r *RocketMQ) Commit(t testing.TB, group, topic string, offset int) {
	puller, err := r.Puller(t.Context(), group, topic) // which creates the group
	require.NoError(t, err)
	puller.Close()
	output, err := r.tool(t.Context(), "resetOffsetByTime", "-g", group, "-t", topic, "-s", "0", "-b", r.BrokerAddr, "-q", "0", "-o", strconv.Itoa(offset))
	require.NoError(t, err, "%s", output)
}
