package kafka

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/semaphore"

	"github.com/onceward/onceward/broker/internal/secure"
)

const (
	tokenTimeout = 5 * time.Second
	// maxTokenReuse is how long a token that Kafka has ceased to accept can keep a program out.
	maxTokenReuse = 5 * time.Minute
)

// issuer is an OAuth token endpoint, and the last token that it gave for the client's credentials.
type issuer struct {
	url    string
	scopes []string
	tls    *secure.TLS

	turn    *semaphore.Weighted // a lock whose wait ends with a context
	last    string
	renewAt time.Time
}

func parseIssuer(options url.Values, cleartext bool) (issuer, error) {
	switch u, err := url.Parse(options.Get("token_url")); {
	case err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil:
		return issuer{}, errors.New("token_url is not https://host/path")
	case u.Scheme == "http" && options.Has("token_cacertfile"):
		return issuer{}, errors.New("the option token_cacertfile needs a token_url with https://")
	case u.Scheme == "http" && !cleartext:
		return issuer{}, errors.New("token_url would get the client's secret in clear: use https://, or add allow_cleartext=true")
	}
	return issuer{
		url: options.Get("token_url"), scopes: strings.Fields(options.Get("scope")),
		tls: secure.Trusting(options, "token_cacertfile"), turn: semaphore.NewWeighted(1),
	}, nil
}

// token reuses a token for the first half of its life at most, since Kafka may end a session when its token expires.
func (i *issuer) token(ctx context.Context, id string, secret secure.Secret) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	if err := i.turn.Acquire(ctx, 1); err != nil {
		return "", tokenError(err)
	}
	defer i.turn.Release(1)
	if time.Now().After(i.renewAt) {
		token, err := i.fetch(ctx, id, secret)
		if err != nil {
			return "", tokenError(err)
		}
		i.last, i.renewAt = token.AccessToken, time.Now().Add(min(time.Until(token.Expiry)/2, maxTokenReuse))
	}
	return i.last, nil
}

func (i *issuer) fetch(ctx context.Context, id string, secret secure.Secret) (*oauth2.Token, error) {
	password, err := secret.Read()
	if err != nil {
		return nil, err
	}
	config, err := i.tls.Config()
	if err != nil {
		return nil, err
	}
	client := &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true},
		// A redirect could take the secret to another host, or out of TLS.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	flow := clientcredentials.Config{ClientID: id, ClientSecret: password, TokenURL: i.url, Scopes: i.scopes}
	return flow.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
}

// tokenError leaves out the text of a refusal, which may quote the request. It wraps nothing,
// or the client would take the endpoint's timeouts and closed connections for its own.
func tokenError(err error) error {
	reason := err.Error()
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		reason = strings.TrimSpace("it answered " + refusal.Response.Status + " " + refusal.ErrorCode)
	}
	return errors.New("get a token from token_url: " + reason)
}
