package tests

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker/kafka"
	"github.com/onceward/onceward/inbox"
	"github.com/onceward/onceward/internal/testenv"
	"github.com/onceward/onceward/outbox"
)

// answer sends three replies, whose payloads differ from run to run.
const answer = `CREATE FUNCTION answer(m onceward.message) RETURNS void LANGUAGE sql AS $$
    SELECT onceward.reply(m, '%s', key, to_jsonb(random())) FROM unnest(ARRAY['a', 'b', 'a']) key
$$`

func answerInGo(ctx context.Context, tx pgx.Tx, topic string) error {
	reply := func(key string) outbox.Message {
		return outbox.Message{Topic: topic, Key: key, Payload: json.RawMessage(fmt.Sprint(time.Now().UnixNano()))}
	}
	if _, err := outbox.Enqueue(ctx, tx, reply("a"), reply("b")); err != nil {
		return err
	}
	_, err := outbox.Enqueue(ctx, tx, reply("a"))
	return err
}

func (s *system) embed(c inbox.Consumer) (stop func()) {
	cluster, err := kafka.Open(s.topic.Kafka.URL, testenv.Logger(s.t))
	require.NoError(s.t, err)
	c.Pool, c.Subscriber, c.Group, c.Topics, c.Logger = s.Pool, cluster, s.group, []string{s.topic.Name}, testenv.Logger(s.t)
	return testenv.Go(s.t, c.Run)
}

func TestAHandlerThatRunsAgainAfterARestoreDoublesNothingDownstream(t *testing.T) {
	t.Parallel()
	s, downstream := newSystem(t, testenv.NewTopic(t, 1)), newSystem(t, testenv.NewTopic(t, 1))
	s.Do(fmt.Sprintf(answer, downstream.topic.Name))
	s.topic.Produce(testenv.Record("1", "k", "1"), testenv.Record("2", "k", "2"))
	backup := s.Dump()
	downstream.consumer()
	sent := 0
	runAgain := func(effects int, start func() (stop func())) {
		s.Restore(backup)
		stop, relay := start(), s.relay()
		sent += 6
		downstream.topic.AwaitAcknowledged(downstream.group, sent)
		require.Equal(t, effects, downstream.Count("effect"))
		require.Empty(t, downstream.parked("consumer"))
		stop()
		relay.terminate()
	}

	for range 2 {
		runAgain(6, func() func() { return s.consumer("--function", "answer").terminate })
	}
	// Go's ids are not SQL's, or a handler that used both would lose replies.
	runAgain(12, func() func() {
		return s.embed(inbox.Consumer{Handler: func(ctx context.Context, tx pgx.Tx, _ inbox.Message) error {
			return answerInGo(ctx, tx, downstream.topic.Name)
		}})
	})
	runAgain(12, func() func() {
		return s.embed(inbox.Consumer{BatchHandler: func(ctx context.Context, tx pgx.Tx, msgs []inbox.Message) (err error) {
			for i := 0; i < len(msgs) && err == nil; i++ {
				err = answerInGo(msgs[i].Context(ctx), tx, downstream.topic.Name)
			}
			return err
		}})
	})

	// Another group's replies are messages of their own.
	runAgain(18, func() func() { return s.consumer("--function", "answer", "--group", s.group+"_other").terminate })
}

func TestAReplyMadeAgainAfterItsIDWasPrunedHasNoSecondEffect(t *testing.T) {
	t.Parallel()
	for _, language := range []string{"SQL", "Go"} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			s, downstream := newSystem(t, testenv.NewTopic(t, 1)), newSystem(t, testenv.NewTopic(t, 1))
			s.Do(fmt.Sprintf(answer, downstream.topic.Name))
			start := func() (stop func()) {
				if language == "SQL" {
					return s.consumer("--function", "answer").terminate
				}
				return s.embed(inbox.Consumer{Handler: func(ctx context.Context, tx pgx.Tx, _ inbox.Message) error {
					return answerInGo(ctx, tx, downstream.topic.Name)
				}})
			}
			s.topic.Produce(testenv.Record("1", "k", "1"))
			s.relay("--retention", "1ms")
			stop, receiver := start(), downstream.consumer()
			downstream.topic.AwaitAcknowledged(downstream.group, 3)
			stop()
			receiver.terminate()
			receiver = downstream.consumer("--retention", "1ms")
			downstream.AwaitCount(0, "onceward.inbox")
			s.AwaitCount(0, "onceward.outbox")
			receiver.terminate()

			downstream.consumer()
			s.operate(0, "consumer", "reset", "--broker", s.topic.Kafka.URL)
			start()
			downstream.topic.AwaitAcknowledged(downstream.group, 6)
			require.Equal(t, 3, downstream.Count("effect"))
			require.Len(t, downstream.parked("consumer", "--error", "older than"), 3)

			downstream.operate(0, "consumer", "discard", "--all")
			s.topic.Produce(testenv.Record("2", "k", "2"))
			downstream.AwaitCount(6, "effect")
		})
	}
}

func TestABatchHandlerMustSayWhichMessageItAnswers(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	s.topic.Produce(testenv.Record("1", "k", "1"))
	s.embed(inbox.Consumer{BatchHandler: func(ctx context.Context, tx pgx.Tx, _ []inbox.Message) error { return answerInGo(ctx, tx, "replies") }})
	s.AwaitCount(1, "onceward.parked WHERE error LIKE '%Context%'")
	require.Zero(t, s.Count("onceward.outbox"))
}
