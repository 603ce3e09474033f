package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/explain"
	"github.com/onceward/onceward/internal/testenv"
)

type lost struct {
	ID         string
	Superseded bool
}

// audit returns the payloads of what is missing, each with a star if it is superseded, and the log.
func (s *system) audit(producer *system, args ...string) (payloads []string, log string) {
	s.t.Helper()
	var out, errs strings.Builder
	cmd := command("consumer", append([]string{
		"audit", "--json", "--database", s.URL, "--producer-database", producer.URL, "--broker", s.broker(), "--group", s.group,
	}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	_ = cmd.Run() // the exit code tells
	require.Equal(s.t, min(out.Len(), 3), cmd.ProcessState.ExitCode(), "%s%s", &out, &errs)
	for _, l := range decodeAs[lost](s.t, out.String()) {
		payload := producer.Strings("SELECT payload #>> '{}' FROM onceward.outbox WHERE id = $1", l.ID)[0]
		payloads = append(payloads, payload+map[bool]string{true: "*"}[l.Superseded])
	}
	return payloads, errs.String()
}

func (s *system) requireMissing(producer *system, want ...string) {
	s.t.Helper()
	missing, log := s.audit(producer)
	require.Equal(s.t, want, missing, log)
}

// send enqueues payloads, whose first letters are their keys, and waits until they are published.
func (s *system) send(payloads ...string) {
	for _, payload := range payloads {
		s.Do(s.insert(payload[:1], payload))
	}
	s.AwaitCount(0, "(SELECT id FROM onceward.pending UNION ALL SELECT outbox_id FROM onceward.parked WHERE consumer_group = '') w")
}

func (s *system) awaitEffectsInAnyOrder(want ...string) {
	s.t.Helper()
	s.AwaitCount(len(want), "effect")
	require.ElementsMatch(s.t, want, s.Strings("SELECT payload #>> '{}' FROM effect"))
}

func TestAuditNamesWhatTheBrokerLostAndRepublishHealsIt(t *testing.T) {
	t.Parallel()
	// Each returns a system, and a function that destroys all that the broker has.
	for name, setUp := range map[string]func(*testing.T) (*system, func()){
		"Kafka's head expires": func(t *testing.T) (*system, func()) {
			s := newSystem(t, testenv.NewTopic(t, 1))
			return s, func() { s.topic.Expire(len(s.topic.Records())) }
		},
		"Kafka's topic is made again": func(t *testing.T) (*system, func()) {
			s := newSystem(t, testenv.NewTopic(t, 3))
			return s, func() { s.topic.Delete(); s.topic.Create(3, nil) }
		},
		"RabbitMQ's queue is purged": func(t *testing.T) (*system, func()) {
			s := systemAt(t, testenv.SharedRabbitMQ(t).URL)
			return s, func() {
				_, err := testenv.SharedRabbitMQ(t).Channel(t).QueuePurge(s.queue(), false)
				require.NoError(t, err)
			}
		},
		"Redis's stream is trimmed": func(t *testing.T) (*system, func()) {
			s := newStreamSystem(t, testenv.SharedRedis(t))
			return s.system, func() { require.NoError(t, s.redis.XTrimMaxLen(t.Context(), s.topic.Name, 0).Err()) }
		},
		"RocketMQ's topic is made again": func(t *testing.T) (*system, func()) {
			server := testenv.SharedRocketMQ(t)
			s := systemAt(t, server.URL)
			s.topic.Name = server.NewTopic(t, 2)
			return s, func() {
				require.NoError(t, server.DeleteTopic(t.Context(), s.topic.Name))
				require.NoError(t, server.CreateTopic(t.Context(), s.topic.Name, 2))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			producer, destroy := setUp(t)
			s := producer.apart()
			s.Do(picky)
			relay, consumer := producer.relay(), s.started("--max-attempts", "1")
			producer.send("a1", "zero")
			producer.Do(producer.insert("parked", "bad"))
			s.awaitEffectsInAnyOrder("a1", "zero")
			s.AwaitCount(1, deadHolds)
			consumer.terminate()

			producer.send("a2", "c1", "c2", "d1", "e1")
			s.requireMissing(producer) // they are in flight
			destroy()
			producer.send("a3")
			relay.terminate()
			producer.Do(producer.insert("d", "d2"))
			s.requireMissing(producer, "a2*", "c1", "c2", "d1*", "e1")

			producer.relay()
			s.started("--max-attempts", "1")
			s.awaitEffectsInAnyOrder("a1", "zero", "a3", "d2")
			healed := producer.paste(fmt.Sprintf(`consumer audit --database '%s' --producer-database "$ONCEWARD_DATABASE" --group %s | relay republish -;
				echo "codes ${PIPESTATUS[*]}"`, s.URL, s.group))
			require.Contains(t, healed, "3 messages queued")
			require.Contains(t, healed, "codes 3 1", "the superseded ones are refused")
			s.awaitEffectsInAnyOrder("a1", "zero", "a3", "d2", "c1", "c2", "e1")
			require.Equal(t, []string{`"c1"`, `"c2"`}, s.Strings("SELECT payload::text FROM effect WHERE key = 'c' ORDER BY seq"))
			s.requireMissing(producer, "a2*", "d1*")
		})
	}
}

func TestAuditFindsNothingWhileMessagesFlow(t *testing.T) {
	onEveryBroker(t, func(s *system, _ bool) {
		s.started()
		s.relay()
		for round := range 3 {
			s.enqueueNumbers(round*2000+1, round*2000+2000, 500)
			testenv.Eventually(s.t, "some are published", func() bool { return s.Count("onceward.receipt, unnest(ids)") > round*2000 })
			s.requireMissing(s)
		}
		s.awaitNumbers(6000)
		s.awaitPublished()
		_, log := s.audit(s)
		require.Contains(s.t, log, `"checked":6000`)
	})
}

func TestAuditLeavesOutWhatWasCompactedAway(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	s.started().terminate()
	s.relay()
	s.send("a1", "b1", "a2", "c1")
	s.topic.Expire(2) // as the cleaner would take a1, and only a fault b1
	s.requireMissing(s, "a1*", "b1")
	s.topic.Configure("cleanup.policy", "compact")
	testenv.Eventually(t, "the setting applies", func() bool { missing, _ := s.audit(s); return len(missing) == 1 })
	s.requireMissing(s, "b1")
}

func TestAuditListsAMessageOnceHoweverOftenItWasLost(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	s.started().terminate()
	relay := s.relay()
	s.send("a1", "b1")
	relay.terminate()
	s.topic.Expire(2)
	require.Contains(t, s.paste(`printf '\xef\xbb\xbf{"id": "`+s.idOf("a1")+`"}\r\n\r\n' | relay republish -`), "1 message queued")
	s.requireMissing(s, "b1")
	s.relay()
	s.awaitPublished()
	s.topic.Expire(3)
	s.requireMissing(s, "b1", "a1")

	require.Contains(t, s.paste(`: | relay republish -`), "names no message")
	require.Contains(t, s.paste(`echo '{"topic": "t"}' | relay republish -; echo code $?`), "line 1 of standard input")
	require.Equal(t, 3, s.Count("onceward.receipt, unnest(ids)"), "neither selects everything")
}

func TestAuditKnowsWhatAGroupWasNeverToHave(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	tagged := func(n int, tag string) {
		s.Do(`INSERT INTO onceward.outbox (topic, payload, headers) VALUES ($1, json_build_object('n', $2::int), jsonb_build_object('tag', $3::text))`, s.topic.Name, n, tag)
		s.awaitPublished()
	}
	s.relay()
	tagged(1, "paid")
	consumer := s.started("--from", "latest", "--tag", "paid", "--id-from", "json:n")
	tagged(2, "other")
	tagged(3, "paid")
	s.AwaitCount(1, "effect")
	consumer.terminate()
	tagged(4, "paid")
	s.topic.Expire(4)

	_, log := s.operate(1, "consumer", "audit", "--broker", s.broker(), "--producer-database", s.URL)
	require.Contains(t, log, "with --id-from")
	missing, _ := s.audit(s, "--id-from", "json:n")
	require.Equal(t, []string{`{"n" : 4}`}, missing)
	missing, log = s.audit(s, "--id-from", "json:n", "--since", s.now())
	require.Empty(t, missing)
	require.Contains(t, log, "nothing was checked")
}

func TestAuditDoesNotTakeAPrunedIDForALostMessage(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	s.relay()
	consumer := s.started("--retention", "1ms")
	s.send("a1")
	s.awaitEffects("a1")
	s.AwaitCount(0, "onceward.inbox")
	consumer.terminate()
	missing, log := s.audit(s)
	require.Empty(t, missing)
	require.Contains(t, log, "has pruned their ids")
}

func TestAuditOfAGroupThatCallsClaim(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	s.relay()
	s.send("a1", "b1", "c1")
	s.Do("SELECT onceward.claim($1, $2, $3::text)", s.group, s.topic.Name, s.idOf("a1"))
	s.topic.Commit(s.group, 2)
	missing, _ := s.audit(s, "--topic", s.topic.Name)
	require.Equal(t, []string{"b1"}, missing)
}

func TestLaterMessagesInAQueueDoNotHideLostOnes(t *testing.T) {
	t.Parallel()
	server := testenv.SharedRabbitMQ(t)
	s := systemAt(t, server.URL)
	s.started().terminate()
	s.relay()
	s.send("a1", "b1")
	must(server.Channel(t).QueuePurge(s.queue(), false))
	s.send("c1")

	audit := launch(t, command("consumer", "audit", "--database", s.URL, "--producer-database", s.URL, "--broker", s.broker(), "--group", s.group))
	audit.awaitLog("waiting to see")
	s.send("d1", "e1", "f1")
	require.Equal(t, 3, audit.exitCode())
	require.Contains(t, audit.Output(), `"missing":2`)
	require.Contains(t, audit.Output(), "only presumed")
}

func TestAuditOfAGroupThatTookOverOrWentBack(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	s.relay()
	s.send("a1")
	stoppedAt := s.now()
	s.send("b1", "c1")
	s.topic.Commit(s.group, 1) // the other program has handled a1
	s.topic.Expire(2)
	consumer := s.started()
	s.awaitEffects("c1")
	consumer.terminate()
	missing, log := s.audit(s, "--since", "1d")
	require.Empty(t, missing, "republishing what the other program has handled would double its effect")
	require.Regexp(t, `cannot tell.*"messages":2`, log)
	require.Equal(t, explain.Unknown, s.story("relay", explain.Published, s.idOf("b1")).last().State)
	missing, _ = s.audit(s, "--took-over", stoppedAt)
	require.Equal(t, []string{"b1"}, missing)

	s.group = testenv.Name("group")
	s.started("--from", "latest").terminate()
	s.requireMissing(s)
	s.operate(0, "consumer", "seek", "--to", "earliest", "--broker", s.broker())
	s.requireMissing(s, "a1", "b1")

	_, log = s.operate(1, "consumer", "audit", "--broker", s.broker(), "--producer-database", s.apart().URL)
	require.Contains(t, log, "may be the wrong one")
}
