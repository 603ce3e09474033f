package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/dashboard"
)

type listenFlags struct {
	Listen                string `help:"Serve /healthz, /readyz, /metrics and the dashboard on this host:port." placeholder:"ADDR"`
	DashboardPassword     string `help:"Turns the dashboard on. Use the variable or the file, which other users cannot see." placeholder:"TEXT"`
	DashboardPasswordFile string `help:"A file that holds --dashboard-password." placeholder:"PATH"`
}

// dashboardConns are apart from the program's own, so that no search can hold up a message.
const dashboardConns = 4

// listen serves until stop is called.
func (s service) listen(f listenFlags, w work) (stop func(), err error) {
	addr := strings.TrimSpace(f.Listen)
	if _, _, err := net.SplitHostPort(addr); err != nil {
		return nil, usageError{errors.New("--listen must be HOST:PORT, as in 127.0.0.1:8080, or :PORT for every address")}
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup

	own, runtime := prometheus.NewRegistry(), prometheus.NewRegistry()
	own.MustRegister(w.metrics())
	runtime.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("/healthz", s.health)
	mux.Handle("/readyz", s.health)
	mux.Handle("/metrics", promhttp.HandlerFor(prometheus.Gatherers{own, runtime}, promhttp.HandlerOpts{}))

	password := strings.TrimSpace(f.DashboardPassword)
	if password == "" {
		mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "The dashboard is off until ONCEWARD_DASHBOARD_PASSWORD is set. /healthz, /readyz and /metrics need no password.", http.StatusNotFound)
		})
	} else {
		pool := sidePool(s.pool, dashboardConns)
		inspector, _ := s.broker.(broker.Inspector)
		board := dashboard.New(dashboard.Config{
			Password: password, Pool: pool, Broker: inspector, Group: w.group, Topics: w.topics,
			Health: s.health, Metrics: own, Version: version(), Log: s.log,
		})
		mux.Handle("/", board)
		wg.Go(func() { defer closeDatabase(pool); board.Run(ctx) })
	}

	s.log.Info("serving /healthz, /readyz and /metrics", "address", listener.Addr().String(), "dashboard", password != "")
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	wg.Go(func() { _ = server.Serve(listener) }) // it returns only when closed
	return func() { _ = server.Close(); cancel(); wg.Wait() }, nil
}
