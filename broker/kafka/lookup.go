package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/retry"
)

// creationWait is how long the broker gets to create a topic, the first time that it is asked.
const creationWait = 300 * time.Millisecond

// lookUpTopics calls fail for the topics of msgs that are missing or forbidden.
// Left to the client, each such topic would hold up all the others for seconds.
func (b *Broker) lookUpTopics(ctx context.Context, msgs []broker.Message, fail func(topic string, err error)) error {
	unsure := map[string]bool{}
	for i := range msgs {
		if topic := msgs[i].Topic; !b.producer.proven[topic] {
			unsure[topic] = true
		}
	}
	for began := time.Now(); len(unsure) > 0; {
		answers, err := b.producer.askFor(ctx, slices.Collect(maps.Keys(unsure)))
		if err != nil {
			return err
		}
		for topic := range unsure {
			switch err := classify(answers[topic]); {
			case !errors.Is(err, broker.ErrTopic):
				delete(b.missing, topic)
			case errors.Is(err, kerr.UnknownTopicOrPartition) && !b.missing[topic] && time.Since(began) < creationWait:
				continue
			default:
				b.missing[topic] = true
				fail(topic, err)
			}
			delete(unsure, topic)
		}
		if len(unsure) > 0 {
			retry.Sleep(ctx, 20*time.Millisecond)
		}
	}
	return nil
}

// askFor returns what the broker says of each topic. It asks for missing ones to
// be created, and the broker's auto.create.topics.enable decides.
func (p *producer) askFor(ctx context.Context, topics []string) (map[string]error, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, waveTimeout, errNoAnswer)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = true
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	response, err := request.RequestWith(ctx, p.client)
	if err != nil {
		return nil, fmt.Errorf("look up topics: %w", cmp.Or(context.Cause(ctx), err))
	}
	answers := map[string]error{}
	for _, topic := range response.Topics {
		if topic.Topic != nil {
			answers[*topic.Topic] = kerr.ErrorForCode(topic.ErrorCode)
		}
	}
	return answers, nil
}
