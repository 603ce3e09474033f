package inbox

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/health"
	"github.com/onceward/onceward/internal/retry"
)

// gate holds back all workers during an outage, and lets one through now and then as a probe.
type gate struct {
	loop *health.Loop
	turn chan struct{} // held by the worker that probes next
	// ofHandler says whether the last outage was one that a handler met.
	ofHandler atomic.Bool

	mu       sync.Mutex
	opened   chan struct{} // nil while the gate is open
	failures int
	probeAt  time.Time
	workedAt time.Time // the start of the latest batch that handled a message
}

func newGate(loop *health.Loop) *gate { return &gate{loop: loop, turn: make(chan struct{}, 1)} }

func (g *gate) shut(cause error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened == nil {
		g.opened, g.failures, g.probeAt = make(chan struct{}), 1, time.Now().Add(retry.Outage.First)
	}
	g.loop.Report(cause)
}

// open reports whether the gate was shut.
func (g *gate) open() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened == nil {
		return false
	}
	close(g.opened)
	g.opened = nil
	g.loop.Report(nil)
	return true
}

func (g *gate) worked(began time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if began.After(g.workedAt) {
		g.workedAt = began
	}
}

// workedSince reports whether a batch that began after t has handled a message.
func (g *gate) workedSince(t time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.workedAt.After(t)
}

// pass waits until the gate is open or it is the caller's turn to probe. It returns false if ctx ends first.
func (g *gate) pass(ctx context.Context) bool {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened == nil {
		return true
	}
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-opened:
		return true
	case <-ctx.Done():
		return false
	}

	g.mu.Lock()
	wait := time.Until(g.probeAt)
	g.failures++
	g.probeAt = time.Now().Add(max(wait, 0) + retry.Outage.Delay(g.failures))
	g.mu.Unlock()
	select {
	case <-time.After(wait):
	case <-opened:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
