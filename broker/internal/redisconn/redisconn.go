// Package redisconn is what the two Redis adapters have in common.
package redisconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/secure"
)

// Timeout is how long Redis may take to answer.
const Timeout = 5 * time.Second

// Server is the way to one Redis server.
type Server struct {
	options redis.Options
	access  secure.Access
}

// New returns the server at u, whose scheme with TLS is tlsScheme. Of u's options, it reads [secure.Options].
func New(u url.URL, tlsScheme string) (Server, error) {
	access, err := secure.Parse(&u, tlsScheme)
	if err != nil {
		return Server{}, err
	}
	u.Scheme, u.User, u.RawQuery = "redis", nil, "" // the rest is up to access
	options, err := redis.ParseURL(u.String())
	if err != nil || options.DB < 0 {
		return Server{}, errors.New("its path is not the number of a database")
	}
	// A command that the client sent again could add entries out of order, or pass over those of a lost reply.
	options.MaxRetries, options.DialerRetries = -1, 1
	options.DialTimeout, options.ReadTimeout, options.WriteTimeout = Timeout, Timeout, Timeout
	options.Protocol, options.DisableIdentity = 2, true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		config, err := access.TLS.Config()
		if err != nil {
			return nil, err
		}
		return redis.NewDialer(&redis.Options{DialTimeout: Timeout, TLSConfig: config})(ctx, network, addr)
	}
	options.CredentialsProviderContext = func(context.Context) (user, password string, err error) {
		password, err = access.Password.Read()
		return access.User, password, err
	}
	return Server{*options, access}, nil
}

// Check is [secure.Access.Check].
func (s Server) Check() error { return s.access.Check() }

// Client returns a new client, for the caller to close. That also ends the calls
// under way, which a context does not.
func (s Server) Client() *redis.Client { return redis.NewClient(&s.options) }

// With calls f with a client that is closed when f returns or ctx ends.
func (s Server) With(ctx context.Context, f func(*redis.Client) error) error {
	client := s.Client()
	defer client.Close()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	if err := f(client); err != nil {
		return cmp.Or(ctx.Err(), Classify(err))
	}
	return nil
}

// Ping implements [broker.Broker].
func (s Server) Ping(ctx context.Context) error {
	if err := s.With(ctx, func(client *redis.Client) error { return client.Ping(ctx).Err() }); err != nil {
		return fmt.Errorf("cannot reach Redis at %s: %w", s.options.Addr, err)
	}
	return nil
}

// Classify gives an error of the client its class in the package broker.
func Classify(err error) error {
	switch {
	case redis.HasErrorPrefix(err, "WRONGTYPE"):
		return fmt.Errorf("%w: Redis has a key of that name that is not a stream", broker.ErrTopic)
	case redis.HasErrorPrefix(err, "NOPERM"), redis.HasErrorPrefix(err, "The stream has exhausted"):
		return fmt.Errorf("%w: %w", broker.ErrTopic, err)
	case redis.HasErrorPrefix(err, "MOVED"):
		return fmt.Errorf("%w: Redis Cluster is not supported: %w", broker.ErrUnsupported, err)
	}
	return err
}
