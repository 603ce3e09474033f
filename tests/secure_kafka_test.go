package tests

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/testenv"
)

func TestSecuredKafka(t *testing.T) {
	t.Parallel()
	authority := testenv.NewAuthority(t)
	server := testenv.OwnSecureKafka(t, authority)
	// No more than docs/security.md asks for.
	server.Allow(t, kadm.NewACLs().ResourcePatternType(kadm.ACLPatternPrefixed).Allow("User:relay").Topics("topic").Operations(kadm.OpWrite))
	server.Allow(t, kadm.NewACLs().ResourcePatternType(kadm.ACLPatternPrefixed).Allow("User:consumer").Topics("topic").Groups("group").Operations(kadm.OpRead))

	withSASL := func(account, mechanism string) string {
		return "kafka+tls://" + account + server.SASLOverTLS + trusting(authority) + "&sasl=" + mechanism
	}
	fromEndpoint := func(account string, endpoint *testenv.Endpoint) string {
		return withSASL(account, "oauthbearer") + "&scope=read+write&token_url=" + endpoint.URL + "&token_cacertfile=" + authority.CertFile
	}
	fromFile := func(path string) string { return withSASL("", "oauthbearer") + "&token_file=" + path }
	endpoint := server.Issuer.Endpoint(authority, time.Hour)
	run := func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
	}

	for name, url := range map[string]func(user string) string{
		"TLS": func(string) string { return "kafkas://" + server.TLS + trusting(authority) },
		"mutual TLS": func(user string) string {
			return "kafka+tls://" + server.MutualTLS + trusting(authority) + showing(authority.Client(t, user))
		},
		"PLAIN": func(user string) string { return withSASL(account(user), "PLAIN") },
		"SCRAM-SHA-256": func(user string) string {
			return "kafka://" + account(user) + server.SASLInClear + "?sasl=scram-sha-256"
		},
		"SCRAM-SHA-512":      func(user string) string { return withSASL(user+"@", "SCRAM-SHA-512") + passwordFile(t) },
		"token file":         func(user string) string { return fromFile(testenv.File(t, server.Issuer.Token(user, time.Hour)+"\n")) },
		"client credentials": func(user string) string { return fromEndpoint(user+"@", endpoint) + passwordFile(t) },
	} {
		relayURL, consumerURL := url("relay"), url("consumer")
		run(name, func(t *testing.T) {
			s := newSystem(t, server.Topic(t).Create(2, nil))
			s.requireDelivery(relayURL, consumerURL)
			s.operate(0, "consumer", "seek", "--broker", consumerURL, "--to", "earliest")
		})
	}

	run("verification", func(t *testing.T) { requireVerification(t, "kafka+tls://"+server.MutualTLS, authority) })

	run("refusals", func(t *testing.T) {
		const wrong, failed = "relay:" + wrongPassword + "@", "SASL_AUTHENTICATION_FAILED"
		requireRefusals(t, map[string]string{
			withSASL(wrong, "plain"):         failed,
			withSASL(wrong, "scram-sha-256"): failed,
			withSASL(wrong, "scram-sha-512"): failed,
			fromFile(testenv.File(t, testenv.NewIssuer(t).Token("relay", time.Hour))):                  "invalid_token",
			fromFile(testenv.File(t, server.Issuer.Token("relay", -time.Hour))):                        "invalid_token",
			fromEndpoint(wrong, endpoint):                                                              "token_url: it answered 401 Unauthorized invalid_client",
			fromEndpoint(account("relay"), server.Issuer.Endpoint(testenv.NewAuthority(t), time.Hour)): "token_url: .*unknown authority",
			"kafka+tls://" + server.SASLOverTLS + trusting(authority):                                  "is SASL missing",
			"kafka://" + server.TLS:      "(?i)TLS",
			"kafka+tls://" + server.Addr: "(?i)TLS|connection reset",
		})
	})

	run("in clear when asked", func(t *testing.T) {
		require.NoError(t, openBroker(t, "kafka://"+account("relay")+server.SASLInClear+"?sasl=plain&allow_cleartext=true").Ping(t.Context()))
	})

	run("a mended password", func(t *testing.T) {
		newSystem(t, server.Topic(t).Create(1, nil)).
			requireRecovery(withSASL("relay@", "plain"), withSASL("consumer@", "scram-sha-512"), "SASL_AUTHENTICATION_FAILED")
	})

	run("a forbidden topic", func(t *testing.T) {
		b := openBroker(t, withSASL(account("relay"), "plain"))
		require.ErrorIs(t, b.Publish(t.Context(), []broker.Message{{Topic: "forbidden", Payload: []byte("1")}})[0], broker.ErrTopic)
	})

	run("a replaced token file", func(t *testing.T) {
		file := testenv.File(t, server.Issuer.Token("relay", -time.Hour))
		b := openBroker(t, fromFile(file))
		require.Error(t, b.Ping(t.Context()))
		replaceFile(t, file, server.Issuer.Token("relay", time.Hour))
		require.NoError(t, b.Ping(t.Context()))
	})

	run("the programs outlive their tokens", func(t *testing.T) {
		s := newSystem(t, server.Topic(t).Create(1, nil))
		forRelay, forConsumer := server.Issuer.Endpoint(authority, 4*time.Second), server.Issuer.Endpoint(authority, 4*time.Second)
		s.started("--broker", fromEndpoint(account("consumer"), forConsumer))
		s.relay("--broker", fromEndpoint(account("relay"), forRelay))
		sent := 0
		testenv.Eventually(t, "each has its third token", func() bool {
			renewed := min(forRelay.Issued.Load(), forConsumer.Issued.Load()) >= 3
			sent++
			s.enqueueNumbers(sent, sent, 1)
			return renewed
		})
		s.awaitNumbers(sent)
	})
}
