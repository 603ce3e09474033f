// Package dashboard is the web page of a running relay or consumer. It holds no
// SQL: it calls the operations that the commands call.
package dashboard

import (
	"context"
	"embed"
	"io/fs"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/health"
)

//go:embed page
var embedded embed.FS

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
type Dashboard struct {
	http.Handler
	config  Config
	scope   scope
	history history

	life     context.Context // of the readings
	end      context.CancelFunc
	readings atomic.Pointer[readings]
}

// New returns a dashboard. Without a password, it lets nobody in.
func New(c Config) *Dashboard {
	d := &Dashboard{config: c, scope: scope{pool: c.Pool, group: c.Group, topics: slices.Compact(slices.Sorted(slices.Values(c.Topics)))}}
	d.life, d.end = context.WithCancel(context.Background())
	d.readAfresh()

	page, _ := fs.Sub(embedded, "page") // it fails only for a malformed name
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", http.FileServerFS(page))
	mux.Handle("GET /{file}", http.FileServerFS(page))
	mux.Handle("GET /api/live", endpoint(readTimeout, d.live))
	mux.Handle("GET /api/status", endpoint(readTimeout, d.status))
	mux.Handle("GET /api/parked", endpoint(readTimeout, d.parked))
	mux.Handle("GET /api/search", endpoint(readTimeout, d.search))
	mux.Handle("GET /api/story", endpoint(readTimeout, d.story))
	mux.Handle("GET /api/content", endpoint(readTimeout, d.content))
	mux.Handle("POST /api/retry", endpoint(changeTimeout, d.retry))
	mux.Handle("POST /api/discard", endpoint(changeTimeout, d.discard))
	d.Handler = guard(newDoor(c.Password, c.Log).before(mux))
	return d
}

// Run keeps the charts' history until ctx ends.
func (d *Dashboard) Run(ctx context.Context) {
	defer d.end()
	d.history.keep(ctx, d.config.Metrics, d.scope)
}
