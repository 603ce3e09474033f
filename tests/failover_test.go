package tests

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/onceward/onceward/internal/testenv"
)

const active = "is now the active one"

// These tests log how long a takeover took. They do not judge it, since other tests share the machine.

func TestAStandbyRelayTakesOver(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"stopped", "killed", "frozen", "swallowed"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			s := newSystem(t, testenv.NewTopic(t, 1))
			through, proxy := s.Proxied()
			first := s.relay("--database", through.URL).awaitLog(active)
			second := s.relay().awaitLog("standing by")
			s.consumer()
			s.Do(s.insert("k", "1"))
			s.awaitEffects("1")

			began, resume := time.Now(), func() { s.relay().awaitLog("standing by") }
			switch fault {
			case "stopped":
				first.terminate()
			case "killed":
				first.kill()
			case "frozen":
				first.Signal(syscall.SIGSTOP)
				resume = func() { first.Signal(syscall.SIGCONT); first.awaitLog("standing by") }
			case "swallowed":
				proxy.Swallow()
				resume = func() { proxy.Heal(); first.awaitLog("standing by") }
			}
			s.Do(s.insert("k", "2"))
			second.awaitLog(active)
			s.awaitEffects("1", "2")
			t.Log("took", time.Since(began))

			resume()
			second.terminate()
			s.Do(s.insert("k", "3"))
			s.awaitEffects("1", "2", "3")
		})
	}
}

func TestAKilledConsumersWorkMoves(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	first, holder := s.stuckConsumer()
	s.consumer().awaitLog("consumer started")

	began := time.Now()
	first.kill()
	require.NoError(t, holder.Rollback(t.Context()))
	s.awaitEffects("a", "b")
	t.Log("took", time.Since(began))
	require.Zero(t, s.Count("effect WHERE attempt > 1"))
}

// get returns a page of a program that listens.
func (p program) get(path string) string {
	p.t.Helper()
	address := regexp.MustCompile(`"address":"(.*?)"`).FindStringSubmatch(p.awaitLog(`"address"`).Output())[1]
	response, err := http.Get("http://" + address + path)
	require.NoError(p.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(p.t, err)
	return string(body)
}

// awaitHealth waits until a program that listens gives an answer to /readyz, and checks that it is alive.
func (p program) awaitHealth(answer string) {
	p.t.Helper()
	testenv.Eventually(p.t, "/readyz says "+answer, func() bool { return strings.Contains(p.get("/readyz"), answer) })
	require.Equal(p.t, "ok\n", p.get("/healthz"))
}

func TestHealthChecksShowAnOutageWhileItLasts(t *testing.T) {
	t.Parallel()
	server, kafka := testenv.OwnPostgres(t), testenv.OwnKafka(t, nil)
	s := &system{DB: server.Database(t), t: t, topic: kafka.Topic(t).Create(1, nil), group: "g"}
	s.Do(effectSchema)
	flags := []string{"--listen", "127.0.0.1:0", "--max-attempts", "1"}
	programs := []program{s.relay(flags...), s.relay(flags...), s.consumer(flags...)}
	awaitHealth := func(answer string) {
		for _, p := range programs {
			p.awaitHealth(answer)
		}
	}
	awaitHealth("ok\n")

	server.Crash()
	awaitHealth("is failing")
	server.Restart(t)
	s.Reset()
	awaitHealth("ok\n")

	kafka.Crash()
	s.Do(s.insert("k", "1"))
	awaitHealth("reaching the broker is failing")
	kafka.Restart(t)
	awaitHealth("ok\n")
	s.awaitEffects("1")
	for _, p := range programs {
		require.NotContains(t, p.Output(), "is dead")
	}
}

func TestABrokerThatWantsCredentialsIsAnOutage(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"), kfake.EnableSASL(), kfake.Superuser("PLAIN", "admin", "secret"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	s := newSystem(t, &testenv.Topic{Name: "orders", Kafka: &testenv.Kafka{URL: cluster.ListenAddrs()[0]}})
	s.Do(s.insert("k", "1"))
	relay := s.relay("--listen", "127.0.0.1:0", "--max-attempts", "1", "--grace", "100ms")
	relay.awaitHealth("is failing")
	relay.awaitLog("SASL").terminate()
	require.Equal(t, 1, s.Count("onceward.pending"))
}
