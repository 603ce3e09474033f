// Package redisstream connects the relay and the consumer to Redis Streams. A topic is a stream of the same name.
package redisstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/address"
	"github.com/onceward/onceward/broker/internal/redisconn"
	"github.com/onceward/onceward/broker/internal/secure"
)

// Broker is a database of one Redis server. It is safe for concurrent use.
type Broker struct {
	server   redisconn.Server
	producer redisconn.Producer
	log      *slog.Logger

	replicas  int
	retention time.Duration // negative for ever

	// These belong to the producer.
	trimmedAt     map[string]time.Time // by topic
	replicasShort bool                 // the last wait for them failed
}

var (
	_ broker.Broker = (*Broker)(nil)
	_ broker.Log    = (*Broker)(nil)
)

// Open returns the server at url, which is redis://user:password@host:port/database or
// rediss://, with the options that docs/brokers.md lists. It does not connect. A nil log means [slog.Default].
func Open(url string, log *slog.Logger) (*Broker, error) {
	b, err := parse(url)
	if err != nil {
		return nil, fmt.Errorf("malformed Redis URL: %w; the form is redis://user:password@host:port/database", err)
	} else if err := b.server.Check(); err != nil {
		return nil, err
	}
	b.log, b.trimmedAt = cmp.Or(log, slog.Default()), map[string]time.Time{}
	b.producer.Server, b.producer.Send = b.server, b.send
	return b, nil
}

func parse(url string) (*Broker, error) {
	u, err := address.One(url, []string{"redis", "rediss"}, append([]string{"retention", "replicas"}, secure.Options...))
	if err != nil {
		return nil, err
	}
	b, options := &Broker{retention: -1}, u.Query()
	if b.replicas, err = strconv.Atoi(cmp.Or(options.Get("replicas"), "0")); err != nil || b.replicas < 0 {
		return nil, errors.New("replicas is not a number of replicas")
	}
	if retention := cmp.Or(options.Get("retention"), "24h"); retention != "forever" {
		if b.retention, err = time.ParseDuration(retention); err != nil || b.retention <= 0 {
			return nil, errors.New("retention is not a duration above zero (90m, 168h) or forever")
		}
	}
	b.server, err = redisconn.New(*u, "rediss")
	return b, err
}

// Ping implements [broker.Broker].
func (b *Broker) Ping(ctx context.Context) error { return b.server.Ping(ctx) }

// Close implements [broker.Broker].
func (b *Broker) Close() { b.producer.Close() }
