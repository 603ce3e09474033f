package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/onceward/onceward/broker"
)

// The isolation levels, as a request gives them.
const readUncommitted, readCommitted int8 = 0, 1

const scanBytes = 1 << 20

// Unread implements [broker.Inspector]. The group will get what lies behind an open
// transaction, so from there on it shows every record, even one that ends up aborted.
func (b *Broker) Unread(ctx context.Context, group, topic string, saved broker.Position, each func(broker.Message)) error {
	return b.withBacklogs(ctx, group, topic, saved, func(client *kgo.Client, backlogs []backlog) error {
		for _, l := range backlogs {
			if err := l.scan(ctx, client, each); err != nil {
				return fmt.Errorf("read topic %s, partition %d: %w", topic, l.Partition, cmp.Or(ctx.Err(), err))
			}
		}
		return nil
	})
}

func (l backlog) scan(ctx context.Context, client *kgo.Client, each func(broker.Message)) error {
	for isolation := readCommitted; l.next < l.end; {
		fetched, next, err := l.fetch(ctx, client, isolation, scanBytes)
		if err != nil {
			return err
		}
		for _, r := range fetched.Records {
			each(messageOf(r))
		}
		switch {
		case next > l.next:
			l.next = next
		case fetched.HighWatermark < l.end:
			return fmt.Errorf("its end went back from offset %d to %d", l.end, fetched.HighWatermark)
		case isolation == readCommitted && fetched.LastStableOffset < l.end:
			isolation = readUncommitted
		default:
			return l.checkHollow(ctx, client)
		}
	}
	return nil
}

// checkHollow tells an end that compaction has emptied from remote storage that is slow. Both answer with nothing.
func (l backlog) checkHollow(ctx context.Context, client *kgo.Client) error {
	local, err := kadm.NewClient(client).ListLocalLogStartOffsets(ctx, l.Topic)
	if err := cmp.Or(err, local.Error()); err != nil {
		return err
	} else if local[l.Topic][l.Partition].Offset > l.next {
		return fmt.Errorf("offset %d is in remote storage, which did not answer", l.next)
	}
	return nil
}

// fetch asks the leader for records, and returns the offset to go on from. A consuming client would
// not say how far it has got through offsets without a message, and would wait for ever for a node that is down.
func (l backlog) fetch(ctx context.Context, client *kgo.Client, isolation int8, bytes int32) (kgo.FetchPartition, int64, error) {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = l.Partition, l.next, bytes
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel, request.MaxBytes = isolation, bytes
	request.Topics = []kmsg.FetchRequestTopic{{Topic: l.Topic, TopicID: l.topicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	options := kgo.ProcessFetchPartitionOpts{Topic: l.Topic, Partition: l.Partition, Offset: l.next}
	if isolation == readCommitted {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	for {
		response, err := request.RequestWith(ctx, client.Broker(int(l.Leader)))
		switch {
		case err != nil:
			return kgo.FetchPartition{}, 0, err
		case len(response.Topics) == 1 && len(response.Topics[0].Partitions) == 1:
			fetched, next := kgo.ProcessFetchPartition(options, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
			return fetched, next, fetched.Err
		case response.ThrottleMillis == 0: // over a quota the answer is empty, and the client waits before the next request
			return kgo.FetchPartition{}, 0, errors.New("the leader's answer leaves the partition out")
		}
	}
}
