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
		"http://a:1":               `scheme "http" is not supported`,
		"kafka://user:hunter2@a:1": "no user, password or options",
		"kafka://a:1?pass=hunter2": "no user, password or options",
	} {
		_, err := Open(url, nil)
		require.ErrorContains(t, err, cause, url)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
