package inbox

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/testenv"
)

func once(t *testing.T, tx db.Tx, group, topic, id string) bool {
	t.Helper()
	first, err := Once(t.Context(), tx, group, topic, id)
	require.NoError(t, err)
	return first
}

func TestOnceIsPerGroupAndTopic(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	role := d.NewRole()
	d.Do("GRANT USAGE ON SCHEMA onceward TO " + role.Role + "; GRANT INSERT ON onceward.inbox TO " + role.Role)
	conn, err := sql.Open("pgx", role.URL)
	require.NoError(t, err)
	defer conn.Close()

	sqlTx, err := conn.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	require.True(t, once(t, db.SQL(sqlTx), "billing", "orders", "1"))
	require.NoError(t, sqlTx.Commit())

	tx := role.Tx()
	require.False(t, once(t, tx, "billing", "orders", "1"))
	require.True(t, once(t, tx, "shipping", "orders", "1"))
	require.True(t, once(t, tx, "billing", "refunds", "1"))
	require.False(t, once(t, tx, "billing", "refunds", "1"))
}

func TestOnceWaitsForARivalClaim(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	for end, secondIsFirst := range map[string]bool{"COMMIT": false, "ROLLBACK": true} {
		rival, tx := d.Tx(), d.Tx()
		require.True(t, once(t, rival, "g", "t", end))
		answer := make(chan bool)
		go func() {
			first, err := Once(t.Context(), tx, "g", "t", end)
			if err != nil {
				t.Error(err)
			}
			answer <- first
		}()
		d.AwaitCount(1, testenv.LockWaiters)
		_, err := rival.Exec(t.Context(), end)
		require.NoError(t, err)
		require.Equal(t, secondIsFirst, <-answer, end)
	}
}

func TestClaimTakesAnyID(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	id, long := uuid.NewString(), strings.Repeat(uuid.NewString(), 1000)
	require.Equal(t, []string{"true"}, d.Strings("SELECT onceward.claim('g', 't', $1::uuid)::text", id))
	require.Equal(t, []string{"true"}, d.Strings("SELECT onceward.claim('g', 't', $1)::text", long))

	tx := d.Tx()
	require.False(t, once(t, tx, "g", "t", id))
	require.False(t, once(t, tx, "g", "t", long), "Go and SQL shorten an id alike")
	require.True(t, once(t, tx, "g", "t", "\x00\xff"))
	require.True(t, once(t, tx, "g", "t", "\x00\xfe"))

	for args, cause := range map[string]string{
		"'g', 't', ''": "id is null or empty", "'g', 't', NULL::uuid": "id is null or empty",
		"NULL, 't', '1'": "the group must be", "'g', '', '1'": "the topic must be",
	} {
		_, err := d.Exec(t.Context(), "SELECT onceward.claim("+args+")")
		require.ErrorContains(t, err, cause)
	}
}

func TestClaimCommitsDurably(t *testing.T) {
	t.Parallel()
	d := testenv.Database(t)
	for setting, want := range map[string]string{"off": "on", "remote_apply": "remote_apply"} {
		tx := d.Tx("SET LOCAL synchronous_commit = " + setting)
		once(t, tx, "g", "t", setting)
		var got string
		require.NoError(t, tx.QueryRow(t.Context(), "SHOW synchronous_commit").Scan(&got))
		require.Equal(t, want, got)
	}
}
