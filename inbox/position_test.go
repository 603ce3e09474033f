package inbox

import (
	"bytes"
	"context"
	"regexp"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/internal/testenv"
)

func TestAnExpiredHeadIsReportedOnlyIfItWasUnread(t *testing.T) {
	t.Parallel()
	f, log := newFixture(t, 1), testenv.NewLog(t)
	f.topic.Produce(numbered(1, 10, 1)...)
	f.runTo(10, Consumer{})
	f.topic.Produce(numbered(11, 20, 1)...)
	f.topic.Expire(10)
	f.runTo(20, Consumer{Logger: log.Logger})
	require.Zero(t, log.Count("a gap"))

	f.topic.Produce(numbered(21, 30, 1)...)
	f.topic.Expire(25)
	f.runTo(30, Consumer{Logger: log.Logger})
	require.Equal(t, 1, log.Count("first_offset=20 last_offset=24"))
	require.Equal(t, 25, f.Count("effect"))
}

func TestTheBrokersOffsetsAreLostOrAhead(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(-9, 0, 1)...)
	stop := f.start(Consumer{From: Latest()})
	f.topic.Produce(numbered(1, 10, 1)...)
	f.topic.AwaitAcknowledged(f.group, 20)
	stop()

	f.topic.DeleteGroup(f.group)
	f.topic.Produce(numbered(11, 20, 1)...)
	f.runTo(30, Consumer{From: Latest()})

	f.topic.Produce(numbered(21, 30, 1)...)
	f.topic.Commit(f.group, 35)
	f.runTo(40, Consumer{})
	requireOnceInOrder(t, f.DB, 30)
	require.Zero(t, f.Count("onceward.inbox WHERE deliveries > 1"))
}

func TestAGroupThatAnotherProgramRanGoesOnWhereThatStopped(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(numbered(1, 4, 1)...)
	f.topic.Commit(f.group, 2)
	f.runTo(4, Consumer{})
	require.Equal(t, []string{"3", "4"}, effects(f.DB))
}

func TestAddedPartitionsAreReadFromTheirStart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.start(Consumer{From: Latest()})
	f.topic.Produce(numbered(1, 1, 1)...)
	f.AwaitCount(1, "effect")

	f.topic.Grow(3)
	f.topic.Produce(numbered(2, 100, 100)...)
	f.topic.AwaitAcknowledged(f.group, 100)
	requireOnceInOrder(t, f.DB, 100)
}

func TestATopicRecreatedWhileTheGroupIsStopped(t *testing.T) {
	t.Parallel()
	f, log := newFixture(t, 1), testenv.NewLog(t)
	var records []*kgo.Record
	for n := range 5 {
		records = append(records, testenv.Record("", "k", strconv.Itoa(n)))
	}
	f.topic.Produce(records[:2]...)
	f.runTo(2, Consumer{})

	f.topic.Delete()
	f.topic.Create(1, nil).Produce(records[2:]...)
	f.runTo(3, Consumer{Logger: log.Logger})
	require.Equal(t, []string{"0", "1", "2", "3", "4"}, effects(f.DB))
	require.Equal(t, 1, log.Count("deleted and made again"))
}

func TestARestoredDatabaseCatchesUp(t *testing.T) {
	t.Parallel()
	for _, running := range []bool{false, true} {
		t.Run("running: "+strconv.FormatBool(running), func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, 2)
			before := f.Dump()
			handler, mended := failingOn("50")
			f.topic.Produce(numbered(1, 100, 10)...)
			stop := f.start(Consumer{Handler: handler, MaxAttempts: Forever})
			f.topic.AwaitAcknowledged(f.group, 100)
			backup := f.Dump()
			mended.Store(true)

			sent := 100
			for _, dump := range [][]byte{backup, before} {
				f.topic.Produce(numbered(sent+1, sent+100, 10)...)
				f.AwaitCount(sent+100, "effect")
				f.topic.AwaitAcknowledged(f.group, sent+100)
				if !running {
					stop()
				}
				f.Restore(dump)
				f.topic.Produce(numbered(sent+101, sent+200, 10)...)
				if sent += 200; !running {
					stop = f.start(Consumer{})
				}
				f.AwaitCount(sent, "effect")
				requireOnceInOrder(t, f.DB, sent)
			}
		})
	}
}

func TestARestoreFromBeforeAGroupsStartIsReported(t *testing.T) {
	t.Parallel()
	f, log := newFixture(t, 1), testenv.NewLog(t)
	backup := f.Dump()
	stop := f.start(Consumer{From: Latest()})
	f.topic.Produce(numbered(1, 1, 1)...)
	f.topic.AwaitAcknowledged(f.group, 1)
	stop()

	f.Restore(backup)
	f.topic.Produce(numbered(2, 2, 1)...)
	f.runTo(2, Consumer{From: Latest(), Logger: log.Logger})
	require.Equal(t, []string{"2"}, effects(f.DB))
	require.Equal(t, 1, log.Count("the broker knows this group and the database does not"))
}

func TestAConsumerWaitsForTheEndOfARestore(t *testing.T) {
	t.Parallel()
	f, log := newFixture(t, 1), testenv.NewLog(t)
	dump := f.Dump()
	f.topic.Produce(numbered(1, 10, 1)...)
	f.start(Consumer{Logger: log.Logger, MaxAttempts: 1, Handler: func(ctx context.Context, tx pgx.Tx, _ Message) error {
		_, err := tx.Exec(ctx, "INSERT INTO onceward.outbox (topic) VALUES ('replies')")
		return err
	}})
	f.topic.AwaitAcknowledged(f.group, 10)

	triggers := regexp.MustCompile(`(?m)^(CREATE (CONSTRAINT )?TRIGGER|ALTER TABLE \S+ ENABLE \w+ TRIGGER) .*;$`)
	f.Restore(triggers.ReplaceAll(dump, nil))
	log.Await(1, errRestoring.Error())
	f.Do(string(bytes.Join(triggers.FindAll(dump, -1), nil)))
	f.AwaitCount(10, "onceward.pending")
}
