package dashboard

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/health"
	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const password = "correct-horse"

type fixture struct {
	*testenv.DB
	t     *testing.T
	board *Dashboard
	log   *testenv.Log
}

// newFixture is a relay's dashboard if group is empty.
func newFixture(t *testing.T, d *testenv.DB, group string, topics ...string) *fixture {
	f := &fixture{DB: d, t: t, log: testenv.NewLog(t)}
	f.board = New(Config{
		Password: password, Pool: d.Pool, Group: group, Topics: topics, Health: new(health.Monitor), Metrics: prometheus.NewRegistry(), Log: f.log.Logger,
	})
	t.Cleanup(f.board.end)
	return f
}

// park makes a group's message dead. Its key is its id.
func (f *fixture) park(group, topic, id, cause string) {
	lane := parking.KeyLane(group, topic, []byte(id), id)
	f.Do("INSERT INTO onceward.subscription (consumer_group, topic) VALUES ($1, $2) ON CONFLICT DO NOTHING", group, topic)
	f.Do("INSERT INTO onceward.inbox (consumer_group, topic, message_id, handled_at) VALUES ($1, $2, $3, NULL)", group, topic, id)
	f.Do("INSERT INTO onceward.hold (lane, consumer_group, topic, retry_at) VALUES ($1, $2, $3, NULL)", lane, group, topic)
	f.Do(`INSERT INTO onceward.parked (lane, size, attempts, consumer_group, topic, message_id, claim_id, key, error, payload)
		VALUES ($1, 1, 1, $2, $3, $4, $4, $5, $6, 'secret payload')`, lane, group, topic, id, []byte(id), cause)
}

// request has the password. With a body, it is a POST.
func request(path, body string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, path, strings.NewReader(body))
	if body != "" {
		r.Method = http.MethodPost
		r.Header.Set("Content-Type", "application/json")
	}
	r.SetBasicAuth("anyone", password)
	return r
}

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func call[T any](f *fixture, code int, path, body string) (answer T) {
	f.t.Helper()
	w := serve(f.board, request(path, body))
	require.Equal(f.t, code, w.Code, "%s %s: %s", path, body, w.Body)
	require.NoError(f.t, json.Unmarshal(w.Body.Bytes(), &answer))
	return answer
}

func (f *fixture) status() overview {
	f.t.Helper()
	return call[overview](f, http.StatusOK, "/api/status", "")
}

// byFailure selects the largest failure, with any more fields.
func (f *fixture) byFailure(more string) string {
	return `{"failure": "` + f.status().Failures[0].ID + `"` + more + `}`
}

const dead = "onceward.hold WHERE retry_at IS NULL"
