package testenv

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Topic is a topic that belongs to one test, read and written without Onceward.
type Topic struct {
	Name  string
	Kafka *Kafka
	t     testing.TB
}

// NewTopic creates a topic on the shared cluster.
func NewTopic(t testing.TB, partitions int32) *Topic {
	return SharedKafka(t).Topic(t).Create(partitions, nil)
}

// Topic returns a topic that does not exist yet.
func (k *Kafka) Topic(t testing.TB) *Topic { return &Topic{Name: Name("topic"), Kafka: k, t: t} }

// Client returns a new client, for the caller to close.
func (tp *Topic) Client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(tp.Kafka.Addr), kgo.DefaultProduceTopic(tp.Name), kgo.DisableClientMetrics())...)
	require.NoError(tp.t, err)
	return client
}

func (tp *Topic) admin(f func(*kadm.Client) error) {
	tp.t.Helper()
	client := tp.Client()
	defer client.Close()
	require.NoError(tp.t, f(kadm.NewClient(client)))
}

// Create creates the topic and waits until it can be used.
func (tp *Topic) Create(partitions int32, configs map[string]*string) *Topic {
	tp.admin(func(admin *kadm.Client) error {
		_, err := admin.CreateTopic(tp.t.Context(), partitions, 1, configs, tp.Name)
		return err
	})
	tp.awaitLeaders(partitions)
	return tp
}

func (tp *Topic) awaitLeaders(partitions int32) {
	Eventually(tp.t, "the topic has its leaders", func() bool {
		client := tp.Client() // a new one, since a client caches metadata
		defer client.Close()
		ends, err := kadm.NewClient(client).ListEndOffsets(tp.t.Context(), tp.Name)
		return err == nil && ends.Error() == nil && len(ends[tp.Name]) == int(partitions)
	})
}

// Delete deletes the topic.
func (tp *Topic) Delete() {
	tp.admin(func(admin *kadm.Client) error {
		_, err := admin.DeleteTopic(tp.t.Context(), tp.Name)
		return err
	})
}

// Record returns a record with the header id. An empty id or key is left out.
func Record(id, key, value string) *kgo.Record {
	r := &kgo.Record{Value: []byte(value)}
	if key != "" {
		r.Key = []byte(key)
	}
	if id != "" {
		r.Headers = []kgo.RecordHeader{{Key: "id", Value: []byte(id)}}
	}
	return r
}

// Produce writes records in order.
func (tp *Topic) Produce(records ...*kgo.Record) {
	tp.t.Helper()
	client := tp.Client()
	defer client.Close()
	require.NoError(tp.t, client.ProduceSync(tp.t.Context(), records...).FirstErr())
}

// Records returns all that the topic holds now, each partition's in order.
func (tp *Topic) Records() []*kgo.Record {
	tp.t.Helper()
	ctx, cancel := context.WithTimeout(tp.t.Context(), patience)
	defer cancel()
	client := tp.Client(kgo.ConsumeTopics(tp.Name))
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, tp.Name)
	require.NoError(tp.t, err)
	require.NoError(tp.t, ends.Error())
	total := 0
	ends.Each(func(end kadm.ListedOffset) { total += int(end.Offset) })

	var records []*kgo.Record
	for len(records) < total {
		fetches := client.PollFetches(ctx)
		require.NoError(tp.t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// Acknowledged returns the sum of a group's committed offsets in the topic.
func (tp *Topic) Acknowledged(group string) (sum int) {
	tp.t.Helper()
	tp.admin(func(admin *kadm.Client) error {
		offsets, err := admin.FetchOffsetsForTopics(tp.t.Context(), group, tp.Name)
		if errors.Is(err, kerr.GroupIDNotFound) { // how kfake says none
			return nil
		}
		for _, offset := range offsets[tp.Name] {
			sum += int(max(offset.At, 0))
		}
		return err
	})
	return sum
}

// AwaitAcknowledged waits until Acknowledged is n.
func (tp *Topic) AwaitAcknowledged(group string, n int) {
	tp.t.Helper()
	Eventually(tp.t, "the group has acknowledged its messages", func() bool { return tp.Acknowledged(group) == n })
}

// Expire removes the first n records of partition 0, as retention would.
func (tp *Topic) Expire(n int) {
	tp.admin(func(admin *kadm.Client) error {
		deleted, err := admin.DeleteRecords(tp.t.Context(), kadm.Offsets{tp.Name: {0: {Topic: tp.Name, At: int64(n)}}})
		return errors.Join(err, deleted.Error())
	})
}

// Grow adds partitions up to total, and waits until they can be used.
func (tp *Topic) Grow(total int32) {
	tp.admin(func(admin *kadm.Client) error {
		updated, err := admin.UpdatePartitions(tp.t.Context(), int(total), tp.Name)
		return errors.Join(err, updated.Error())
	})
	tp.awaitLeaders(total)
}

// Configure changes one of the topic's settings.
func (tp *Topic) Configure(name, value string) {
	tp.admin(func(admin *kadm.Client) error {
		altered, err := admin.AlterTopicConfigs(tp.t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, tp.Name)
		if err != nil {
			return err
		}
		return altered[0].Err
	})
}

// DeleteGroup deletes a stopped group and its offsets.
func (tp *Topic) DeleteGroup(group string) {
	tp.admin(func(admin *kadm.Client) error {
		deleted, err := admin.DeleteGroup(tp.t.Context(), group)
		return errors.Join(err, deleted.Err)
	})
}

// Commit sets a stopped group's offset in partition 0, as another program would.
func (tp *Topic) Commit(group string, offset int) {
	tp.admin(func(admin *kadm.Client) error {
		return admin.CommitAllOffsets(tp.t.Context(), group, kadm.Offsets{tp.Name: {0: {Topic: tp.Name, At: int64(offset), LeaderEpoch: -1}}})
	})
}
