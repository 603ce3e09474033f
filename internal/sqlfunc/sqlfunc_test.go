package sqlfunc

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/inbox"
	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func TestResolve(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(`CREATE SCHEMA billing;
		CREATE FUNCTION billing.on_order(m onceward.message) RETURNS int LANGUAGE sql RETURN 1;
		CREATE FUNCTION billing.on_order(text) RETURNS int LANGUAGE sql RETURN 1;
		CREATE FUNCTION billing."OnRefund"(m onceward.message) RETURNS int LANGUAGE sql RETURN 1;
		CREATE FUNCTION "odd""; %s ()"(m onceward.message) RETURNS int LANGUAGE sql RETURN 1;
		CREATE FUNCTION visible(m onceward.message, extra int = 0) RETURNS int LANGUAGE sql RETURN 1;
		CREATE FUNCTION takes_json(payload jsonb) RETURNS int LANGUAGE sql RETURN 1;
		CREATE FUNCTION takes_none() RETURNS int LANGUAGE sql RETURN 1;
		CREATE FUNCTION takes_two(m onceward.message, n int) RETURNS int LANGUAGE sql RETURN 1;
		CREATE FUNCTION stable(m onceward.message) RETURNS int LANGUAGE sql STABLE RETURN 1;
		CREATE PROCEDURE proc(m onceward.message) LANGUAGE sql AS '';
		CREATE FUNCTION private(m onceward.message) RETURNS int LANGUAGE sql RETURN 1;
		REVOKE EXECUTE ON FUNCTION private FROM PUBLIC, CURRENT_USER`)

	for name, want := range map[string]string{
		"billing.on_order":                    "billing.on_order",
		" Billing.On_Order(onceward.message)": "billing.on_order",
		`billing."OnRefund"`:                  `billing."OnRefund"`,
		"billing.OnRefund":                    `billing."OnRefund"`,
		`"odd""; %s ()"`:                      `public."odd""; %s ()"`,
		"visible":                             "public.visible",
	} {
		got, err := resolve(t.Context(), d.Pool, name)
		require.NoError(t, err, name)
		require.Equal(t, want, got)

		handler, err := Handler(t.Context(), d.Pool, name, JSON)
		require.NoError(t, err)
		require.NoError(t, handler(t.Context(), d.Tx(), []inbox.Message{{}}))
	}

	for name, cause := range map[string]string{
		"billing.missing":    "does not exist",
		"on_order":           "does not exist",
		"takes_json":         "must take one argument of type onceward.message; found public.takes_json(payload jsonb)",
		"takes_none":         "must take one argument",
		"takes_two":          "must take one argument",
		"stable":             "declare it VOLATILE",
		"proc":               "CREATE FUNCTION",
		"private":            "grant it EXECUTE",
		"f(); DROP TABLE x;": "is not a function name",
		"":                   "is not a function name",
	} {
		_, err := resolve(t.Context(), d.Pool, name)
		require.ErrorContains(t, err, cause, name)
	}
}

func TestWhatTheFunctionGets(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	d.Do(`CREATE TABLE seen (n serial, m onceward.message);
		CREATE FUNCTION see(m onceward.message) RETURNS void LANGUAGE sql AS 'INSERT INTO seen (m) VALUES (m)'`)
	call := func(payload Payload, msgs ...inbox.Message) error {
		handler, err := Handler(t.Context(), d.Pool, "see", payload)
		require.NoError(t, err)
		tx := d.Tx()
		if err := handler(t.Context(), tx, msgs); err != nil {
			return err
		}
		return tx.Commit(t.Context())
	}

	require.NoError(t, call(JSON,
		inbox.Message{
			ID: "1", Topic: "t", Key: []byte("k"), Payload: []byte("\uFEFF{\"a\":1}"), Attempt: 3, CreatedAt: time.Unix(60, 0),
			Headers: broker.Headers{{Name: "h", Value: []byte("old")}, {Name: "h", Value: []byte("\x00\xff")}, {Name: "none"}},
		},
		inbox.Message{ID: "2", Key: []byte{0, 1}, Payload: []byte("null")},
		inbox.Message{ID: "3", Key: []byte{}},
	))
	require.NoError(t, call(Bytes, inbox.Message{ID: "4", Payload: []byte{0xff}}, inbox.Message{ID: "5", Payload: []byte{}}))
	require.Equal(t, []string{
		`'1' 'k' '6b' '{"a": 1}' NULL '{"h": "��", "none": null}'`,
		`'2' NULL '0001' 'null' NULL '{}'`,
		`'3' '' '' NULL NULL '{}'`,
		`'4' NULL NULL NULL 'ff' '{}'`,
		`'5' NULL NULL NULL '' '{}'`,
	}, d.Strings(`SELECT format('%L %L %L %L %L %L', (m).id, (m).key, encode((m).key_bytes, 'hex'),
		(m).payload, encode((m).payload_bytes, 'hex'), (m).headers) FROM seen ORDER BY n`))
	require.Equal(t, 1, d.Count("seen WHERE (m).topic = 't' AND (m).attempt = 3 AND (m).created_at = to_timestamp(60)"))

	for _, payload := range []string{"", "text", "\"\xff\"", `"\u0000"`} {
		require.ErrorContains(t, call(JSON, inbox.Message{Payload: []byte(payload)}), "--payload bytes", payload)
	}
}
