package tests

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

func TestSecuredRabbitMQ(t *testing.T) {
	t.Parallel()
	authority := testenv.NewAuthority(t)
	own := authority.Server(t)
	_, addr := freeAddr(t)
	server := testenv.OwnRabbitMQ(t, testenv.Options{Local: true, Plugins: []string{"rabbitmq_auth_mechanism_ssl"}, Settings: map[string]string{
		"listeners.ssl.1": addr, "ssl_options.certfile": own.CertFile, "ssl_options.keyfile": own.KeyFile,
		"ssl_options.cacertfile": authority.CertFile, "ssl_options.verify": "verify_peer", "ssl_options.fail_if_no_peer_cert": "true",
		"auth_mechanisms.1": "PLAIN", "auth_mechanisms.2": "EXTERNAL", "ssl_cert_login_from": "common_name",
	}})
	// No more than docs/security.md asks for, in one call, since each takes a second.
	_, err := server.Ctl(t.Context(), "eval", fmt.Sprintf(`[begin
		ok = rabbit_auth_backend_internal:add_user(User, <<%q>>, <<"test">>),
		ok = rabbit_auth_backend_internal:set_permissions(User, <<"/">>, Configure, Write, Read, <<"test">>)
	end || {User, Configure, Write, Read} <- [
		{<<"relay">>, <<"^onceward$">>, <<"^onceward$">>, <<"^$">>},
		{<<"consumer">>, <<"^onceward(:|$)">>, <<"^onceward:">>, <<"^onceward(:|$)">>}
	]].`, testenv.Password))
	require.NoError(t, err)
	at := func(account, commonName string) string {
		return "amqps://" + account + addr + trusting(authority) + showing(authority.Client(t, commonName))
	}
	const external = "&auth_mechanism=external"

	requireVerification(t, "amqps://"+account("relay")+addr, authority)
	requireRefusals(t, map[string]string{
		at("relay:"+wrongPassword+"@", "app"): "username or password|ACCESS_REFUSED",
		at("", "nobody") + external:           "username or password|ACCESS_REFUSED",
	})
	systemAt(t, "").requireDelivery(at(account("relay"), "app"), at("consumer@", "app")+passwordFile(t))
	systemAt(t, "").requireDelivery(at("", "relay")+external, at("", "consumer")+external)
	systemAt(t, "").requireRecovery(at("relay@", "app"), at("consumer@", "app"), "(403)")
}
