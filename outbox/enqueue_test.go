package outbox

import (
	"database/sql"
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/testenv"
)

func TestEnqueueFollowsItsTransaction(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	conn, err := sql.Open("pgx", d.URL)
	require.NoError(t, err)
	defer conn.Close()

	for _, commit := range []bool{false, true} {
		pgxTx := d.Tx()
		sqlTx, err := conn.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		for _, tx := range []db.Tx{pgxTx, db.SQL(sqlTx)} {
			_, err := Enqueue(t.Context(), tx, Message{Topic: "t", Key: strconv.FormatBool(commit)})
			require.NoError(t, err)
		}
		if commit {
			require.NoError(t, pgxTx.Commit(t.Context()))
			require.NoError(t, sqlTx.Commit())
		} else {
			require.NoError(t, pgxTx.Rollback(t.Context()))
			require.NoError(t, sqlTx.Rollback())
		}
	}
	require.Equal(t, []string{"true", "true"}, d.Strings("SELECT key FROM onceward.pending LEFT JOIN onceward.outbox USING (id)"))
}

func TestEnqueueManyInOneStatement(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	msgs := make([]Message, 12_000) // more than 65,535 parameters could carry
	for i := range msgs {
		msgs[i] = Message{Topic: "t", Key: "k", Payload: []byte(strconv.Itoa(i)), IdempotencyKey: strconv.Itoa(i)}
	}
	var ids []string
	for _, result := range enqueue(t, d, msgs...) {
		ids = append(ids, result.ID.String())
	}
	require.Equal(t, ids, d.Strings("SELECT id::text FROM onceward.pending ORDER BY stamp"))
	require.Equal(t, []string{"0"}, d.Strings("SELECT DISTINCT cmin::text FROM onceward.outbox"))
}

func TestEnqueueReportsDuplicates(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	enqueue(t, d, Message{Topic: "t", IdempotencyKey: "old"})
	id := uuid.New()

	var duplicates []bool
	for _, result := range enqueue(t, d,
		Message{Topic: "t", IdempotencyKey: "old"},
		Message{Topic: "other", IdempotencyKey: "old"},
		Message{Topic: "t", IdempotencyKey: "new"},
		Message{Topic: "t", IdempotencyKey: "new"},
		Message{Topic: "t"},
		Message{Topic: "t", ID: id},
		Message{Topic: "t", ID: id},
	) {
		require.Equal(t, result.Duplicate, result.ID == uuid.Nil)
		duplicates = append(duplicates, result.Duplicate)
	}
	require.Equal(t, []bool{true, false, false, true, false, false, true}, duplicates)
	require.Equal(t, 5, d.Count("onceward.pending"))
}

func TestDoubleClickEnqueuesOnce(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	click := Message{Topic: "t", IdempotencyKey: "click"}
	first, second := d.Tx(), d.Tx()
	_, err := Enqueue(t.Context(), first, click)
	require.NoError(t, err)

	done := make(chan struct{})
	var results []Result
	go func() { defer close(done); results, err = Enqueue(t.Context(), second, click) }()
	d.AwaitCount(1, testenv.LockWaiters)
	require.NoError(t, first.Commit(t.Context()))
	<-done
	require.NoError(t, err)
	require.Equal(t, []Result{{Duplicate: true}}, results)
	require.NoError(t, second.Commit(t.Context()), "the caller's transaction goes on")
}

func TestEnqueueRefusesWhatWouldBeAltered(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	for cause, m := range map[string]Message{
		"use PayloadBytes":  {Topic: "t", Payload: json.RawMessage("plain text")},
		"not valid JSON":    {Topic: "t", Payload: json.RawMessage("\"\xff\"")},
		"use KeyBytes":      {Topic: "t", Key: "a\x00b"},
		`header "h"`:        {Topic: "t", Headers: map[string]string{"h": "\xff"}},
		"IdempotencyKey":    {Topic: "t", IdempotencyKey: "\xff"},
		"over the limit of": {Topic: "t", PayloadBytes: make([]byte, 1_000_001)},
		`topic "" is not`:   {},
	} {
		tx := d.Tx()
		_, err := Enqueue(t.Context(), tx, Message{Topic: "t"}, m)
		require.ErrorContains(t, err, cause)
		if err := tx.Commit(t.Context()); err != nil {
			require.ErrorIs(t, err, pgx.ErrTxCommitRollback)
		}
	}
	require.Zero(t, d.Count("onceward.outbox"))
}

func TestEnqueuedBytesReachThePublisher(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	const signed = "{ \"a\":1,\n\t\"a\" : \"<\\u0000\\\\ é\u2028\" } "
	enqueue(t, d,
		Message{Topic: "t", Key: `k'"\`, Payload: json.RawMessage(signed), Headers: map[string]string{"b": "", "a": "ü"}},
		Message{Topic: "t", KeyBytes: []byte{0, 0xff}, PayloadBytes: []byte{0, '\\', 0xff}},
		Message{Topic: "t", KeyBytes: []byte{}, PayloadBytes: []byte{}},
		Message{Topic: "t", Payload: json.RawMessage("null"), DeliverAt: time.Unix(1, 0)},
		Message{Topic: "t"},
	)
	var r recorder
	startRelay(t, d, &r)

	var got [][2][]byte
	msgs := r.await(t, 5)
	for _, m := range msgs {
		got = append(got, [2][]byte{m.Key, m.Payload})
	}
	require.Equal(t, [][2][]byte{
		{[]byte(`k'"\`), []byte(signed)}, {{0, 0xff}, {0, '\\', 0xff}}, {{}, {}}, {nil, []byte("null")}, {nil, nil},
	}, got)
	require.Equal(t, []byte("ü"), msgs[0].Headers.Get("a"))
	require.Equal(t, []byte{}, msgs[0].Headers.Get("b"))
}
