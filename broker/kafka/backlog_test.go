package kafka

import (
	"context"
	"crypto/rand"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/brokertest"
	"github.com/onceward/onceward/internal/testenv"
)

// scene is a topic of one partition with the messages 1 to 5, and a group that is stopped.
type scene struct {
	*testenv.Topic
	t     *testing.T
	b     *Broker
	group string
}

func newScene(t *testing.T) scene {
	topic := testenv.NewTopic(t, 1)
	s := scene{Topic: topic, t: t, b: open(t, topic.Kafka.URL), group: testenv.Name("group")}
	s.Produce(records(1, 2, 3, 4, 5)...)
	return s
}

func records(numbers ...int) (records []*kgo.Record) {
	for _, n := range numbers {
		records = append(records, testenv.Record("", "k", strconv.Itoa(n)))
	}
	return records
}

// at returns a position in the topic as it is now, with the same offset in each partition.
func (s scene) at(offset int64) broker.Position {
	position, err := s.b.Locate(s.t.Context(), s.Name, time.Time{})
	require.NoError(s.t, err)
	for partition := range position {
		position[partition] = offset
	}
	return position
}

func (s scene) lag(saved broker.Position) int64 {
	lag, err := s.b.Lag(s.t.Context(), s.group, s.Name, saved)
	require.NoError(s.t, err)
	return lag
}

func TestTheBacklogIsWhatTheGroupGets(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		arrange func(scene) broker.Position
		want    []int
		gap     bool
	}{
		"the commit is behind": {want: []int{3, 4, 5}, arrange: func(s scene) broker.Position { s.Commit(s.group, 2); return s.at(4) }},
		"the commit is ahead":  {want: []int{3, 4, 5}, arrange: func(s scene) broker.Position { s.Commit(s.group, 4); return s.at(2) }},
		"only a commit":        {want: []int{1, 2, 3, 4, 5}, arrange: func(s scene) broker.Position { s.Commit(s.group, 4); return broker.Position{} }},
		"the head has expired": {want: []int{4, 5}, gap: true, arrange: func(s scene) broker.Position { s.Expire(3); return s.at(1) }},
		"the topic was made again": {want: []int{6, 7, 8}, gap: true, arrange: func(s scene) broker.Position {
			saved := s.at(2)
			s.Delete()
			s.Create(1, nil).Produce(records(6, 7, 8)...)
			return saved
		}},
		"the log ends before the position": {want: []int{1, 2, 3, 4, 5}, gap: true, arrange: func(s scene) broker.Position { return s.at(9) }},
		"a partition was added": {want: []int{5, 6}, arrange: func(s scene) broker.Position {
			saved := s.at(4)
			s.Grow(2)
			client := s.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
			defer client.Close()
			require.NoError(s.t, client.ProduceSync(s.t.Context(), &kgo.Record{Partition: 1, Value: []byte("6")}).FirstErr())
			return saved
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			gaps := brokertest.RequireBacklog(t, s.b, s.group, s.Name, c.arrange(s), c.want, func() { s.Produce(records(0)...) })
			require.Equal(t, c.gap, gaps > 0)
		})
	}
}

func TestACommitBeyondTheEndOfItsEpoch(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	client := s.Client()
	defer client.Close()
	commit := kadm.Offsets{s.Name: {0: {Topic: s.Name, At: 9, LeaderEpoch: s.Records()[0].LeaderEpoch}}}
	require.NoError(t, kadm.NewClient(client).CommitAllOffsets(t.Context(), s.group, commit))
	saved := s.at(9)
	require.Empty(t, brokertest.Unread(t, s.b, s.group, s.Name, saved), "the group has read all that is left")

	gaps := make(chan string, 10)
	stream, err := s.b.Subscribe(t.Context(), broker.Subscription{
		Group: s.group, Topics: []string{s.Name}, OnGap: func(topic string) { gaps <- topic },
		Saved: func(context.Context, string) (broker.Position, error) { return saved, nil },
	})
	require.NoError(t, err)
	defer stream.Close(t.Context())
	_, err = stream.Fetch(t.Context())
	require.ErrorAs(t, err, new(*kgo.ErrDataLoss))
	require.NotEmpty(t, gaps)
	s.Produce(records(6)...)
	runs, err := stream.Fetch(t.Context())
	require.NoError(t, err)
	require.Equal(t, "6", string(runs[0].Deliveries[0].Payload))
}

func TestAnotherProgramsGroupStandsAtItsCommit(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	require.EqualValues(t, 5, s.lag(nil))
	s.Commit(s.group, 3)
	require.EqualValues(t, 2, s.lag(nil))
	require.Equal(t, []int{4, 5}, brokertest.Unread(t, s.b, s.group, s.Name, nil))
}

func TestTransactionsAtTheEndOfTheLog(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	client := s.Client(kgo.TransactionalID(s.Name))
	defer client.Close()
	begin := func(numbers ...int) {
		require.NoError(t, client.BeginTransaction())
		require.NoError(t, client.ProduceSync(t.Context(), records(numbers...)...).FirstErr())
	}
	begin(6)
	require.NoError(t, client.EndTransaction(t.Context(), kgo.TryCommit))
	begin(7, 8)
	require.NoError(t, client.EndTransaction(t.Context(), kgo.TryAbort))
	testenv.Eventually(t, "a group that has read 6 has no lag", func() bool { return s.lag(s.at(6)) == 0 })
	require.Equal(t, []int{5, 6}, brokertest.Unread(t, s.b, s.group, s.Name, s.at(4)))

	begin(9)
	s.Produce(records(10)...)
	require.Equal(t, []int{5, 6, 9, 10}, brokertest.Unread(t, s.b, s.group, s.Name, s.at(4)), "10 waits behind an open transaction")
	require.EqualValues(t, 2, s.lag(s.at(6)))
}

func TestUnreadFailsIfTheLogMovesAwayUnderIt(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	for range 3 {
		large := make([]byte, scanBytes*2/3)
		rand.Read(large)
		s.Produce(&kgo.Record{Value: large})
	}
	expire := sync.OnceFunc(func() { s.Expire(8) })
	require.ErrorIs(t, s.b.Unread(t.Context(), s.group, s.Name, nil, func(broker.Message) { expire() }), kerr.OffsetOutOfRange)
}
