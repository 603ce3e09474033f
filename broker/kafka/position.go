package kafka

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/broker"
)

// partitionName names a partition of one incarnation of a topic. Offsets start
// again when a topic is recreated, but its id changes. Names are stored, in
// positions and in the ids of messages that bring none.
func partitionName(topic string, topicID [16]byte, partition int32) string {
	return fmt.Sprintf("%s/%s/%d", topic, uuid.UUID(topicID), partition)
}

// Locate implements [broker.Subscriber]. A topic that does not exist yet will
// be read from its beginning.
func (b *Broker) Locate(ctx context.Context, topic string, at time.Time) (broker.Position, error) {
	client, err := b.newClient(kgo.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	admin := kadm.NewClient(client)

	detail, err := describe(ctx, client, topic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return broker.Position{}, nil
	} else if err != nil {
		return nil, err
	}

	var offsets kadm.ListedOffsets
	if at.IsZero() {
		// Not the very end, which would skip the records of an open transaction.
		offsets, err = admin.ListCommittedOffsets(ctx, topic)
	} else {
		offsets, err = admin.ListOffsetsAfterMilli(ctx, max(at.UnixMilli(), 0), topic)
	}
	if err := errors.Join(err, offsets.Error()); err != nil {
		return nil, fmt.Errorf("list the offsets of %s: %w", topic, err)
	}
	position := broker.Position{}
	for partition, listed := range offsets[topic] {
		position[partitionName(topic, detail.ID, partition)] = strconv.FormatInt(listed.Offset, 10)
	}
	return position, nil
}

// applyStart moves each partition that has no committed offset to the group's start.
func applyStart(ctx context.Context, client *kgo.Client, start map[string]broker.Position, offsets map[string]map[int32]kgo.Offset) error {
	for topic, partitions := range offsets {
		if len(start[topic]) == 0 {
			continue
		}
		detail, err := describe(ctx, client, topic)
		if err != nil {
			return err
		}
		for partition, offset := range partitions {
			place, ok := start[topic][partitionName(topic, detail.ID, partition)]
			if !ok || offset.EpochOffset().Offset >= 0 {
				continue
			}
			at, err := strconv.ParseInt(place, 10, 64)
			if err != nil {
				return fmt.Errorf("the stored start of %s: %w", topic, err)
			}
			partitions[partition] = kgo.NewOffset().At(at).WithEpoch(-1)
		}
	}
	return nil
}

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

func describe(ctx context.Context, client *kgo.Client, topic string) (kadm.TopicDetail, error) {
	if !topicName.MatchString(topic) {
		return kadm.TopicDetail{}, fmt.Errorf(`%w: %q is not a Kafka topic name: use 1 to 249 of a-z, A-Z, 0-9, ".", "_" and "-"`, broker.ErrTopic, topic)
	}
	metadata, err := kadm.NewClient(client).Metadata(ctx, topic)
	detail := metadata.Topics[topic]
	if err := errors.Join(err, detail.Err); err != nil {
		return detail, classify(fmt.Errorf("describe the topic %s: %w", topic, err))
	}
	return detail, nil
}
