package inbox

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
)

func headers(pairs ...string) (h broker.Headers) {
	for i := 0; i < len(pairs); i += 2 {
		h = append(h, broker.Header{Name: pairs[i], Value: []byte(pairs[i+1])})
	}
	return h
}

func TestWhereTheIDComesFrom(t *testing.T) {
	t.Parallel()
	for want, m := range map[string]broker.Message{
		"header": {ID: "field", Headers: headers("ce_id", "event", "id", "header")},
		"event":  {ID: "field", Headers: headers("ce_id", "event", "id", "")},
		"field":  {ID: "field"},
		"log/7":  {Headers: headers("id", "")},
		"sha256:6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d": {Headers: headers("id", "\x00")},
	} {
		it := identifier{}.newItem("log", &broker.Delivery{Message: m, Offset: 7})
		require.NoError(t, it.unfit)
		require.Equal(t, want, it.ID)
	}
	require.Equal(t, noID, identifier{}.newItem("queue", &broker.Delivery{Offset: -1}).doubt)
	empty := identifier{idFrom: func(broker.Message) (string, error) { return "", nil }}
	require.ErrorContains(t, empty.newItem("log", &broker.Delivery{}).unfit, "id is empty")
}

func TestCreatedAtAndHeaders(t *testing.T) {
	t.Parallel()
	stamped := time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)
	parse := func(at time.Time, pairs ...string) Message {
		return identifier{}.newItem("log", &broker.Delivery{Time: at, Message: broker.Message{Headers: headers(pairs...)}}).Message
	}

	ours := parse(stamped, "id", "1", "created_at", "2026-01-01T00:00:00Z", "type", "paid")
	require.Equal(t, stamped.AddDate(0, 0, -1), ours.CreatedAt)
	require.Equal(t, headers("type", "paid"), ours.Headers)

	foreign := parse(stamped, "created_at", "yesterday")
	require.Equal(t, stamped, foreign.CreatedAt)
	require.Equal(t, headers("created_at", "yesterday"), foreign.Headers)

	require.Equal(t, time.Unix(0, 0), parse(time.UnixMilli(math.MaxInt64)).CreatedAt)
}

func TestFingerprintsAreStableAndDistinct(t *testing.T) {
	t.Parallel()
	require.Equal(t, "3eec20b33c2aa17e", fmt.Sprintf("%016x", uint64(fingerprint([]byte("k"), []byte("v")))), "stored fingerprints must keep matching")
	seen := map[int64]bool{}
	for _, parts := range [][2][]byte{{nil, nil}, {nil, {}}, {{}, nil}, {{1}, {}}, {{}, {1}}} {
		seen[fingerprint(parts[0], parts[1])] = true
	}
	require.Len(t, seen, 5)
}

func TestRedactHidesPayloads(t *testing.T) {
	t.Parallel()
	batch := items("1", `{"card": {"number": 4111111111111111, "names": ["Ünï \"corn\""]}, "qty": 2}`, "2", "plain secret",
		"3", `{"note": "a secret {\"a\": 1}"}`)
	for text, want := range map[string]string{
		`value "4111111111111111" is out of range (SQLSTATE 22003)`:        `value "[payload]" is out of range (SQLSTATE 22003)`,
		`no customer Ünï "corn"`:                                           "no customer [payload]",
		`no customer "Ünï \"corn\""`:                                       `no customer "[payload]"`,
		`bad \x706c61696e`:                                                 "bad [payload]",
		fmt.Sprintf("%#v %[1]v", []byte("plain")):                          "[]byte{[payload]} [payload]",
		`cannot handle {"ann@example.com": {"cvv": 123}} (SQLSTATE P0001)`: "cannot handle [payload] (SQLSTATE P0001)",
		`cannot handle (1,"{""note"": ""a\\nb""}",2)`:                      `cannot handle (1,"[payload]",2)`,
		`bad note a secret {"a": 1}`:                                       "bad note [payload]",
		"cannot parse plain secret: 2":                                     "cannot parse [payload]: 2",
	} {
		require.Equal(t, want, redact(text, batch))
	}
}

func TestAScheduledReplyIsAsOldAsItsCausePlusItsDelay(t *testing.T) {
	t.Parallel()
	d := broker.Delivery{Message: broker.Message{Headers: broker.Headers{
		{Name: "id", Value: []byte("00000000-0000-8000-8000-000000000000")},
		{Name: "caused_at", Value: []byte("2026-01-01T00:00:00Z")},
		{Name: "created_at", Value: []byte("2026-01-03T00:00:00Z")},
		{Name: "deliver_at", Value: []byte("2026-01-23T00:00:00Z")},
	}}}
	it := identifier{}.newItem("p", &d)
	require.Equal(t, "2026-01-21", it.earliest.Format(time.DateOnly))
	require.Equal(t, "2026-01-23", it.origin.Format(time.DateOnly))
	require.Empty(t, it.Headers)
}
