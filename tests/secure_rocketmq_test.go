package tests

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/testenv"
)

func TestSecuredRocketMQ(t *testing.T) {
	t.Parallel()
	own := testenv.NewAuthority(t).Server(t)
	// The broker takes only TLS. The name server takes either, as by default.
	server := testenv.OwnRocketMQ(t, testenv.Options{
		Local: true,
		JVM: []string{
			"-Dtls.server.mode=enforcing", "-Dtls.test.mode.enable=false", "-Dtls.server.certPath=" + own.CertFile, "-Dtls.server.keyPath=" + own.KeyFile,
		},
		Settings: map[string]string{
			"authenticationEnabled":          "true",
			"authenticationProvider":         "org.apache.rocketmq.auth.authentication.provider.DefaultAuthenticationProvider",
			"authenticationMetadataProvider": "org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider",
			"initAuthenticationUser":         fmt.Sprintf(`{"username": "app", "password": %q}`, testenv.Password),
		},
	})
	at := func(account string) string {
		return "rocketmq+tls://" + account + server.NameServer + "?insecure_skip_verify=true"
	}

	t.Run("delivery", func(t *testing.T) {
		t.Parallel()
		systemAt(t, "").requireDelivery(at(account("app")), at("app@")+passwordFile(t))
	})
	for name, c := range map[string]struct{ url, cause string }{
		"a wrong secret key": {at("app:" + wrongPassword + "@"), "refuses the access key"},
		"a wrong access key": {at(account("nobody")), "refuses the access key"},
		"no account":         {at(""), "refuses the access key"},
		"no TLS":             {"rocketmq://" + account("app") + server.NameServer, "send to the broker"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			err := openBroker(t, c.url).Publish(t.Context(), []broker.Message{{Topic: "orders", Payload: []byte("1")}})[0]
			require.ErrorContains(t, err, c.cause)
			require.True(t, broker.IsOutage(err), err)
			requireNoSecret(t, err.Error())
		})
	}
	t.Run("a mended secret key", func(t *testing.T) {
		t.Parallel()
		s := systemAt(t, "")
		// Until its topic exists, a consumer asks only name servers.
		require.NoError(t, openBroker(t, at(account("app"))).Publish(t.Context(), []broker.Message{{Topic: s.topic.Name, Payload: []byte("1")}})[0])
		s.requireRecovery(at("app@"), at("app@"), "refuses the acc")
	})
}
