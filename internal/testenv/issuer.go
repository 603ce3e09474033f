package testenv

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Issuer signs JSON web tokens.
type Issuer struct {
	t   testing.TB
	key *rsa.PrivateKey
}

// NewIssuer returns one with a key of its own.
func NewIssuer(t testing.TB) *Issuer {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	return &Issuer{t, key}
}

func encode64(format string, args ...any) string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, format, args...))
}

func (i *Issuer) keySet() string {
	return fmt.Sprintf(`{"keys": [{"kty": "RSA", "kid": "1", "alg": "RS256", "use": "sig", "e": "AQAB", "n": %q}]}`, encode64("%s", i.key.N.Bytes()))
}

// Token returns a token for Kafka. Like every such token, it starts with eyJ.
func (i *Issuer) Token(subject string, life time.Duration) string {
	now := time.Now()
	text := encode64(`{"alg": "RS256", "kid": "1"}`) + "." +
		encode64(`{"iss": "test", "aud": "kafka", "sub": %q, "iat": %d, "exp": %d}`, subject, now.Unix(), now.Add(life).Unix())
	hash := sha256.Sum256([]byte(text))
	signature, err := rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, hash[:])
	require.NoError(i.t, err)
	return text + "." + encode64("%s", signature)
}

// Endpoint is an OAuth token endpoint on loopback.
type Endpoint struct {
	URL    string
	Issued atomic.Int32
}

// Endpoint serves the client-credentials flow over TLS, to any client with [Password] that asks for the scopes "read write".
// Its refusals quote the secret, as a careless server's do.
func (i *Issuer) Endpoint(authority *Certificate, life time.Duration) *Endpoint {
	e := new(Endpoint)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, secret, _ := r.BasicAuth()
		secret, _ = url.QueryUnescape(secret)
		w.Header().Set("Content-Type", "application/json")
		if secret != Password || r.PostFormValue("grant_type") != "client_credentials" || r.PostFormValue("scope") != "read write" {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error": "invalid_client", "error_description": %q}`, secret+r.PostFormValue("client_secret"))
			return
		}
		e.Issued.Add(1)
		fmt.Fprintf(w, `{"access_token": %q, "token_type": "Bearer", "expires_in": %.0f}`, i.Token(id, life), life.Seconds())
	}))
	own := authority.Server(i.t)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{own.cert.Raw}, PrivateKey: own.key}}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	i.t.Cleanup(server.Close)
	e.URL = server.URL
	return e
}
