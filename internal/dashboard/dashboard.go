// Package dashboard is the web page of a running relay or consumer.
package dashboard

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/health"
)

// Config is the process that a dashboard shows.
type Config struct {
	Password string
	Pool     *pgxpool.Pool
	Broker   broker.Inspector // may be nil
	// Group and Topics are empty for a relay.
	Group  string
	Topics []string

	Health  *health.Monitor
	Metrics prometheus.Gatherer
	Version string
	Log     *slog.Logger
}

// Dashboard is the page and what it calls.
type Dashboard struct{ http.Handler }

// New returns a dashboard.
func New(Config) *Dashboard { return &Dashboard{http.NotFoundHandler()} }

// Run keeps the charts' history until ctx ends.
func (*Dashboard) Run(ctx context.Context) { <-ctx.Done() }
