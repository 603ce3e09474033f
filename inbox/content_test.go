package inbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/testenv"
)

func TestAnyBytesAreParkedAndComeBackIntact(t *testing.T) {
	t.Parallel()
	noise := make([]byte, 300_000)
	rand.Read(noise)
	const odd = "a\x00b\xff€"
	for _, encoding := range []string{"UTF8", "LATIN1", "SQL_ASCII"} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			d := testenv.SharedPostgres(t).EmptyDatabase(t, "TEMPLATE template0 LOCALE 'C' ENCODING "+encoding)
			require.NoError(t, db.Migrate(t.Context(), d.Pool))
			d.Do("ALTER ROLE " + d.Role + " SET client_encoding = 'UTF8'")
			d.Reset()
			f := fixtureOn(t, d, 1)
			records := []*kgo.Record{
				testenv.Record(odd, odd, odd),
				testenv.Record("€", "€", "€"),
				testenv.Record(string(noise), string(noise), string(noise)),
				{Key: []byte("a tombstone")},
				{Key: []byte{}, Value: []byte{}},
				{Headers: []kgo.RecordHeader{{Key: "null"}, {Key: "empty", Value: []byte{}}, {Key: odd, Value: []byte(odd)}, {Key: odd}, {}}},
				{Timestamp: time.Unix(1, 0), Headers: []kgo.RecordHeader{{Key: "id"}, {Key: "created_at", Value: []byte("0000-01-01T00:00:00Z")}}},
			}
			f.topic.Produce(records...)

			var mu sync.Mutex
			var mended atomic.Bool
			seen := map[bool][]Message{}
			f.start(Consumer{MaxAttempts: 1, BatchSize: 1, Handler: func(_ context.Context, _ pgx.Tx, m Message) error {
				mu.Lock()
				defer mu.Unlock()
				if seen[mended.Load()] = append(seen[mended.Load()], m); mended.Load() {
					return nil
				}
				return errors.New(odd + string(m.Payload))
			}})
			f.topic.AwaitAcknowledged(f.group, len(records))
			require.Len(t, f.parked(), len(records))

			mended.Store(true)
			f.retry()
			f.AwaitCount(0, "onceward.hold")
			mu.Lock()
			defer mu.Unlock()
			require.Len(t, seen[false], len(records))
			require.ElementsMatch(t, seen[false], seen[true])
		})
	}
}

func TestRecordsWithoutAnIDAreAllHandled(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	empty := func() *kgo.Record { return &kgo.Record{Headers: []kgo.RecordHeader{{Key: "id", Value: []byte{}}}} }
	f.topic.Produce(&kgo.Record{}, &kgo.Record{}, empty(), empty())
	stop := f.start(Consumer{})
	f.topic.AwaitAcknowledged(f.group, 4)
	stop()

	f.rewind()
	f.start(Consumer{})
	f.AwaitCount(4, "onceward.inbox WHERE deliveries = 2")
	require.Equal(t, 4, f.Count("effect"))
}

func TestAReusedIDIsDeadUntilSomeoneSaysWhatItIs(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	for range 2 {
		f.topic.Produce(testenv.Record("x", "a", "1"), testenv.Record("x", "a", "2"), testenv.Record("y", "a", "3"),
			testenv.Record("z", "b", "4"), testenv.Record("z", "c", "5"))
	}
	stop := f.start(Consumer{Workers: 1})
	f.topic.AwaitAcknowledged(f.group, 10)
	require.Equal(t, []string{"1", "4"}, effects(f.DB))
	require.Equal(t, []string{"x dead 1", "y blocked 0", "z dead 1"}, f.states())
	require.Contains(t, f.parked()[0].Error, "--id-from")

	f.retry()
	f.AwaitCount(2, deadHolds)
	require.Equal(t, []string{"1", "4"}, effects(f.DB), "retrying all vouches for none")
	f.retry("z")
	f.AwaitCount(3, "effect")
	stop()

	f.start(Consumer{IDFrom: func(m broker.Message) (string, error) { return string(m.Payload), nil }})
	f.retry()
	f.AwaitCount(0, "onceward.hold")
	require.Equal(t, []string{"1", "4", "5", "2", "3"}, effects(f.DB))
}

func TestAMessageThatIDFromCannotIdentifyIsDead(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(testenv.Record("", "a", "error"), testenv.Record("", "b", "panic"), testenv.Record("", "c", ""), testenv.Record("", "d", "fine"))
	f.start(Consumer{Workers: 1, IDFrom: func(m broker.Message) (string, error) {
		switch text := string(m.Payload); text {
		case "error":
			return "", errBug
		case "panic":
			panic("oh no")
		default:
			return text, nil
		}
	}})
	f.topic.AwaitAcknowledged(f.group, 4)
	require.Equal(t, []string{"fine"}, effects(f.DB))
	for i, cause := range []string{"a bug", "oh no", "id is empty"} {
		m := f.parked()[i]
		require.Contains(t, m.Error, cause)
		require.True(t, strings.HasSuffix(m.ID, fmt.Sprint("/0/", i)), "it is named by its place in the log")
	}
}

func TestAPayloadThatCannotBeStoredAsItIsStaysOutOfTheLog(t *testing.T) {
	t.Parallel()
	const secret = "4111111111111111"
	payloads := []string{strings.Repeat("card "+secret, 250), "card " + secret + "\x00", "card " + secret + "\xff", "card " + secret + ` {"a": 1}`}
	f := newFixture(t, 1)
	for _, payload := range payloads {
		f.topic.Produce(testenv.Record("", payload[len(payload)-1:], payload))
	}
	log := testenv.NewLog(t)
	f.start(Consumer{Logger: log.Logger, MaxAttempts: 1, Handler: func(_ context.Context, _ pgx.Tx, m Message) error {
		return fmt.Errorf("cannot parse %s", m.Payload)
	}})
	log.Await(len(payloads), "cannot parse")
	require.Zero(t, log.Count(secret))
}
