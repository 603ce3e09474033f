package tests

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

func kcat(t *testing.T, topic *testenv.Topic, input string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath("kcat"); err != nil {
		testenv.Missing(t, "kcat")
	}
	cmd := exec.CommandContext(t.Context(), "kcat", append([]string{"-q", "-b", topic.Kafka.Addr, "-t", topic.Name}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), t.Output()
	output, err := cmd.Output()
	require.NoError(t, err)
	return string(output)
}

func TestKcatReadsTheSameBytes(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	const signed = "{ \"b\":1,\n\"b\" : \"\\u00e9 é \\\\\" }"
	s.Do(`INSERT INTO onceward.outbox (topic, key, key_bytes, payload, payload_bytes, headers) VALUES
		($1, 'ключ', NULL, $2::text::json, NULL, '{"type": "paid", "n": 1}'),
		($1, NULL, '\x00ff', NULL, '\x005c0aff', NULL),
		($1, '', NULL, NULL, '', NULL),
		($1, NULL, NULL, 'null', NULL, NULL),
		($1, 'gone', NULL, NULL, NULL, NULL)`, s.topic.Name, signed)
	ours := s.Strings(`SELECT format('id=%s,created_at=%sZ', id, to_json(created_at AT TIME ZONE 'UTC') #>> '{}')
		FROM onceward.pending JOIN onceward.outbox USING (id) ORDER BY stamp`)
	s.relay()
	s.awaitPublished()

	// The lengths tell absent, -1, from empty.
	require.Equal(t, strings.Join([]string{
		fmt.Sprintf("8:ключ %d:%s %s,n=1,type=paid", len(signed), signed, ours[0]),
		"2:\x00\xff 4:\x00\\\n\xff " + ours[1],
		"0: 0: " + ours[2],
		"-1: 4:null " + ours[3],
		"4:gone -1: " + ours[4],
		"",
	}, "|"), kcat(t, s.topic, "", "-C", "-e", "-f", "%K:%k %S:%s %h|"))
}

func TestKeysGoWhereJavaPutsThem(t *testing.T) {
	t.Parallel()
	if !testenv.HasJava() {
		testenv.Missing(t, "Java 17 or later with Maven")
	}
	s, javas := newSystem(t, testenv.NewTopic(t, 12)), testenv.NewTopic(t, 12)
	keys := []string{"", "é", "日本語"}
	for i := range 200 {
		keys = append(keys, strings.Repeat("k", i%7)+fmt.Sprint(i))
	}
	s.Do("INSERT INTO onceward.outbox (topic, key, payload) SELECT $1, unnest($2::text[]), '1'", s.topic.Name, keys)
	s.relay()

	java, err := testenv.KafkaTool(t.Context(), "org.apache.kafka.tools.ConsoleProducer",
		"--bootstrap-server", javas.Kafka.Addr, "--topic", javas.Name, "--reader-property", "parse.key=true")
	require.NoError(t, err)
	java.Stdin = strings.NewReader(strings.Join(keys, "\t1\n") + "\t1\n")
	output, err := java.CombinedOutput()
	require.NoError(t, err, "%s", output)
	s.awaitPublished()

	placed := func(topic *testenv.Topic) []string {
		return strings.Fields(kcat(t, topic, "", "-C", "-e", "-f", "%k@%p "))
	}
	want := placed(javas)
	require.Len(t, want, len(keys))
	require.ElementsMatch(t, want, placed(s.topic))
}

func TestRecordsFromKcatAreHandled(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	kcat(t, s.topic, "k:\"twin\"\nk:\"twin\"\n", "-P", "-K", ":")
	kcat(t, s.topic, "k:\"named\"\nk:\"named\"\n", "-P", "-K", ":", "-H", "id=order-1", "-H", "type=paid")
	s.consumer()

	s.topic.AwaitAcknowledged(s.group, 4)
	s.awaitEffects("twin", "twin", "named")
	require.Equal(t, 1, s.Count(`effect WHERE id = 'order-1' AND key = 'k' AND headers = '{"type": "paid"}'`))
}
