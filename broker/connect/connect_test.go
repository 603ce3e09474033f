package connect

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func TestURLsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	for given, adapter := range map[string]string{
		"a:1,b:2": "kafka", "kafka://a": "kafka",
		" AMQP://app:p%40ss@a:1/%2F\r\n": "rabbitmq", "amqps://a/shop?exchange=amq.topic&queue=q&prefetch=10&heartbeat=9": "rabbitmq",
		"redis://a": "redisstream", "Rediss://:secret@[::1]:1/2?retention=90m&replicas=1\r": "redisstream", "redis://a/?retention=forever": "redisstream",
		"redis+pubsub://a:1/": "redispubsub", "rediss+pubsub://a": "redispubsub",
		"rocketmq://a:1;b:2;": "rocketmq", "RocketMQ://names-1, names-2/": "rocketmq",
	} {
		b, err := Open(given, nil)
		require.NoError(t, err, given)
		require.Equal(t, "*"+adapter+".Broker", fmt.Sprintf("%T", b))
	}
}

func TestMalformedURLs(t *testing.T) {
	t.Parallel()
	for given, cause := range map[string]string{
		"nats://app:hunter2@a":                 "the scheme is none of",
		"amqp://":                              "it takes one host",
		"amqp://app:hunter2@a,b":               "it takes one host",
		"amqp://app:hunter2@a:1,b:2":           "it takes one host",
		"amqp://app:1/hunter2@a":               "percent-encoded",
		"amqp://app:1?hunter2@a":               "percent-encoded",
		"amqp://app:1#hunter2@a":               "percent-encoded",
		"amqp://app:hunter2%zz@a":              "percent-encoded",
		"amqp://a?exchang=hunter2":             `no option "exchang"`,
		"amqp://a?queue=":                      "needs one value",
		"amqp://a?prefetch=0":                  "prefetch must be",
		"amqp://app:hunter2@a?heartbeat=never": "heartbeat",
		"redis://:hunter2@a:70000":             "not from 1 to 65535",
		"redis://:hunter2@a/orders":            "number of a database",
		"redis://a?max_retries=3":              `no option "max_retries"`,
		"redis://a?retention=0":                "retention is not",
		"redis://a?replicas=all":               "replicas is not",
		"redis+pubsub://a?retention=1h":        "it has none",
		"rocketmq://":                          "address 1 is not host:port",
		"rocketmq://key:hunter2@a":             "no user, password or options",
	} {
		b, err := Open(given, nil)
		require.ErrorContains(t, err, cause, given)
		require.NotContains(t, err.Error(), "hunter2")
		require.True(t, b == nil)
	}
}

// behindTLS returns the URL of a proxy that adds TLS to a server.
func behindTLS(t *testing.T, config *tls.Config, plainURL, scheme string) string {
	u, err := url.Parse(plainURL)
	require.NoError(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func(target string) {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", target); err == nil {
				go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
				go func() { _, _ = io.Copy(client, server); _ = client.Close() }()
			}
		}
	}(u.Host)
	u.Scheme, u.Host = scheme, listener.Addr().String()
	return u.String()
}

func TestTLSChecksTheServersCertificate(t *testing.T) {
	t.Parallel()
	issuer := httptest.NewTLSServer(nil) // only for its certificate
	issuer.Close()
	config := &tls.Config{Certificates: issuer.TLS.Certificates}
	ping := func(url string) error {
		b, err := Open(url, nil)
		require.NoError(t, err)
		defer b.Close()
		return b.Ping(t.Context())
	}
	rabbitMQ, redis := behindTLS(t, config, testenv.SharedRabbitMQ(t).URL, "amqps"), testenv.SharedRedis(t).URL
	for _, url := range []string{rabbitMQ, behindTLS(t, config, redis, "rediss"), behindTLS(t, config, redis, "rediss+pubsub")} {
		require.ErrorContains(t, ping(url), "certificate", url)
	}
	authority := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}), 0o600))
	require.NoError(t, ping(rabbitMQ+"?cacertfile="+url.QueryEscape(authority)))
}
