// Package health tells whether a relay or a consumer is working. Give one
// [Monitor] to any number of them.
package health

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Monitor watches the loops of running relays and consumers. The zero value is ready to use.
type Monitor struct {
	mu    sync.Mutex
	loops map[*Loop]struct{}
}

// Live returns an error while a loop is stuck in a step that should have ended,
// which a restart may cure. An outage that the loops are waiting out is not one.
func (m *Monitor) Live() error { return join(m.problems(false)) }

// Ready is [Monitor.Live], and also returns an error while no work can be done:
// before the start, in an outage, or at the limit on parked messages.
func (m *Monitor) Ready() error { return join(m.problems(true)) }

// ServeHTTP answers /healthz as Live and /readyz as Ready, with 200 or 503. It
// names the loops at fault and leaves their errors to the log.
func (m *Monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/healthz" && r.URL.Path != "/readyz" {
		http.NotFound(w, r)
		return
	}
	if problems := m.problems(r.URL.Path == "/readyz"); len(problems) > 0 {
		http.Error(w, strings.Join(slices.Sorted(maps.Keys(problems)), "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// problems maps a short account of each problem to its cause.
func (m *Monitor) problems(readiness bool) map[string]error {
	m.mu.Lock()
	defer m.mu.Unlock()
	problems := map[string]error{}
	if readiness && len(m.loops) == 0 {
		problems["not running"] = errors.New("no relay or consumer has started")
	}
	for l := range m.loops {
		busy, limit, err := l.state()
		if busy > limit {
			problems[l.name+" is stuck"] = fmt.Errorf("a step has taken %s", busy.Round(time.Second))
		} else if readiness && err != nil {
			problems[l.name+" is failing"] = err
		}
	}
	return problems
}

func join(problems map[string]error) error {
	var errs []error
	for _, summary := range slices.Sorted(maps.Keys(problems)) {
		errs = append(errs, fmt.Errorf("%s: %w", summary, problems[summary]))
	}
	return errors.Join(errs...)
}

// Loop is one loop's report to its monitor.
type Loop struct {
	monitor *Monitor
	name    string

	mu    sync.Mutex
	began time.Time // zero between steps
	limit time.Duration
	err   error
}

// Watch adds a loop, until [Loop.Close]. On a nil monitor, nobody hears its reports.
func (m *Monitor) Watch(name string) *Loop {
	if m == nil {
		m = new(Monitor)
	}
	l := &Loop{monitor: m, name: name}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.loops == nil {
		m.loops = map[*Loop]struct{}{}
	}
	m.loops[l] = struct{}{}
	return l
}

// Close removes the loop from its monitor.
func (l *Loop) Close() {
	l.monitor.mu.Lock()
	defer l.monitor.mu.Unlock()
	delete(l.monitor.loops, l)
}

// Do runs one step, reports its error and returns it. The loop is stuck once the step outlasts limit.
func (l *Loop) Do(limit time.Duration, step func() error) error {
	l.mu.Lock()
	l.began, l.limit = time.Now(), limit
	l.mu.Unlock()
	err := step()
	l.Report(err)
	return err
}

// Report ends any step, and sets the loop's error or clears it.
func (l *Loop) Report(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.began, l.err = time.Time{}, err
}

// Flowing reports whether the last step succeeded, and the present one is younger than d.
func (l *Loop) Flowing(d time.Duration) bool {
	busy, _, err := l.state()
	return err == nil && busy < d
}

func (l *Loop) state() (busy, limit time.Duration, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.began.IsZero() {
		busy = time.Since(l.began)
	}
	return busy, l.limit, l.err
}
