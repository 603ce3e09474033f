package kafka

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/brokertest"
	"github.com/onceward/onceward/internal/testenv"
)

type levels = map[string]broker.Level

func needApacheKafka(t *testing.T) {
	if !testenv.HasJava() || os.Getenv("ONCEWARD_TEST_SERVERS") == "fake" {
		testenv.Missing(t, "Java and Maven, for what kfake does not imitate")
	}
}

func inspect(t *testing.T, b *Broker, topics ...string) broker.Inspection {
	t.Helper()
	found, err := b.Inspect(t.Context(), topics)
	require.NoError(t, err)
	return found
}

func TestInspectReadsATopicsSettings(t *testing.T) {
	t.Parallel()
	needApacheKafka(t)
	server := testenv.SharedKafka(t)
	b := open(t, server.URL)
	for keeping, config := range map[broker.Keeping]map[string]*string{
		{Retention: 7 * 24 * time.Hour}:         nil,
		{Retention: -1}:                         {"retention.ms": new("9223372036854775807")},
		{Retention: -1, Compacted: true}:        {"retention.ms": new("3600000"), "retention.bytes": new("1"), "cleanup.policy": new("compact")},
		{Retention: time.Hour, Compacted: true}: {"retention.ms": new("3600000"), "cleanup.policy": new("compact, delete")},
	} {
		topic := server.Topic(t).Create(1, config)
		found := inspect(t, b, topic.Name)
		require.Equal(t, map[string]broker.Keeping{topic.Name: keeping}, found.Topics)
		brokertest.RequireConcerns(t, found.Concerns, levels{"replication factor is 1": broker.Risk, "min.insync.replicas is 1": broker.Risk})
	}

	topic := server.Topic(t).Create(1, map[string]*string{"min.insync.replicas": new("2"), "unclean.leader.election.enable": new("true"), "retention.bytes": new("1000000")})
	topic.Produce(records(1)...) // so asking for more replicas than there are is no fault
	brokertest.RequireConcerns(t, inspect(t, b, topic.Name).Concerns, levels{"replication factor is 1": broker.Risk, "unclean": broker.Risk, "retention.bytes": broker.Risk})

	brokertest.RequireConcerns(t, inspect(t, b).Concerns, levels{"default.replication.factor is 1": broker.Risk, "min.insync.replicas is 1": broker.Risk})
	missing := server.Topic(t).Name
	for range 2 { // the first look has not created it
		found := inspect(t, b, missing, "two words")
		brokertest.RequireConcerns(t, found.Concerns, levels{"will create it": broker.Risk, "this name": broker.Fault})
		require.Empty(t, found.Topics)
	}
}

func TestLookingAtAStrictServer(t *testing.T) {
	t.Parallel()
	needApacheKafka(t)
	server := testenv.OwnKafka(t, map[string]string{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "allow.everyone.if.no.acl.found": "true",
		"log.cleaner.backoff.ms": "100",
	})
	b := open(t, server.URL)

	t.Run("permissions", func(t *testing.T) {
		forbidden, described := server.Topic(t).Create(1, nil), server.Topic(t).Create(1, nil)
		described.Produce(records(1, 2)...)
		client := described.Client()
		defer client.Close()
		for _, acl := range []*kadm.ACLBuilder{
			kadm.NewACLs().Topics(described.Name).Allow("User:ANONYMOUS").Operations(kadm.OpDescribe),
			kadm.NewACLs().Topics(forbidden.Name).Allow("User:another").Operations(kadm.OpAll),
			kadm.NewACLs().Clusters().Allow("User:ANONYMOUS").Operations(kadm.OpClusterAction, kadm.OpCreate),
		} {
			created, err := kadm.NewClient(client).CreateACLs(t.Context(), acl.AllowHosts().ResourcePatternType(kadm.ACLPatternLiteral))
			require.NoError(t, err)
			require.NoError(t, created[0].Err)
		}
		testenv.Eventually(t, "the last rule holds", func() bool { return inspect(t, b).Concerns[0].Level == broker.Unknown })
		found := inspect(t, b, forbidden.Name, described.Name)
		brokertest.RequireConcerns(t, found.Concerns, levels{"may not use": broker.Fault, "replication factor": broker.Risk, "cannot be read": broker.Unknown})
		require.Empty(t, found.Topics)

		lag, err := b.Lag(t.Context(), "group", described.Name, nil)
		require.NoError(t, err)
		require.EqualValues(t, 2, lag)
		require.Error(t, b.Unread(t.Context(), "group", described.Name, nil, func(broker.Message) {}))
		_, err = b.Lag(t.Context(), "group", forbidden.Name, nil)
		require.ErrorIs(t, err, broker.ErrTopic)
	})

	t.Run("compaction", func(t *testing.T) {
		topic := server.Topic(t).Create(1, map[string]*string{"cleanup.policy": new("compact"), "segment.ms": new("1"), "min.cleanable.dirty.ratio": new("0")})
		topic.Produce(records(1, 2, 3)...)
		last := testenv.Record("", "another key", "4")
		last.Timestamp = time.Now().Add(time.Second) // which starts a new segment
		topic.Produce(last)
		testenv.Eventually(t, "only each key's last is unread", func() bool {
			return slices.Equal([]int{3, 4}, brokertest.Unread(t, b, "group", topic.Name, nil))
		})
	})
}

func TestLookingAtAClusterThatLosesANode(t *testing.T) {
	t.Parallel()
	needApacheKafka(t)
	cluster, err := testenv.NewKafkaCluster(t.Context())
	require.NoError(t, err)
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster[0].Addr))
	require.NoError(t, err)
	defer client.Close()
	for topic, replicas := range map[string]int16{"safe": 3, "strict": 3, "single": 1} {
		config := map[string]*string{"min.insync.replicas": new(map[bool]string{false: "2", true: "3"}[topic == "strict"])}
		_, err := kadm.NewClient(client).CreateTopic(t.Context(), 3, replicas, config, topic)
		require.NoError(t, err)
	}
	b := open(t, cluster[0].Addr)
	testenv.Eventually(t, "the topics can be read", func() bool {
		_, err := b.Lag(t.Context(), "group", "single", nil)
		return err == nil && len(inspect(t, b, "safe", "strict", "single").Topics) == 3
	})
	require.Empty(t, inspect(t, b).Concerns)
	brokertest.RequireConcerns(t, inspect(t, b, "safe", "strict", "missing").Concerns, levels{"while any one is away": broker.Risk, "does not exist": broker.Fault})

	cluster[2].Crash()
	testenv.Eventually(t, "the cluster has noticed", func() bool {
		found, _ := b.Inspect(t.Context(), []string{"safe", "strict", "single"})
		return len(found.Concerns) == 4 && len(found.Topics) == 3
	})
	brokertest.RequireConcerns(t, inspect(t, b, "safe", "strict", "single").Concerns, levels{
		"while any one is away": broker.Risk, "[0 1 2] have fewer replicas in sync": broker.Fault, "have no leader": broker.Fault, "replication factor is 1": broker.Risk,
	})
	require.ErrorContains(t, b.Unread(t.Context(), "group", "single", nil, func(broker.Message) {}), "LEADER_NOT_AVAILABLE")
}
