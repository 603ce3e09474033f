package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/onceward/onceward/internal/faultnet"
	"github.com/onceward/onceward/internal/jars"
	"github.com/onceward/onceward/internal/retry"
	"github.com/onceward/onceward/internal/testenv"
	"github.com/onceward/onceward/tests/chaos/checker"
)

// kafka is the cluster, and a plain client's view of it that no proxy disturbs.
type kafka struct {
	journal *journal
	nodes   *testenv.KafkaCluster
	client  *kgo.Client
	admin   *kadm.Client
}

func (k *kafka) start(ctx context.Context) error {
	nodes, err := testenv.NewKafkaCluster(ctx)
	if err != nil {
		return err
	}
	k.nodes = nodes
	if k.client, err = kgo.NewClient(k.seeds()); err != nil {
		return err
	}
	k.admin = kadm.NewClient(k.client)
	_, err = k.admin.CreateTopic(ctx, partitions, int16(len(k.nodes)), map[string]*string{
		"min.insync.replicas": new("2"),
		"max.message.bytes":   new(strconv.Itoa(topicLimit)),
	}, topic)
	return err
}

func (k *kafka) seeds() kgo.Opt {
	var addrs []string
	for _, node := range k.nodes {
		addrs = append(addrs, node.Addr)
	}
	return kgo.SeedBrokers(addrs...)
}

func (k *kafka) url() string {
	var addrs []string
	for _, node := range k.nodes {
		addrs = append(addrs, node.Proxy.Addr())
	}
	return "kafka://" + strings.Join(addrs, ",")
}

func (k *kafka) lose(ctx context.Context, node int, down time.Duration) error {
	k.nodes[node].Crash()
	k.keepLog(node)
	retry.Sleep(ctx, down)
	return k.nodes[node].Restart(ctx)
}

// raiseLimit waits until every node knows.
func (k *kafka) raiseLimit(ctx context.Context) error {
	const name = "max.message.bytes"
	limit := strconv.Itoa(4 * topicLimit)
	responses, err := k.admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: name, Value: &limit}}, topic)
	if err != nil {
		return err
	} else if responses[0].Err != nil {
		return responses[0].Err
	}
	request := kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{name}},
	}}
	return await(ctx, "every node has the new limit", func(ctx context.Context) (int, error) {
		left := len(k.nodes)
		for _, node := range k.client.SeedBrokers() {
			response, err := request.RequestWith(ctx, node)
			if err != nil {
				return 0, err
			}
			for _, config := range response.Resources[0].Configs {
				if config.Value != nil && *config.Value == limit {
					left--
				}
			}
		}
		return left, nil
	})
}

func (k *kafka) lag(ctx context.Context, _ *pgxpool.Pool) (int, error) {
	lag, _, err := k.count(ctx)
	return lag, err
}

// count returns how many records the group has yet to acknowledge, and how many there are.
func (k *kafka) count(ctx context.Context) (lag, total int, err error) {
	ends, err := k.admin.ListEndOffsets(ctx, topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return 0, 0, err
	}
	acknowledged, err := k.admin.FetchOffsetsForTopics(ctx, group, topic)
	if err := errors.Join(err, acknowledged.Error()); err != nil {
		return 0, 0, err
	}
	for partition, end := range ends[topic] {
		total += int(end.Offset)
		lag += int(end.Offset - max(acknowledged[topic][partition].At, 0))
	}
	return lag, total, nil
}

func (k *kafka) read(ctx context.Context) ([]checker.Message, error) {
	_, total, err := k.count(ctx)
	if err != nil {
		return nil, err
	}
	client, err := kgo.NewClient(k.seeds(), kgo.ConsumeTopics(topic))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	messages := make([]checker.Message, 0, total)
	for len(messages) < total {
		poll, cancel := context.WithTimeout(ctx, patience)
		fetches := client.PollFetches(poll)
		cancel()
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for record := range fetches.RecordsAll() {
			var id []byte
			for _, header := range record.Headers {
				if header.Key == "id" {
					id = header.Value
				}
			}
			m, err := decode(string(id), string(record.Key), record.Value)
			if err != nil {
				return nil, fmt.Errorf("partition %d, offset %d: %w", record.Partition, record.Offset, err)
			}
			messages = append(messages, m)
		}
	}
	return messages, nil
}

func (k *kafka) describe() string {
	return fmt.Sprintf("%d nodes of Kafka %s", len(k.nodes), jars.KafkaVersion)
}

func (k *kafka) limitsSize() bool { return true }

func (k *kafka) proxies() (proxies []*faultnet.Proxy) {
	for _, node := range k.nodes {
		proxies = append(proxies, node.Proxy)
	}
	return proxies
}

func (k *kafka) keepLog(node int) { k.journal.log(fmt.Sprint("kafka-", node+1), k.nodes[node].Log()) }

func (k *kafka) close() {
	if k.client != nil {
		k.client.Close()
	}
	if k.nodes != nil {
		for node := range k.nodes {
			k.keepLog(node)
		}
		k.nodes.Close()
	}
}
