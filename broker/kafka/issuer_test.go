package kafka

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/testenv"
)

// withEndpoint returns a broker that gets its tokens from handler.
func withEndpoint(t *testing.T, handler http.HandlerFunc) *Broker {
	endpoint := httptest.NewServer(handler)
	t.Cleanup(endpoint.Close)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser("PLAIN", "admin", "secret"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	cluster.ControlKey(int16(kmsg.SASLHandshake), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		return request.ResponseKind(), nil, true // kfake has no OAUTHBEARER
	})
	b, err := Open("kafka://id:hunter2@"+cluster.ListenAddrs()[0]+"?sasl=oauthbearer&allow_cleartext=true&token_url="+endpoint.URL, testenv.Logger(t))
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

func TestATokenIsReusedOnlyIfItsLifeIsKnown(t *testing.T) {
	t.Parallel()
	for life, reused := range map[string]bool{`, "expires_in": 600`: true, "": false} {
		b := withEndpoint(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, `{"access_token": "`+testenv.Name("token")+`"`+life+"}")
		})
		first, err := b.access.oauthAuth(t.Context())
		require.NoError(t, err)
		second, err := b.access.oauthAuth(t.Context())
		require.NoError(t, err)
		require.Equal(t, reused, first.Token == second.Token)
	}
}

func TestTheClientsSecretFollowsNoRedirect(t *testing.T) {
	t.Parallel()
	b := withEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" {
			t.Error("it followed the redirect")
		}
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	})
	require.ErrorContains(t, b.Ping(t.Context()), "token_url: it answered 307")
}

func TestASilentTokenEndpointDoesNotHoldUpAStop(t *testing.T) {
	t.Parallel()
	ctx, stop := context.WithCancel(t.Context())
	b := withEndpoint(t, func(_ http.ResponseWriter, r *http.Request) {
		_ = r.ParseForm() // only then does the server notice that the client has gone
		stop()
		<-r.Context().Done()
	})
	began := time.Now()
	require.True(t, broker.IsOutage(b.Publish(ctx, []broker.Message{{Topic: "orders"}})[0]))
	require.Less(t, time.Since(began), tokenTimeout)
}
