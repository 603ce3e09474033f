package dashboard

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/onceward/onceward/internal/testenv"
)

const one = `{"id": "1", "topic": "t"}`

func TestEverythingNeedsThePassword(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Database(t), "g", "t")
	f.park("g", "t", "1", "no")
	for path, body := range map[string]string{
		"/": "", "/main.js": "", "/nothing": "", "/api/live": "", "/api/status": "", "/api/parked": "", "/api/search?text=1": "",
		"/api/story?id=1&topic=t": "", "/api/content?id=1&topic=t": "", "/api/retry": one, "/api/discard": one,
	} {
		r := request(path, body)
		r.Header.Del("Authorization")
		w := serve(f.board, r)
		require.Equal(t, http.StatusUnauthorized, w.Code, path)
		require.Contains(t, w.Header().Get("WWW-Authenticate"), "Basic")
		require.Empty(t, w.Header().Get(ticketHeader))
	}
	for _, wrong := range []string{"", password + "s", password[1:]} {
		r := request("/api/discard", one)
		r.SetBasicAuth(password, wrong)
		require.Equal(t, http.StatusUnauthorized, serve(f.board, r).Code)
	}
	require.Equal(t, 1, f.Count(dead))

	w := serve(f.board, request("/", ""))
	require.Equal(t, http.StatusOK, w.Code)
	require.Contains(t, w.Header().Get("Content-Security-Policy"), "frame-ancestors 'none'")
	require.NotContains(t, w.Header().Get("Content-Security-Policy"), "unsafe")
	require.Equal(t, "no-store", w.Header().Get("Cache-Control"))
	require.Equal(t, "nosniff", w.Header().Get("X-Content-Type-Options"))
}

func TestAnEmptyPasswordLetsNobodyIn(t *testing.T) {
	t.Parallel()
	r := request("/", "")
	r.SetBasicAuth("anyone", "")
	require.Equal(t, http.StatusUnauthorized, newDoor("", testenv.Logger(t)).judge(r))
}

func TestAGuesserIsSlowedAndLocksOutNobodyWhoIsIn(t *testing.T) {
	t.Parallel()
	log := testenv.NewLog(t)
	d := newDoor(password, log.Logger)
	h := d.before(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	try := func(host, password, ticket string) int {
		r := request("/", "")
		r.RemoteAddr = host + ":1234"
		r.SetBasicAuth("anyone", password)
		r.Header.Set(ticketHeader, ticket)
		return serve(h, r).Code
	}
	// exhaust stops the allowance's clock, so that a slow machine does not earn the guesser more.
	exhaust := func(allowance *rate.Limiter, host, ticket string) {
		allowance.SetLimit(1e-9)
		for range guessBurst {
			require.Equal(t, http.StatusUnauthorized, try(host, "guess", ticket))
		}
		require.Equal(t, http.StatusTooManyRequests, try(host, "guess", ticket))
		require.Equal(t, http.StatusTooManyRequests, try(host, password, ticket), "the answer would tell the right password")
	}
	const operator, guesser, another = "192.0.2.1", "192.0.2.2", "192.0.2.3"
	ticket := serve(h, request("/", "")).Header().Get(ticketHeader)
	require.NotEmpty(t, ticket)

	exhaust(d.strangers, guesser, "")
	require.Equal(t, http.StatusTooManyRequests, try(another, "guess", "made up"), "a new address is no new allowance")
	require.Equal(t, http.StatusOK, try(operator, password, ""))
	require.Equal(t, 1, log.Count("too many wrong passwords"))

	exhaust(d.known[operator], operator, "") // as behind a proxy
	require.Equal(t, http.StatusOK, try(operator, password, ticket))
	exhaust(d.pages, operator, ticket)

	d.strangers.SetLimit(newAllowance().Limit())
	testenv.Eventually(t, "a stranger gets in again", func() bool { return try(another, password, "") == http.StatusOK })
}

func TestOtherSitesAreKeptOut(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.Database(t), "g", "t")
	f.park("g", "t", "1", "no")
	for _, c := range []struct {
		code                    int
		path, body, name, value string
	}{
		{http.StatusForbidden, "/api/discard", one, "Sec-Fetch-Site", "cross-site"},
		{http.StatusForbidden, "/api/retry", one, "Sec-Fetch-Site", "same-site"},
		{http.StatusForbidden, "/api/discard", one, "Origin", "http://example.com:81"}, // all that a browser sends to plain HTTP elsewhere
		{http.StatusForbidden, "/api/discard", one, "Origin", "null"},
		{http.StatusUnsupportedMediaType, "/api/discard", one, "Content-Type", "text/plain"},
		{http.StatusUnsupportedMediaType, "/api/retry", one, "Content-Type", ""},
		{http.StatusForbidden, "/api/search?text=1", "", "Sec-Fetch-Site", "same-site"},
		{http.StatusMethodNotAllowed, "/api/discard?id=1&topic=t", "", "Sec-Fetch-Site", "same-origin"},
		{http.StatusOK, "/", "", "Sec-Fetch-Site", "cross-site"}, // a link to the page
	} {
		r := request(c.path, c.body)
		r.Header.Set(c.name, c.value)
		require.Equal(t, c.code, serve(f.board, r).Code, c)
	}
	require.Equal(t, 1, f.Count(dead))
	require.Equal(t, 1, f.Count("onceward.parked"))
}
