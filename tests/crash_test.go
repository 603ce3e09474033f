package tests

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/broker/kafka"
	"github.com/onceward/onceward/inbox"
	"github.com/onceward/onceward/internal/testenv"
)

// mortalVariable makes this test binary a Go consumer. Its value says when the
// handler exits: "id N" at that message, and "call N" at that call.
const mortalVariable = "MORTAL_CONSUMER"

func runMortalConsumer(args []string) {
	pool, err := pgxpool.New(context.Background(), args[0]+"&pool_max_conns=10")
	if err != nil {
		panic(err)
	}
	cluster, err := kafka.Open(args[1], slog.Default())
	if err != nil {
		panic(err)
	}
	var calls atomic.Int64
	consumer := inbox.Consumer{
		Pool: pool, Subscriber: cluster, Group: args[2], Topics: args[3:],
		Handler: func(ctx context.Context, tx pgx.Tx, m inbox.Message) error {
			_, err := tx.Exec(ctx, "INSERT INTO effect (id, key, attempt) VALUES ($1, $2, $3)", m.ID, string(m.Key), m.Attempt)
			if fate := os.Getenv(mortalVariable); fate == "id "+m.ID || fate == fmt.Sprint("call ", calls.Add(1)) {
				os.Exit(3)
			}
			return err
		},
	}
	panic(consumer.Run(context.Background()))
}

// supervise restarts a mortal consumer until it has acknowledged n messages, and returns how often it died.
func (s *system) supervise(fate string, n int) (crashes int) {
	var records []*kgo.Record
	for id := range n {
		records = append(records, testenv.Record(strconv.Itoa(id), strconv.Itoa(id%100), ""))
	}
	s.topic.Produce(records...)
	for ; ; crashes++ {
		require.Less(s.t, crashes, 12, "it never gets through")
		cmd := exec.Command(os.Args[0], s.URL, s.topic.Kafka.URL, s.group, s.topic.Name)
		cmd.Env = []string{mortalVariable + "=" + fate}
		p := launch(s.t, cmd)
		testenv.Eventually(s.t, "it dies or is done", func() bool { return p.Exited() || s.topic.Acknowledged(s.group) == n })
		if !p.Exited() {
			return crashes
		}
		require.Equal(s.t, 3, p.exitCode())
	}
}

func TestAMessageThatKillsTheProcessIsDeadAfterAFewCrashes(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	require.LessOrEqual(t, s.supervise("id 850", 1000), 6)

	parked := s.parked("consumer")
	require.Equal(t, []string{"850", "950"}, ids(parked))
	require.Equal(t, "dead", parked[0].State)
	require.Contains(t, parked[0].Error, "the process died")
	require.Equal(t, 998, s.Count("effect"))
	require.Equal(t, 998, s.Count("(SELECT DISTINCT id FROM effect WHERE attempt = 1) e"))

	s.consumer("--payload", "bytes")
	s.operate(0, "consumer", "retry", "850")
	s.AwaitCount(1000, "effect")
}

func TestOrdinaryCrashesCostMessagesNothing(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	require.GreaterOrEqual(t, s.supervise("call 200", 1100), 5)
	require.Equal(t, 1100, s.Count("effect"))
	require.Equal(t, 1100, s.Count("(SELECT DISTINCT id FROM effect WHERE attempt = 1) e"))
}
