package health

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAnOutageFailsReadinessAndAStuckStepFailsBoth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Monitor
		requireCodes := func(live, ready int) {
			t.Helper()
			for path, code := range map[string]int{"/healthz": live, "/readyz": ready, "/": http.StatusNotFound} {
				w := httptest.NewRecorder()
				m.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
				require.Equal(t, code, w.Code, path)
				require.NotContains(t, w.Body.String(), "secret")
			}
		}
		requireCodes(200, 503)
		loop := m.Watch("reading")
		requireCodes(200, 200)

		outage := errors.New("a secret host is down")
		require.Equal(t, outage, loop.Do(time.Minute, func() error { return outage }))
		requireCodes(200, 503)
		require.ErrorIs(t, m.Ready(), outage)

		require.NoError(t, loop.Do(time.Minute, func() error {
			time.Sleep(2 * time.Minute)
			requireCodes(503, 503)
			require.ErrorContains(t, m.Live(), "reading is stuck")
			return nil
		}))
		time.Sleep(time.Hour)
		requireCodes(200, 200)
		loop.Close()
		requireCodes(200, 503)
	})
}
