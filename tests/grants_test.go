package tests

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// tour uses each feature of the two programs once, each on a URL of its own. It needs a smallTopic.
func (s *system) tour(relayURL, consumerURL string) {
	relayCommand := func(verb string, args ...string) {
		s.operate(0, "relay", verb, append(args, "--database", relayURL)...)
	}
	consumerCommand := func(verb string, args ...string) {
		s.operate(0, "consumer", verb, append(args, "--database", consumerURL)...)
	}
	s.Do(picky)
	relay := s.relay("--database", relayURL, "--max-attempts", "1")
	consumer := s.consumer("--database", consumerURL, "--max-attempts", "1").awaitLog("consumer started")
	s.Do(s.insert("k", bulky()) + ";" + s.insert("k", "bad, discarded") + ";" + s.insert("k", "bad, retried"))
	s.Do(`INSERT INTO onceward.outbox (topic, key, payload, deliver_at) VALUES ($1, 'k', '"scheduled"', now() + '0.1 s')`, s.topic.Name)

	s.AwaitCount(4, "onceward.parked WHERE consumer_group = ''")
	relayCommand("parked")
	relayCommand("discard", "--error", "too_large")
	relayCommand("retry", "--all")
	s.AwaitCount(3, "onceward.parked WHERE consumer_group <> ''")
	consumerCommand("parked")
	consumerCommand("discard", "--error", "discarded")
	s.AwaitCount(1, "onceward.parked WHERE error LIKE '%retried%'")
	s.Do(mendPicky)
	consumerCommand("retry", "--all", "--force")
	s.awaitEffects("bad, retried", "scheduled")

	relayCommand("republish", s.idOf("scheduled"))
	s.topic.AwaitAcknowledged(s.group, 4)
	relay.terminate()
	consumer.terminate()
	consumerCommand("seek", "--to", "earliest", "--broker", s.topic.Kafka.URL)
	consumerCommand("reset", "--broker", s.topic.Kafka.URL)

	consumer = s.consumer("--database", consumerURL)
	s.topic.AwaitAcknowledged(s.group, 4)
	consumer.terminate()
	s.relay("--database", relayURL, "--retention", "1ms")
	s.consumer("--database", consumerURL, "--retention", "1ms")
	s.AwaitCount(0, "onceward.outbox")
	s.AwaitCount(0, "onceward.inbox")
	s.awaitEffects("bad, retried", "scheduled", "bad, discarded", "bad, retried", "scheduled")
}

func TestTheDocumentedGrantsAreEnough(t *testing.T) {
	t.Parallel()
	s := newSystem(t, smallTopic(t))
	manual, err := os.ReadFile("../docs/operations.md")
	require.NoError(t, err)
	relay, consumer := s.NewRole(), s.NewRole()
	roles := strings.NewReplacer("my_relay", relay.Role, "my_consumer", consumer.Role)
	s.Do(roles.Replace(strings.Join(regexp.MustCompile(`(?m)^GRANT [^;]*;`).FindAllString(string(manual), -1), "\n")))
	s.Do("GRANT INSERT ON effect TO " + consumer.Role + "; GRANT USAGE ON effect_seq_seq TO " + consumer.Role)
	s.tour(relay.URL, consumer.URL)
}
