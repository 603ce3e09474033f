package tests

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/internal/testenv"
)

func TestLateCommit(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	s.relay()
	s.consumer()

	open := s.Tx(s.insert("k", "open"))
	stamped := s.Tx(s.insert("k", "stamped"), "SET CONSTRAINTS ALL IMMEDIATE")
	prepared := s.Tx(s.insert("k", "prepared"), "PREPARE TRANSACTION '"+s.Name+"'")
	require.NoError(t, prepared.Commit(t.Context()))
	s.Do(s.insert("k", "quick"))
	s.awaitEffects("quick")
	// By the time this is acknowledged, the relay has had every chance to move past the others.
	s.topic.AwaitAcknowledged(s.group, 1)

	require.NoError(t, open.Commit(t.Context()))
	s.awaitEffects("quick", "open")
	require.NoError(t, stamped.Commit(t.Context()))
	s.awaitEffects("quick", "open", "stamped")
	s.Do("COMMIT PREPARED '" + s.Name + "'")
	s.awaitEffects("quick", "open", "stamped", "prepared")
}

func TestLateCommitsOfManyWriters(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 3))
	relay := s.relay().awaitLog("relay started")

	var writers errgroup.Group
	for range 32 {
		writers.Go(func() error {
			for range 40 {
				// The second delay falls between the stamp and the commit.
				_, err := s.Exec(t.Context(), fmt.Sprintf(
					"BEGIN; %s; SELECT pg_sleep(random() / 50); SET CONSTRAINTS ALL IMMEDIATE; SELECT pg_sleep(random() ^ 8 / 2); %s",
					s.insert("k", ""), []string{"COMMIT", "COMMIT", "COMMIT", "ROLLBACK"}[rand.N(4)]))
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, writers.Wait())
	s.awaitPublished()
	relay.terminate()

	var published []string
	for _, r := range s.topic.Records() {
		published = append(published, string(r.Headers[0].Value))
	}
	require.ElementsMatch(t, s.Strings("SELECT id::text FROM onceward.outbox"), published)
	require.NotContains(t, relay.Output(), "had passed", "the sweep had to find a row")
}

func TestOrderAmongWriters(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 3))
	s.Do("CREATE TABLE orders AS SELECT 'new' AS status")

	// a has the lower transaction id and inserts first, but b takes the row first.
	a := s.Tx("SELECT pg_current_xact_id()", s.insert("order-1", "cancelled"))
	b := s.Tx("UPDATE orders SET status = 'paid'")
	updated := make(chan error)
	go func() { _, err := a.Exec(t.Context(), "UPDATE orders SET status = 'cancelled'"); updated <- err }()
	s.AwaitCount(1, testenv.LockWaiters)
	_, err := b.Exec(t.Context(), s.insert("order-1", "authorised")+";"+s.insert("order-1", "paid"))
	require.NoError(t, err)
	require.NoError(t, b.Commit(t.Context()))
	require.NoError(t, <-updated)
	require.NoError(t, a.Commit(t.Context()))

	s.relay() // only now, so that it sees all three at once
	s.consumer()
	s.awaitEffects("authorised", "paid", "cancelled")
}

func TestTopicIsCreatedWhereTheBrokerAllows(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.SharedKafka(t).Topic(t))
	s.consumer().awaitLog("the topic does not exist yet")
	s.relay()
	s.Do(s.insert("k", "first"))
	s.awaitEffects("first")
}

func TestMissingTopicAndStoppedBroker(t *testing.T) {
	t.Parallel()
	kafka := testenv.OwnKafka(t, map[string]string{"auto.create.topics.enable": "false"})
	s := newSystem(t, kafka.Topic(t))
	consumer := s.consumer()

	s.Do(s.insert("k", "1"))
	relay := s.relay().awaitLog("the topic is not available")
	require.Equal(t, 1, s.Count("onceward.parked"))
	s.topic.Create(1, nil)
	s.awaitEffects("1")
	s.AwaitCount(0, "onceward.hold")

	kafka.Crash()
	s.Do(s.insert("k", "2") + ";" + s.insert("k", "3"))
	relay.awaitLog("unable to open connection").kill()
	s.relay().awaitLog("cannot reach Kafka at " + kafka.Addr)
	require.Equal(t, 2, s.Count("onceward.pending"))

	kafka.Restart(t)
	s.awaitEffects("1", "2", "3")
	consumer.terminate()
}

func TestTerminateWhileTheBrokerWillNotAcknowledge(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	fault := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut, Count: -1})

	s := newSystem(t, &testenv.Topic{Name: "orders", Kafka: &testenv.Kafka{URL: cluster.ListenAddrs()[0]}})
	s.Do(s.insert("k", "1"))
	relay := s.relay("--grace", "100ms")
	testenv.Eventually(t, "the relay is publishing", func() bool { return fault.Hits() > 0 })
	relay.terminate()
	require.Contains(t, relay.Output(), "gave up at the end of the grace period")
	require.Equal(t, 1, s.Count("onceward.pending"))
}
