package tests

import (
	"errors"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

// streamSystem is a system on Redis Streams, and a plain client of its server.
type streamSystem struct {
	*system
	redis *redis.Client
}

func newStreamSystem(t *testing.T, server *testenv.Redis) streamSystem {
	return streamSystem{systemAt(t, server.URL), server.Client}
}

// publish has a relay send the numbers from first to last, of one key.
func (s streamSystem) publish(first, last int, args ...string) {
	relay := s.relay(args...)
	s.enqueueNumbers(first, last, 1)
	s.awaitPublished()
	relay.terminate()
}

// take reads entries as another consumer of a group, which it creates if need be, and returns their ids.
func (s streamSystem) take(group string, count int64) (ids []string) {
	_ = s.redis.XGroupCreateMkStream(s.t.Context(), s.topic.Name, group, "0")
	streams, err := s.redis.XReadGroup(s.t.Context(), &redis.XReadGroupArgs{Group: group, Consumer: "other", Streams: []string{s.topic.Name, ">"}, Count: count, Block: -1}).Result()
	require.NoError(s.t, err)
	for _, e := range streams[0].Messages {
		ids = append(ids, e.ID)
	}
	return ids
}

func (s streamSystem) length() int { return int(s.redis.XLen(s.t.Context(), s.topic.Name).Val()) }

func (s streamSystem) awaitAcknowledged() {
	testenv.Eventually(s.t, "nothing is pending", func() bool { return s.redis.XPending(s.t.Context(), s.topic.Name, s.group).Val().Count == 0 })
}

func TestRedisEntriesOfADeadConsumerComeFirst(t *testing.T) {
	t.Parallel()
	s := newStreamSystem(t, testenv.SharedRedis(t))
	s.publish(1, 8)
	held := s.take(s.group, 5)
	require.NoError(t, s.redis.XAck(t.Context(), s.topic.Name, s.group, held[2]).Err())
	s.consumer()
	s.awaitEffects("1", "2", "4", "5", "6", "7", "8")
	s.awaitAcknowledged()
}

func TestRedisStandbyTakesOverFromAKilledConsumer(t *testing.T) {
	t.Parallel()
	s := newStreamSystem(t, testenv.SharedRedis(t))
	holder := s.Tx("LOCK effect")
	doomed := s.started()
	s.publish(1, 20)
	s.awaitWaiter()
	s.consumer().awaitLog("standing by")
	s.publish(21, 30)
	doomed.kill()
	require.NoError(t, holder.Rollback(t.Context()))
	s.awaitNumbers(30)
	s.awaitAcknowledged()
}

// addAndSnatch adds the numbers from 4 to 9, of which another consumer takes two and is never heard of
// again. A member that wakes from a freeze may do the same. The transaction keeps the running one from getting there first.
func (s streamSystem) addAndSnatch() {
	ctx := s.t.Context()
	_, err := s.redis.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		for n := 4; n <= 9; n++ {
			pipe.XAdd(ctx, &redis.XAddArgs{Stream: s.topic.Name, Values: []any{"onceward", 1, "key", "0", "payload", n}})
		}
		pipe.XReadGroup(ctx, &redis.XReadGroupArgs{Group: s.group, Consumer: "other", Streams: []string{s.topic.Name, ">"}, Count: 2, Block: -1})
		return nil
	})
	require.NoError(s.t, err)
}

func TestRedisEntriesThatARivalTakesAreNotOvertaken(t *testing.T) {
	t.Parallel()
	s := newStreamSystem(t, testenv.SharedRedis(t))
	consumer := s.started()
	s.publish(1, 3)
	s.awaitNumbers(3)
	s.addAndSnatch()
	s.AwaitCount(1, "effect WHERE payload = '9'")
	require.Equal(t, 9, s.Count("effect"))
	s.awaitNumbers(9)
	consumer.awaitLog("another consumer of the group has read")
}

func TestRedisUnorderedConsumerTakesOverADeadOnesEntries(t *testing.T) {
	t.Parallel()
	s := newStreamSystem(t, testenv.SharedRedis(t))
	s.started("--unordered")
	s.publish(1, 3)
	s.AwaitCount(3, "effect")
	s.addAndSnatch()
	s.AwaitCount(9, "effect")
	s.awaitAcknowledged()
}

// awaitPositionAtEnd waits until the database has the position after the stream's last entry.
func (s streamSystem) awaitPositionAtEnd() {
	last := s.redis.XInfoStream(s.t.Context(), s.topic.Name).Val().LastGeneratedID
	s.AwaitCount(1, "onceward.position WHERE next_offset = split_part($1, '-', 1)::bigint * 1000000 + split_part($1, '-', 2)::bigint + 1", last)
}

func TestRedisGroupNeverGoesBackBeforeAnotherProgramsPosition(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"--unordered=false", "--unordered"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			s := newStreamSystem(t, testenv.SharedRedis(t))
			s.publish(1, 8)
			require.NoError(t, s.redis.XAck(t.Context(), s.topic.Name, s.group, s.take(s.group, 8)[1:]...).Err())
			for next := 9; next <= 11; next++ {
				if next == 11 {
					require.EqualValues(t, 1, s.redis.Del(t.Context(), "onceward:incarnation:"+s.topic.Name).Val())
				}
				s.publish(next, next)
				consumer := s.consumer(order, "--workers", "1")
				s.AwaitCount(1, "effect WHERE payload = to_jsonb($1::int)", next)
				s.awaitPositionAtEnd()
				consumer.terminate()
			}
			require.ElementsMatch(t, []string{"1", "9", "10", "11"}, s.Strings("SELECT payload::text FROM effect"))
		})
	}
}

func TestRedisUnorderedGroupKnowsWhatItHasFinishedOnceItsIDsArePruned(t *testing.T) {
	t.Parallel()
	s := newStreamSystem(t, testenv.SharedRedis(t))
	s.publish(1, 300)
	first := s.consumer("--unordered")
	s.awaitPositionAtEnd()
	first.terminate()
	pruning := s.started("--unordered", "--retention", "1ms")
	s.AwaitCount(0, "onceward.inbox")
	pruning.terminate()

	s.operate(0, "consumer", "seek", "--broker", s.broker(), "--to", "earliest")
	s.consumer("--unordered")
	s.awaitPositionAtEnd()
	require.Zero(t, s.Count("onceward.parked"))
	require.Equal(t, 300, s.Count("effect"))
}

func TestRedisStreamIsTrimmedOfWhatWasSkippedAndThenDeleted(t *testing.T) {
	t.Parallel()
	s := newStreamSystem(t, testenv.SharedRedis(t))
	s.publish(1, 5)
	first := s.started("--from", "latest")
	testenv.Eventually(t, "the group is there", func() bool { return len(s.redis.XInfoGroups(t.Context(), s.topic.Name).Val()) == 1 })
	require.NoError(t, s.redis.XTrimMaxLen(t.Context(), s.topic.Name, 0).Err())
	s.publish(6, 6)
	s.awaitEffects("6")
	first.terminate()
	require.NotRegexp(t, "gap|has lost", first.Output())

	s.publish(7, 8)
	require.NoError(t, s.redis.Del(t.Context(), s.topic.Name).Err())
	s.consumer().awaitLog("Redis has lost the stream")
}

func TestRedisComesBackEmpty(t *testing.T) {
	t.Parallel()
	server := testenv.OwnRedis(t, testenv.Options{Settings: map[string]string{"appendonly": "no"}})
	s := newStreamSystem(t, server)
	consumer := s.started("--from", "latest")
	s.publish(1, 5)
	s.awaitNumbers(5)
	s.AwaitCount(1, "onceward.position WHERE next_offset > 0")

	consumer.Signal(syscall.SIGSTOP)
	server.Crash()
	require.NoError(t, server.Restart(t.Context()))
	require.Zero(t, s.length())
	// The new server's clock was behind at first.
	require.NoError(t, s.redis.XAdd(t.Context(), &redis.XAddArgs{Stream: s.topic.Name, ID: "1700000000000-0", Values: []any{"onceward", 1, "key", "0", "payload", 6}}).Err())
	s.publish(7, 10)
	consumer.Signal(syscall.SIGCONT)
	s.AwaitCount(1, "effect WHERE payload = '10'")
	require.Equal(t, 10, s.Count("effect"))
	consumer.awaitLog("Redis has lost the stream")
}

func TestRedisOutageShowsInTheConsumersReadiness(t *testing.T) {
	t.Parallel()
	server := testenv.OwnRedis(t, testenv.Options{})
	var consumers []program
	for _, url := range []string{server.URL, server.PubSubURL} {
		consumers = append(consumers, systemAt(t, url).started("--listen", "127.0.0.1:0"))
	}
	server.Crash()
	for _, consumer := range consumers {
		consumer.awaitHealth("fetching is failing")
	}
	require.NoError(t, server.Restart(t.Context()))
	for _, consumer := range consumers {
		consumer.awaitHealth("ok")
	}
}

func TestRedisGapsAreReported(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		pending int64
		report  string
	}{"trimmed while pending": {4, "before this group had acknowledged them"}, "trimmed unread": {0, "before this group had read them"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStreamSystem(t, testenv.SharedRedis(t))
			first := s.started()
			s.publish(1, 1)
			s.awaitNumbers(1)
			first.terminate()
			s.publish(2, 7)
			if c.pending > 0 {
				s.take(s.group, c.pending)
			}
			require.NoError(t, s.redis.XTrimMaxLen(t.Context(), s.topic.Name, 4).Err())
			s.consumer().awaitLog("a gap: the broker removed messages " + c.report)
			s.awaitEffects("1", "4", "5", "6", "7")
			s.awaitAcknowledged()
		})
	}
}

func TestRedisIsTrimmedOnlyOfWhatEveryGroupHasFinished(t *testing.T) {
	t.Parallel()
	s := newStreamSystem(t, testenv.SharedRedis(t))
	trimming := []string{"--broker", s.broker() + "?retention=1ms"}
	s.publish(1, 10, trimming...)
	s.publish(11, 20, trimming...)
	require.Equal(t, 20, s.length(), "there is no group yet")

	held := s.take("slow", 10)
	require.NoError(t, s.redis.XAck(t.Context(), s.topic.Name, "slow", append(held[:3:3], held[4:]...)...).Err())
	consumer := s.started()
	s.awaitNumbers(20)
	s.publish(21, 21)
	require.Equal(t, 21, s.length(), "by default they are too recent")
	s.publish(22, 22, trimming...)
	require.Equal(t, 19, s.length(), "the fourth is pending")
	require.NoError(t, s.redis.XAck(t.Context(), s.topic.Name, "slow", held[3]).Err())
	s.publish(23, 23, trimming...)
	require.Equal(t, 14, s.length(), "the eleventh is unread")

	require.NoError(t, s.redis.XGroupDestroy(t.Context(), s.topic.Name, "slow").Err())
	s.awaitNumbers(23)
	consumer.terminate()
	s.publish(24, 30, trimming...)
	require.Equal(t, 8, s.length())
	again := s.consumer()
	s.awaitNumbers(30)
	require.NotRegexp(t, "gap|trimmed", consumer.Output()+again.Output())
}

func TestRedisOutOfMemory(t *testing.T) {
	t.Parallel()
	s := newStreamSystem(t, testenv.OwnRedis(t, testenv.Options{Settings: map[string]string{"maxmemory": "30mb"}}))
	s.started().terminate()
	relay := s.relay()
	s.Do(`INSERT INTO onceward.outbox (topic, key, payload, headers)
		SELECT $1, 'k', to_json(n), jsonb_build_object('padding', repeat('x', 100000)) FROM generate_series(1, 500) n`, s.topic.Name)
	relay.awaitLog("OOM")
	consumer := s.consumer()
	s.awaitNumbers(500)
	require.Zero(t, s.Count("onceward.parked"))
	require.NotContains(t, consumer.Output(), "a gap")

	// A new relay finds the room in a stream that it has not published to.
	s.Do(`INSERT INTO onceward.outbox (topic, key, payload, headers)
		SELECT $1, 'k', to_json(n), jsonb_build_object('padding', repeat('x', 100000)) FROM generate_series(501, 600) n`, s.topic.Name)
	s.awaitNumbers(600)
	s.awaitAcknowledged()
	s.awaitPublished()
	relay.terminate()
	consumer.terminate()
	used, _ := strconv.Atoi(s.redis.InfoMap(t.Context(), "memory").Item("Memory", "used_memory_dataset"))
	require.NoError(t, s.redis.ConfigSet(t.Context(), "maxmemory", strconv.Itoa(used)).Err())
	s.Do("INSERT INTO onceward.outbox (topic) VALUES ('another')")
	s.relay().awaitLog("OOM")
	testenv.Eventually(t, "the first stream is trimmed", func() bool { return s.length() == 1 })
}

func TestRedisWaitsForReplicas(t *testing.T) {
	t.Parallel()
	primary := testenv.OwnRedis(t, testenv.Options{Local: true, Settings: map[string]string{"repl-diskless-sync-delay": "0"}})
	s := newStreamSystem(t, primary)
	s.enqueueNumbers(1, 3, 1)
	relay := s.relay("--broker", s.broker()+"?replicas=1")
	testenv.Eventually(t, "it has tried twice", func() bool { return strings.Count(relay.Output(), "0 of the 1 replicas") >= 2 })
	require.Equal(t, 3, s.length())
	require.Equal(t, 3, s.Count("onceward.pending"))
	host, port, _ := strings.Cut(primary.Client.Options().Addr, ":")
	require.NoError(t, testenv.OwnRedis(t, testenv.Options{Local: true}).Client.Do(t.Context(), "REPLICAOF", host, port).Err())
	s.awaitPublished()
}

func TestRedisKeyThatIsNoStreamHoldsOnlyItsTopic(t *testing.T) {
	t.Parallel()
	s := newStreamSystem(t, testenv.SharedRedis(t))
	taken := testenv.Name("string")
	require.NoError(t, s.redis.Set(t.Context(), taken, "v", 0).Err())
	require.Equal(t, 1, s.consumer("--topic", taken).awaitLog("not a stream").exitCode())
	s.Do("INSERT INTO onceward.outbox (topic) VALUES ($1)", taken)
	s.publish(1, 3)
	require.Equal(t, 3, s.length())
	require.Contains(t, s.parked("relay")[0].Error, "not a stream")
}

func TestRedisEntriesOfOtherProducers(t *testing.T) {
	t.Parallel()
	s := newStreamSystem(t, testenv.SharedRedis(t))
	var ids []string
	var errs []error
	for _, id := range []string{"1-1", "*", "*", "9000000000000000000-1", "9000000000000000000-2"} {
		added := s.redis.XAdd(t.Context(), &redis.XAddArgs{Stream: s.topic.Name, ID: id, Values: []any{"id", "user-7", "name", "é \"<", "raw", "\x00\xff"}})
		ids, errs = append(ids, added.Val()), append(errs, added.Err())
	}
	require.NoError(t, errors.Join(errs...))
	consumer := s.consumer()
	s.AwaitCount(5, `effect WHERE payload = '{"id": "user-7", "name": "é \"<", "raw": {"base64": "AP8="}}' AND key IS NULL`)
	require.ElementsMatch(t, ids, s.Strings("SELECT id FROM effect"))
	consumer.terminate()
	require.NotContains(t, consumer.Output(), "ERROR")
}
