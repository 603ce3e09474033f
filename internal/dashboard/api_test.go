package dashboard

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/explain"
	"github.com/onceward/onceward/internal/testenv"
)

func TestNoSelectionMeansAll(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Database(t), "g", "t")
	f.park("g", "t", "1", "no")
	for _, body := range []string{
		" ", "null", "{}", "[]", `{"id": ""}`, `{"failure": ""}`, `{"failure": "%"}`, `{"topic": "t"}`, `{"id": "1"}`, `{"id": "", "topic": "t"}`,
		`{"at_most": 1}`, `{"id": "1\u0000", "topic": "t"}`, `{"id": "1", "topic": "t", "dry_run": true}`, one + one, one[:10],
		f.byFailure(`, "id": "1", "topic": "t"`), strings.Repeat(" ", maxBody) + one,
	} {
		for _, path := range []string{"/api/retry", "/api/discard"} {
			require.NotEmpty(t, call[refusal](f, http.StatusBadRequest, path, body).Text)
		}
	}
	for _, path := range []string{"/api/parked?failure=", "/api/search", "/api/search?text=", "/api/search?key=*", "/api/search?key=MQ==&text=1"} {
		require.NotEmpty(t, call[refusal](f, http.StatusBadRequest, path, "").Text)
	}
	require.Equal(t, 1, f.Count(dead))
	require.Equal(t, 1, f.Count("onceward.parked"))
}

func TestAConsumerHasOnlyItsGroupAndTopics(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Database(t), "g", "b", "a", "b")
	f.park("g", "b", "1", "no order 1")
	f.park("g", "a", "2", "no order 2")
	f.park("g", "other", "3", "no order 3")
	f.park("other", "a", "4", "no order 4")
	f.Do("INSERT INTO onceward.outbox (topic, key, payload) VALUES ('a', 'k', '1'), ('other', 'k', '2')")

	o := f.status()
	require.Len(t, o.Failures, 1)
	require.Equal(t, []string{"a", "b"}, o.Failures[0].Topics)
	require.EqualValues(t, 2, o.Failures[0].Messages)
	require.Len(t, o.Groups, 1)
	require.Len(t, o.Groups[0].Topics, 2)
	require.Len(t, o.Outbox.Topics, 1)

	listed := call[parkedList](f, http.StatusOK, "/api/parked", "").Messages
	require.Len(t, listed, 2)
	require.Equal(t, "1", listed[0].ID)
	require.Len(t, call[found](f, http.StatusOK, "/api/search?text=k", "").Stories, 1)
	for id, topic := range map[string]string{"3": "other", "4": "a"} {
		require.Empty(t, call[found](f, http.StatusOK, "/api/search?text="+id, "").Stories)
		require.NotEmpty(t, call[refusal](f, http.StatusNotFound, "/api/content?id="+id+"&topic="+topic, "").Text)
		for _, path := range []string{"/api/retry", "/api/discard"} {
			require.Zero(t, call[changed](f, http.StatusOK, path, fmt.Sprintf(`{"id": %q, "topic": %q}`, id, topic)))
		}
	}

	require.Equal(t, changed{Messages: 2}, call[changed](f, http.StatusOK, "/api/retry", f.byFailure("")))
	require.Equal(t, changed{Messages: 2}, call[changed](f, http.StatusOK, "/api/discard", f.byFailure("")))
	require.Empty(t, f.status().Failures, "a change shows at once")
	require.Equal(t, []string{"3", "4"}, f.Strings("SELECT message_id FROM onceward.parked ORDER BY 1"))
	require.Equal(t, 2, f.Count(dead))
}

func TestARelaySeesGroupsAndLeavesThemAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Database(t), "")
	f.park("g", "t", "1", "no")
	o := f.status()
	require.Empty(t, o.Failures)
	require.EqualValues(t, 1, o.Groups[0].Topics[0].Dead)
	require.Equal(t, explain.Dead, call[explain.Story](f, http.StatusOK, "/api/story?id=1&topic=t", "").State)

	for _, body := range []string{one, newFixture(t, f.DB, "g", "t").byFailure("")} {
		require.Zero(t, call[changed](f, http.StatusOK, "/api/retry", body))
		require.Zero(t, call[changed](f, http.StatusOK, "/api/discard", body))
	}
	require.Equal(t, 1, f.Count(dead))
}

func TestOnlyAnIDVouchesForAPossibleDuplicate(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Database(t), "g", "t")
	f.park("g", "t", "1", "too old")
	f.park("g", "t", "2", "too old")
	f.Do("UPDATE onceward.parked SET doubt = 'age'")
	require.Equal(t, changed{Messages: 2, Doubtful: 2}, call[changed](f, http.StatusOK, "/api/retry", f.byFailure("")))
	require.Equal(t, changed{Messages: 1}, call[changed](f, http.StatusOK, "/api/retry", one))
	require.Equal(t, []string{"1"}, f.Strings("SELECT message_id FROM onceward.parked WHERE vouched"))
}

func TestADiscardTakesNoMoreThanWasAgreedAndIsLogged(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Database(t), "g", "a", "b")
	f.park("g", "a", "1", "secret cause")
	f.park("g", "b", "2", "secret cause")
	require.Equal(t, 2, call[refusal](f, http.StatusConflict, "/api/discard", f.byFailure(`, "at_most": 1`)).Messages)
	require.Equal(t, 2, f.Count("onceward.parked"))
	require.Equal(t, changed{Messages: 2}, call[changed](f, http.StatusOK, "/api/discard", f.byFailure(`, "at_most": 2`)))
	require.Equal(t, 2, f.Count("onceward.discarded"))
	require.Equal(t, 1, f.log.Count("change=discard messages=2 remote="+request("/", "").RemoteAddr))
	require.Zero(t, f.log.Count("secret"))
}

func TestAConsumerShowsThePayloadThatARetryWouldApply(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Database(t), "g", "t")
	id := f.Strings("INSERT INTO onceward.outbox (topic, payload) VALUES ('t', '1') RETURNING id::text")[0]
	payload := func() string {
		return *call[explain.Content](f, http.StatusOK, "/api/content?topic=t&id="+id, "").Payload
	}
	require.Equal(t, "1", payload())
	f.park("g", "t", id, "its id is reused")
	require.Equal(t, "secret payload", payload())
}

func TestListsAreBoundedAndSafeInATerminal(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Database(t), "g", "t")
	for n := range maxParked + 1 {
		f.park("g", "t", fmt.Sprint(n), "\x1b[2J\u009b\u202e")
	}
	f.Do("UPDATE onceward.parked SET key = convert_to(repeat('€', 5000), 'UTF8')")
	f.Do("INSERT INTO onceward.outbox (topic, key, payload) SELECT 't', 'k', '1' FROM generate_series(0, $1::int)", maxFound)

	list := call[parkedList](f, http.StatusOK, "/api/parked", "")
	require.Len(t, list.Messages, maxParked)
	require.True(t, list.More)
	require.Equal(t, strings.Repeat("€", maxListedKey/3), *list.Messages[0].Key)
	require.Contains(t, serve(f.board, request("/api/parked", "")).Body.String(), `\u001b[2J\u009b\u202e`)

	byKey := call[found](f, http.StatusOK, "/api/search?text=k", "")
	require.Len(t, byKey.Stories, maxFound)
	require.True(t, byKey.More)
}
