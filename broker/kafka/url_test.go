package kafka

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestURLsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"kafka://a:1,b:2":         "a:1 b:2",
		"\tKAFKA://a:1, b:2/\r\n": "a:1 b:2",
		"a:1,b:2,":                "a:1 b:2",
		"kafka://my_host":         "my_host:9092",
		"kafka://[::1]:5,[::1]":   "[::1]:5 [::1]:9092",
		"kafka+tls://app:p%40ss,;@a:1,[::1]/?sasl=Plain":                                       "a:1 [::1]:9092",
		"kafka://id:secret@a,b?sasl=oauthbearer&token_url=http://c/token&allow_cleartext=true": "a:9092 b:9092",
	} {
		cluster, err := Open(url, nil)
		require.NoError(t, err, url)
		require.Equal(t, want, strings.Join(cluster.seeds, " "))
	}
}

func TestMalformedURLs(t *testing.T) {
	t.Parallel()
	for url, cause := range map[string]string{
		"":                         "address 1 is not host:port",
		"kafka://":                 "address 1 is not host:port",
		"kafka://a:1,,b:2":         "address 2 is not host:port",
		"kafka://a:1/topic":        "address 1 is not host:port",
		"kafka://user:hunter2":     "address 1 is not host:port",
		"kafka://a:99999":          "not from 1 to 65535",
		"http://a:1":               "must start with kafka://",
		"kafka://user:hunter2@a:1": "needs the option sasl",
		"kafka://a:1?pass=hunter2": `no option "pass"`,

		"kafka://user:1/hunter2@a":  "percent-encoded",
		"kafka://user:1?hunter2@a":  "percent-encoded",
		"kafka://user:1#hunter2@a":  "percent-encoded",
		"kafka://user:hunter2%zz@a": "percent-encoded",
		"user:hunter2://x@a":        "must start with kafka://",

		"kafka://user:hunter2@a?sasl=gssapi":                      "sasl is none of",
		"kafka+tls://user@a?sasl=plain":                           "needs a user, and a password",
		"kafka+tls://:hunter2@a?sasl=scram-sha-256":               "needs a user, and a password",
		"kafka://user:hunter2@a?sasl=plain":                       "in clear",
		"kafka://a?sasl=oauthbearer&token_file=x":                 "in clear",
		"kafka://user:hunter2@a?sasl=plain&allow_cleartext=false": "can only be true",
		"kafka+tls://a?token_file=x":                              "needs sasl=oauthbearer",
		"kafka+tls://a?sasl=oauthbearer":                          "either token_file or token_url",
		"kafka+tls://a?sasl=oauthbearer&token_file=x&scope=y":     "token_file goes with no",
		"kafka+tls://a?sasl=oauthbearer&token_file=missing":       "token_file: open missing",
		"kafka+tls://a?sasl=oauthbearer&token_url=https://b":      "needs a user, and a password",

		"kafka+tls://id:hunter2@a?sasl=oauthbearer&token_url=b/token":                            "token_url is not",
		"kafka+tls://id:x@a?sasl=oauthbearer&token_url=https://id:hunter2%40b":                   "token_url is not",
		"kafka+tls://id:hunter2@a?sasl=oauthbearer&token_url=http://b":                           "secret in clear",
		"kafka+tls://id:hunter2@a?sasl=oauthbearer&token_url=https://b&token_cacertfile=missing": "token_cacertfile: open missing",
	} {
		_, err := Open(url, nil)
		require.ErrorContains(t, err, cause, url)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
