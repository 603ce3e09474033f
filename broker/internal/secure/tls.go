package secure

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
)

// TLS says whom a client trusts, and who it is. Nothing turns verification off.
type TLS struct {
	authorities, cert, key file
	serverName             string
}

// Trusting returns TLS that trusts the authorities in the file that an option names, or without it the system's.
func Trusting(options url.Values, name string) *TLS { return &TLS{authorities: fileOf(options, name)} }

// Config returns the configuration for one connection, or nil if t is nil.
// Unless the URL has a server name, the dialler has to fill in the host's.
func (t *TLS) Config() (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	config := &tls.Config{ServerName: t.serverName, MinVersion: tls.VersionTLS12}
	if t.authorities.path != "" {
		data, err := t.authorities.read()
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(data) {
			return nil, fmt.Errorf("%s: %s has no certificate in PEM", t.authorities.option, t.authorities.path)
		}
	}
	if t.cert.path != "" {
		pair, err := t.pair()
		if err != nil {
			return nil, err
		}
		// From Certificates, Go would hold back one whose issuer the server does not list, and the refusal would say that none was sent.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config, nil
}

func (t *TLS) pair() (pair tls.Certificate, err error) {
	cert, err := t.cert.read()
	if err != nil {
		return pair, err
	}
	key, err := t.key.read()
	if err != nil {
		return pair, err
	}
	if pair, err = tls.X509KeyPair(cert, key); err == nil {
		return pair, nil
	} else if bytes.Contains(key, []byte("ENCRYPTED")) {
		return pair, fmt.Errorf("keyfile: %s is encrypted; give the key without a passphrase", t.key.path)
	}
	return pair, fmt.Errorf("certfile %s and keyfile %s: %w", t.cert.path, t.key.path, err)
}
