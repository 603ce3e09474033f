package connect

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

func TestURLsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	for given, adapter := range map[string]string{
		"a:1,b:2": "kafka", "kafka://a": "kafka", "Kafka+TLS://a,b": "kafka", "kafkas://a": "kafka",
		" AMQP://app:p%40ss@a:1/%2F\r\n": "rabbitmq", "amqps://a/shop?exchange=amq.topic&queue=q&prefetch=10&heartbeat=9": "rabbitmq",
		"redis://a": "redisstream", "Rediss://:secret@[::1]:1/2?retention=90m&replicas=1\r": "redisstream", "redis://a/?retention=forever": "redisstream",
		"redis+pubsub://a:1/": "redispubsub", "rediss+pubsub://a": "redispubsub",
		"rocketmq://a:1;b:2;": "rocketmq", "RocketMQ://names-1, names-2/": "rocketmq",
		"rocketmq+tls://key:secret@a;b?insecure_skip_verify=true": "rocketmq",
	} {
		b, err := Open(given, nil)
		require.NoError(t, err, given)
		require.Equal(t, "*"+adapter+".Broker", fmt.Sprintf("%T", b))
	}
}

func TestMalformedURLs(t *testing.T) {
	t.Parallel()
	for given, cause := range map[string]string{
		"nats://app:hunter2@a":                   "the scheme is none of",
		"amqp://":                                "it takes one host",
		"amqp://app:hunter2@a,b":                 "it takes one host",
		"amqp://app:hunter2@a:1,b:2":             "it takes one host",
		"amqp://app:1/hunter2@a":                 "percent-encoded",
		"amqp://app:1?hunter2@a":                 "percent-encoded",
		"amqp://app:1#hunter2@a":                 "percent-encoded",
		"amqp://app:hunter2%zz@a":                "percent-encoded",
		"amqp://a?exchang=hunter2":               `no option "exchang"`,
		"amqp://a?queue=":                        "needs one value",
		"amqp://a?prefetch=0":                    "prefetch must be",
		"amqp://app:hunter2@a?heartbeat=never":   "heartbeat",
		"redis://:hunter2@a:70000":               "not from 1 to 65535",
		"redis://:hunter2@a/orders":              "number of a database",
		"redis://a?max_retries=3":                `no option "max_retries"`,
		"redis://a?retention=0":                  "retention is not",
		"redis://a?replicas=all":                 "replicas is not",
		"redis+pubsub://a?retention=1h":          `no option "retention"`,
		"rocketmq://":                            "address 1 is not host:port",
		"rocketmq://key@a":                       "need each other",
		"rocketmq+tls://key:hunter2@a":           "add insecure_skip_verify=true",
		"rocketmq+tls://a?cacertfile=x":          "neither verifies",
		"rocketmq://a?insecure_skip_verify=true": "needs rocketmq+tls://",
		"amqps://a?auth_mechanism=kerberos":      "auth_mechanism is none of",
		"amqps://a?auth_mechanism=external":      "needs certfile",
		"amqp://a?password_file=x":               "needs a user",
	} {
		b, err := Open(given, nil)
		require.ErrorContains(t, err, cause, given)
		require.NotContains(t, err.Error(), "hunter2")
		require.True(t, b == nil)
	}
}

func TestBadFilesAndOptionsAreRefusedAlikeOnEveryBroker(t *testing.T) {
	t.Parallel()
	authority := testenv.NewAuthority(t)
	own, other, junk := authority.Client(t, "a"), authority.Client(t, "b"), testenv.File(t, "hunter2")
	encrypted := testenv.File(t, strings.ReplaceAll(own.CertPEM, "CERTIFICATE", "ENCRYPTED PRIVATE KEY"))
	refused := func(url, cause string) {
		_, err := Open(url, nil)
		require.ErrorContains(t, err, cause, url)
		require.NotContains(t, err.Error(), "hunter2")
	}
	for plain, secure := range map[string]string{"kafka": "kafka+tls", "amqp": "amqps", "redis": "rediss", "redis+pubsub": "rediss+pubsub"} {
		for options, cause := range map[string]string{
			"cacertfile=" + junk + ".gone":                            "cacertfile: open " + junk + ".gone: no such file",
			"cacertfile=" + filepath.Dir(junk):                        "is a directory",
			"cacertfile=" + junk:                                      "has no certificate",
			"certfile=" + own.CertFile:                                "need each other",
			"keyfile=" + own.KeyFile:                                  "need each other",
			"certfile=" + own.CertFile + "&keyfile=" + junk + ".gone": "keyfile: open",
			"certfile=" + junk + "&keyfile=" + own.KeyFile:            "PEM data in certificate",
			"certfile=" + own.CertFile + "&keyfile=" + junk:           "PEM data in key",
			"certfile=" + own.CertFile + "&keyfile=" + other.KeyFile:  "does not match",
			"certfile=" + own.CertFile + "&keyfile=" + encrypted:      "is encrypted",
			"insecure_skip_verify=true":                               "no option",
		} {
			refused(secure+"://a?"+options, cause)
		}
		for _, option := range []string{"cacertfile", "certfile", "keyfile", "server_name_indication"} {
			refused(plain+"://a?"+option+"=x", option+" needs "+secure+"://")
		}
	}
	for _, url := range []string{"kafka://%s@a?sasl=scram-sha-256&", "amqp://%s@a?", "redis://%s@a?", "redis+pubsub://%s@a?", "rocketmq://%s@a?"} {
		url += "password_file=%s"
		refused(fmt.Sprintf(url, "app:hunter2", junk), "both a password and password_file")
		refused(fmt.Sprintf(url, "app", junk+".gone"), "password_file: open")
		refused(fmt.Sprintf(url, "app", testenv.File(t, "\r\n")), "is empty")
		refused(fmt.Sprintf(url, "app", testenv.File(t, "app\nhunter2\n")), "more than one line")
	}
}
