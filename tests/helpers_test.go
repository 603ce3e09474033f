// Package tests runs the relay and consumer programs as separate processes.
package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/process"
	"github.com/onceward/onceward/internal/testenv"
)

// bin holds the programs, built with the race detector if the tests are.
var bin string

func TestMain(m *testing.M) {
	var err error
	if bin, err = os.MkdirTemp("", "onceward-bin-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(bin)
	args := []string{"build", "-o", bin}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.Command("go", append(args, "../cmd/...")...).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, output))
	}
	testenv.Main(m)
}

type program struct {
	*process.Process
	t *testing.T
}

// command runs one of the programs without the ONCEWARD_ variables of whoever runs the tests.
func command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(bin, name), args...)
	cmd.Env = []string{"GORACE=atexit_sleep_ms=0"}
	return cmd
}

func launch(t *testing.T, cmd *exec.Cmd) program {
	p, err := process.Start(cmd, syscall.SIGKILL)
	require.NoError(t, err)
	t.Cleanup(func() {
		p.Stop(syscall.SIGKILL)
		if strings.Contains(p.Output(), "DATA RACE") {
			t.Error("the race detector fired")
		}
		if t.Failed() {
			t.Logf("%s printed:\n%s", filepath.Base(cmd.Path), p.Output())
		}
	})
	return program{p, t}
}

func (p program) awaitLog(text string) program {
	p.t.Helper()
	testenv.Eventually(p.t, "the program logs "+text, func() bool {
		exited, found := p.Exited(), strings.Contains(p.Output(), text)
		require.False(p.t, exited && !found, "it exited without logging %s", text)
		return found
	})
	return p
}

func (p program) exitCode() int {
	p.t.Helper()
	testenv.Eventually(p.t, "the program exits", p.Exited)
	return p.Wait()
}

func (p program) kill() {
	p.t.Helper()
	require.Equal(p.t, -1, p.Stop(syscall.SIGKILL), "it had exited by itself")
}

func (p program) terminate() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	require.Zero(p.t, p.exitCode())
}

// system is a database, a topic and a group. The function handle records each
// message in the table effect, after waiting for the advisory lock that its header lock names.
type system struct {
	*testenv.DB
	t     *testing.T
	topic *testenv.Topic
	group string
}

const effectSchema = `
CREATE TABLE effect (seq bigserial, id text, key text, payload jsonb, headers jsonb, attempt int);
CREATE FUNCTION handle(m onceward.message) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock((m.headers->>'lock')::int);
    INSERT INTO effect (id, key, payload, headers, attempt) VALUES (m.id, m.key, m.payload, m.headers, m.attempt);
$$`

func newSystem(t *testing.T, topic *testenv.Topic) *system {
	s := &system{DB: testenv.Database(t), t: t, topic: topic, group: testenv.Name("group")}
	s.Do(effectSchema)
	return s
}

// relay starts a relay. A flag in args replaces the usual one.
func (s *system) relay(args ...string) program {
	return launch(s.t, command("relay", append([]string{"run", "--database", s.URL, "--broker", s.topic.Kafka.URL}, args...)...))
}

// consumer is like relay.
func (s *system) consumer(args ...string) program {
	return launch(s.t, command("consumer", append([]string{
		"run", "--database", s.URL, "--broker", s.topic.Kafka.URL,
		"--group", s.group, "--topic", s.topic.Name, "--function", "handle", "--retry-delay", "10ms",
	}, args...)...))
}

// insert is the statement that enqueues a JSON string.
func (s *system) insert(key, text string) string {
	return fmt.Sprintf(`INSERT INTO onceward.outbox (topic, key, payload) VALUES ('%s', '%s', '"%s"')`, s.topic.Name, key, text)
}

// awaitEffects waits for as many effects as given, and compares their payloads in order.
func (s *system) awaitEffects(want ...string) {
	s.t.Helper()
	testenv.Eventually(s.t, "the effects are there", func() bool { return s.Count("effect") >= len(want) })
	require.Equal(s.t, want, s.Strings("SELECT payload #>> '{}' FROM effect ORDER BY seq"))
}
