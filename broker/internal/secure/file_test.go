package secure

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

func TestSecretsAsEditorsSaveThem(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"pé": "pé", "pé\n": "pé", "pé\r\n\r\n": "pé", "\ufeffpé\r\n": "pé", "\ufeff p \r\n": " p ", "p\xff": "p\xff",
		"\xff\xfep\x00\xe9\x00\r\x00\n\x00": "pé", // UTF-16, as from Windows PowerShell's >
	} {
		got, err := SecretFile(url.Values{"f": {testenv.File(t, text)}}, "f").Read()
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestACertificateAndItsKeyInOneFileWithAByteOrderMark(t *testing.T) {
	t.Parallel()
	c := testenv.NewAuthority(t)
	both := testenv.File(t, "\ufeff"+c.CertPEM+c.KeyPEM)
	a, err := Parse(&url.URL{Scheme: "s", RawQuery: "cacertfile=" + both + "&certfile=" + both + "&keyfile=" + both}, "s")
	require.NoError(t, err)
	require.NoError(t, a.Check())
}
