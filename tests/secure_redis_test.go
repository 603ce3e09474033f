package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

func TestSecuredRedis(t *testing.T) {
	t.Parallel()
	authority := testenv.NewAuthority(t)
	own := authority.Server(t)
	port, addr := freeAddr(t)
	server := testenv.OwnRedis(t, testenv.Options{Local: true, Settings: map[string]string{
		"tls-port": port, "tls-cert-file": own.CertFile, "tls-key-file": own.KeyFile, "tls-ca-cert-file": authority.CertFile, "tls-auth-clients": "yes",
	}})
	options := trusting(authority) + showing(authority.Client(t, "app"))
	// No more than docs/security.md asks for.
	for scheme, rules := range map[string]string{
		"rediss":        "~topic* ~onceward:* +@stream +@transaction +@connection +get +set +setnx +sadd +smembers +time +wait +pttl +info +config|get",
		"rediss+pubsub": "&topic* +@pubsub +@transaction +@connection",
	} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			user := testenv.Name("user")
			require.NoError(t, server.Client.ACLSetUser(t.Context(), user, append(strings.Fields(rules), "on", ">"+testenv.Password)...).Err())
			at := func(account string) string { return scheme + "://" + account + addr + options }

			requireVerification(t, scheme+"://"+account(user)+addr, authority)
			requireRefusals(t, map[string]string{at(user + ":" + wrongPassword + "@"): "WRONGPASS"})
			s := systemAt(t, at(account(user)))
			s.requireDelivery(s.broker(), at(user+"@")+passwordFile(t))
			if scheme == "rediss" {
				s.operate(0, "consumer", "seek", "--broker", s.broker(), "--to", "earliest")
			}
			systemAt(t, "").requireRecovery(at(user+"@"), at(user+"@"), "WRONGPASS")

			denials, err := server.Client.ACLLog(t.Context(), 100).Result()
			require.NoError(t, err)
			for _, denial := range denials {
				require.Equal(t, "auth", denial.Reason, denial.Object)
			}
		})
	}
}
