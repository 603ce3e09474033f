package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/onceward/onceward/broker/internal/secure"
)

// dialTimeout is the client's own, which it does not apply to another dialler.
const dialTimeout = 10 * time.Second

var (
	tokenOptions = []string{"token_file", "token_url", "token_cacertfile", "scope"}
	urlOptions   = slices.Concat(secure.Options, []string{"sasl", "allow_cleartext"}, tokenOptions)
)

// access is how each client connects and authenticates.
type access struct {
	secure.Access
	mechanism sasl.Mechanism // nil without SASL
	tokenFile secure.Secret
	issuer    issuer
}

func parseAccess(u *url.URL) (a *access, err error) {
	options := u.Query()
	a = &access{tokenFile: secure.SecretFile(options, "token_file")}
	if a.Access, err = secure.Parse(u, "kafka+tls"); err != nil {
		return nil, err
	}
	name := strings.ToLower(options.Get("sasl"))
	switch name {
	case "":
	case "plain":
		a.mechanism = plain.Plain(a.plainAuth)
	case "scram-sha-256":
		a.mechanism = scram.Sha256(a.scramAuth)
	case "scram-sha-512":
		a.mechanism = scram.Sha512(a.scramAuth)
	case "oauthbearer":
		a.mechanism = oauth.Oauth(a.oauthAuth)
	default:
		return nil, errors.New("sasl is none of " + mechanisms)
	}

	account, cleartext := a.User != "" || a.Password.Given(), options.Has("allow_cleartext")
	switch i := slices.IndexFunc(tokenOptions, options.Has); {
	case cleartext && options.Get("allow_cleartext") != "true":
		return nil, errors.New("allow_cleartext can only be true")
	case name == "" && account:
		return nil, errors.New("a user or password needs the option sasl, one of " + mechanisms)
	case name != "oauthbearer" && i >= 0:
		return nil, fmt.Errorf("the option %s needs sasl=oauthbearer", tokenOptions[i])
	case name == "oauthbearer" && options.Has("token_file") == options.Has("token_url"):
		return nil, errors.New("sasl=oauthbearer needs either token_file or token_url")
	case a.tokenFile.Given() && (account || options.Has("scope") || options.Has("token_cacertfile")):
		return nil, errors.New("token_file goes with no user, password, scope or token_cacertfile")
	case name != "" && !a.tokenFile.Given() && (a.User == "" || !a.Password.Given()):
		return nil, fmt.Errorf("sasl=%s needs a user, and a password or password_file", name)
	case (name == "plain" || name == "oauthbearer") && a.TLS == nil && !cleartext: // SCRAM sends only a proof
		return nil, fmt.Errorf("sasl=%s would send its secret in clear: use kafka+tls://, or add allow_cleartext=true", name)
	case options.Has("token_url"):
		a.issuer, err = parseIssuer(options, cleartext)
	}
	return a, err
}

const mechanisms = "plain, scram-sha-256, scram-sha-512 and oauthbearer"

// check reads each file once.
func (a *access) check() error {
	_, tokenErr := a.tokenFile.Read()
	_, issuerErr := a.issuer.tls.Config()
	return errors.Join(a.Check(), tokenErr, issuerErr)
}

func (a *access) clientOptions() (opts []kgo.Opt) {
	if a.TLS != nil {
		opts = append(opts, kgo.Dialer(a.dialTLS))
	}
	if a.mechanism != nil {
		opts = append(opts, kgo.SASL(a.mechanism))
	}
	return opts
}

func (a *access) dialTLS(ctx context.Context, network, addr string) (net.Conn, error) {
	config, err := a.TLS.Config()
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: config}).DialContext(ctx, network, addr)
}

func (a *access) plainAuth(context.Context) (plain.Auth, error) {
	password, err := a.Password.Read()
	return plain.Auth{User: a.User, Pass: password}, err
}

func (a *access) scramAuth(context.Context) (scram.Auth, error) {
	password, err := a.Password.Read()
	return scram.Auth{User: a.User, Pass: password}, err
}

func (a *access) oauthAuth(ctx context.Context) (auth oauth.Auth, err error) {
	if a.tokenFile.Given() {
		auth.Token, err = a.tokenFile.Read()
	} else {
		auth.Token, err = a.issuer.token(ctx, a.User, a.Password)
	}
	return auth, err
}
