package inbox

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/internal/pgerr"
	"github.com/onceward/onceward/internal/testenv"
)

// dated returns a record as the relay sends it. Its payload is its id.
func dated(id string, createdAt time.Time) *kgo.Record {
	id = "00000000-0000-7000-8000-00000000000" + id
	r := testenv.Record(id, id, id[35:])
	r.Headers = append(r.Headers, kgo.RecordHeader{Key: "created_at", Value: []byte(createdAt.Format(time.RFC3339Nano))})
	return r
}

func TestAReplayAfterPruningHasNoSecondEffect(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 2)
	f.topic.Produce(numbered(1, 3000, 20)...)
	f.runTo(3000, Consumer{})
	stop := f.start(Consumer{Retention: time.Millisecond})
	f.AwaitCount(0, "onceward.inbox")
	stop()

	f.rewind()
	f.topic.Produce(numbered(3001, 3020, 20)...)
	f.start(Consumer{})
	f.topic.AwaitAcknowledged(f.group, 3020)
	requireOnceInOrder(t, f.DB, 3020)
	require.Empty(t, f.states())
}

func TestAMessageOlderThanThePrunedIDsIsDead(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	then := time.Now().Add(-1000 * time.Hour)
	f.topic.Produce(dated("1", then), dated("2", time.Now().Add(1000*time.Hour)))
	f.start(Consumer{Workers: 1, Retention: time.Millisecond})
	f.AwaitCount(2, "effect") // a group that has pruned nothing takes any age
	f.AwaitCount(1, "onceward.inbox")

	// The message from the future has kept its id, and has not closed the door on those before it.
	f.topic.Produce(dated("1", then), dated("3", then.Add(-time.Hour)), dated("4", then.Add(time.Hour)))
	f.topic.AwaitAcknowledged(f.group, 5)
	require.Equal(t, []string{"1", "2", "4"}, effects(f.DB))
	require.Equal(t, 2, f.Count(deadHolds))
	require.Contains(t, f.parked()[0].Error, "older than ids that retention has pruned")

	f.retry(f.parked()[1].ID)
	f.AwaitCount(4, "effect")
	require.Equal(t, []string{"1", "2", "4", "3"}, effects(f.DB))
}

func TestPruningLeavesWhatIsParkedClaimedOrLocked(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.Do("SELECT onceward.claim($1, $2, 'claimed')", f.group, f.topic.Name)
	f.Do(`INSERT INTO onceward.inbox (consumer_group, topic, message_id, origin_at) VALUES
		('another group', $2, 'of another group', now()), ($1, $2, 'locked', now())`, f.group, f.topic.Name)
	holder := f.Tx("SELECT FROM onceward.inbox WHERE message_id = 'locked' FOR UPDATE")
	handler, _ := failingOn("1")
	f.topic.Produce(numbered(1, 10, 10)...)
	stop := f.start(Consumer{Handler: handler, MaxAttempts: 1})
	f.topic.AwaitAcknowledged(f.group, 10)
	stop()

	for range 2 {
		f.start(Consumer{Retention: time.Millisecond})
	}
	f.AwaitCount(4, "onceward.inbox")
	require.NoError(t, holder.Rollback(t.Context()))
	f.AwaitCount(3, "onceward.inbox")
	require.Equal(t, []string{"1", "claimed", "of another group"}, f.Strings("SELECT message_id FROM onceward.inbox ORDER BY 1"))
}

func TestASnapshotFromBeforeAPruningCannotClaim(t *testing.T) {
	t.Parallel()
	d := effectsDatabase(t)
	d.Do("INSERT INTO onceward.subscription (consumer_group, topic) VALUES ('g', 't')")
	a := applierOf(t, d, record)
	mustApply(t, a, ofOneKey("1"))

	tx := d.Tx("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "SELECT")
	s := session{applier: applier{Consumer: &Consumer{Pool: d.Pool, Group: "g"}}}
	_, err := s.pruning()(t.Context(), 10)
	require.NoError(t, err)
	_, _, err = a.sortOut(t.Context(), tx, ofOneKey("1"))
	require.True(t, pgerr.Contended(err), "%v", err)
}

func TestPruneClaims(t *testing.T) {
	t.Parallel()
	d := effectsDatabase(t)
	mustApply(t, applierOf(t, d, func(context.Context, pgx.Tx, Message) error { return nil }), ofOneKey("of a consumer"))
	d.Do("SELECT onceward.claim(g, 't', n::text) FROM unnest(ARRAY['g', 'h']) g, generate_series(1, 3) n")
	for _, step := range [][2]string{{"'1 day'", "0"}, {"'0', 2", "2"}, {"'0'", "1"}, {"'0'", "0"}} {
		require.Equal(t, []string{step[1]}, d.Strings("SELECT onceward.prune_claims('g', "+step[0]+")::text"))
	}
	require.Equal(t, 4, d.Count("onceward.inbox"))
	_, err := d.Exec(t.Context(), "SELECT onceward.prune_claims('g', '-1 day')")
	require.ErrorContains(t, err, "not negative")
}
