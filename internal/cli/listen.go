package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/onceward/onceward/internal/retry"
)

// listen serves the health checks until stop is called.
func (s service) listen(addr string) (stop func(), err error) {
	addr = strings.TrimSpace(addr)
	if _, _, err := net.SplitHostPort(addr); err != nil {
		return nil, usageError{errors.New("--listen must be HOST:PORT, as in 127.0.0.1:8080, or :PORT for every address")}
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	s.log.Info("serving /healthz and /readyz", "address", listener.Addr().String())
	server := &http.Server{Handler: s.health, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { _ = server.Serve(listener) }) // it returns only when closed
	wg.Go(func() { s.watchBroker(ctx) })
	return func() { cancel(); _ = server.Close(); wg.Wait() }, nil
}

// watchBroker shows an outage that an idle relay, or a consumer that waits for
// messages, would not meet. It reports only while the broker is out of reach, so
// that it alone never makes the process ready.
func (s service) watchBroker(ctx context.Context) {
	for retry.Sleep(ctx, 2*time.Second) {
		err := ping(ctx, s.broker)
		if err == nil {
			continue
		}
		loop := s.health.Watch("reaching the broker")
		for ; err != nil && ctx.Err() == nil; err = ping(ctx, s.broker) {
			loop.Report(err)
			retry.Sleep(ctx, time.Second)
		}
		loop.Close()
	}
}
