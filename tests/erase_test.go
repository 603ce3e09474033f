package tests

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/erase"
	"github.com/onceward/onceward/internal/explain"
	"github.com/onceward/onceward/internal/testenv"
)

func (s *system) erase(name string, args ...string) erase.Result {
	s.t.Helper()
	output, _ := s.operate(0, name, "erase", append(args, "--json", "--topic", s.topic.Name, "--key", "secret-key")...)
	return decodeAs[erase.Result](s.t, output)[0]
}

// secrets counts the rows of the schema onceward that have the word, as text, bytes, or base64 of a header's value.
func (s *system) secrets() (n int) {
	for _, table := range s.Strings("SELECT tablename::text FROM pg_tables WHERE schemaname = 'onceward'") {
		n += s.Count("onceward."+table+" r WHERE r::text ~ $1", "secret|c2VjcmV0|"+hex.EncodeToString([]byte("secret")))
	}
	return n
}

func (s *system) enqueueSecret(payload, deliverIn string) {
	s.Do(`INSERT INTO onceward.outbox (topic, key, payload, headers, idempotency_key, deliver_at)
		VALUES ($1, 'secret-key', to_json($2::text), '{"h": "secret"}', 'secret' || md5($2), now() + $3::interval)`, s.topic.Name, payload, deliverIn)
}

func TestEraseReachesEveryStateOfTheOutbox(t *testing.T) {
	t.Parallel()
	s := newSystem(t, smallTopic(t))
	relay := s.relay("--max-attempts", "1")
	s.enqueueSecret("secret published", "0")
	s.enqueueSecret("secret discarded "+bulky(), "0")
	s.AwaitCount(1, deadHolds)
	s.operate(0, "relay", "discard", "--all")
	s.enqueueSecret("secret dead "+bulky(), "0")
	s.enqueueSecret("secret blocked", "0")
	s.enqueueSecret("secret scheduled", "1 day")
	s.enqueueSecret("secret cancelled", "1 day")
	s.Do("SELECT onceward.cancel($1)", s.idOf("secret cancelled"))
	s.AwaitCount(2, "onceward.parked")
	s.AwaitCount(1, deadHolds)
	relay.terminate()
	s.enqueueSecret("secret pending", "0")
	s.Do(s.insert("other", "kept"))
	published, before := s.idOf("secret published"), s.secrets()

	want := erase.Result{Erased: 7, Withdrawn: 4}
	require.Equal(t, want, s.erase("relay", "--dry-run"))
	require.Equal(t, before, s.secrets())
	s.operate(2, "relay", "erase", "--topic", s.topic.Name)
	require.Equal(t, want, s.erase("relay"))
	require.Zero(t, s.secrets())
	require.Zero(t, s.Count("onceward.hold"), "a lane's name is a hash of the key")
	require.Equal(t, 8, s.Count("onceward.outbox"), "the ids stay")
	require.Equal(t, erase.Result{}, s.erase("relay"))

	require.Equal(t, []string{"enqueued", "published", "erased"}, s.story("relay", explain.Erased, published).events())
	output, _ := s.operate(0, "relay", "republish", published, "--force")
	require.Contains(t, output, "0 messages queued")
	s.Do(s.insert("secret-key", "the key goes on"))
	s.relay("--retention", "1ms")
	s.AwaitCount(0, "onceward.outbox")
	var sent []string
	for _, r := range s.topic.Records() {
		sent = append(sent, strings.Trim(string(r.Value), `"`))
	}
	require.Equal(t, []string{"secret published", "kept", "the key goes on"}, sent)
}

func TestEraseReachesEveryGroupAndOnceStillHolds(t *testing.T) {
	t.Parallel()
	producer := newSystem(t, testenv.NewTopic(t, 1))
	s := producer.apart()
	s.Do(picky)
	producer.relay()
	consumer, second := s.started("--max-attempts", "1"), s.started("--max-attempts", "1", "--group", "second")
	producer.enqueueSecret("handled", "0")
	producer.enqueueSecret("bad secret, discarded", "0")
	s.AwaitCount(2, deadHolds)
	s.operate(0, "consumer", "discard", "--all")
	producer.enqueueSecret("bad secret, dead", "0")
	producer.enqueueSecret("secret blocked", "0")
	producer.Do(producer.insert("other", "bad, and kept"))
	s.AwaitCount(7, "onceward.parked")
	s.AwaitCount(4, deadHolds)
	second.terminate()

	require.Equal(t, erase.Result{Erased: 3, Withdrawn: 2, Elsewhere: 3}, s.erase("consumer"))
	require.Contains(t, s.paste("consumer erase --topic "+s.topic.Name+" --key secret-key"), "3 messages erased")
	require.Zero(t, s.secrets())
	require.Equal(t, 2, s.Count("onceward.parked"))
	require.Equal(t, []string{"erased"}, s.story("consumer", explain.Erased, producer.idOf("secret blocked")).events())

	consumer.terminate()
	s.Do(mendPicky)
	s.operate(0, "consumer", "seek", "--to", "earliest", "--broker", s.broker())
	s.started()
	producer.Do(producer.insert("secret-key", "the key goes on"))
	s.awaitEffects("handled", "handled", "the key goes on")
	require.Equal(t, 4, s.Count("onceward.inbox WHERE deliveries > 1 AND handled_at IS NOT NULL"))
}
