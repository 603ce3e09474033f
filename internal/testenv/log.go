package testenv

import (
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
)

// Logger logs to the test's output.
func Logger(t testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

// Log is a [Logger] that a test can read back.
type Log struct {
	*slog.Logger
	t testing.TB

	mu   sync.Mutex
	text strings.Builder
}

// NewLog returns an empty log.
func NewLog(t testing.TB) *Log {
	l := &Log{t: t}
	l.Logger = slog.New(slog.NewTextHandler(io.MultiWriter(l, t.Output()), nil))
	return l
}

func (l *Log) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(b)
}

// Count returns how often text has been logged.
func (l *Log) Count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

// Await waits until text has been logged n times.
func (l *Log) Await(n int, text string) {
	l.t.Helper()
	Eventually(l.t, "the log has "+text, func() bool { return l.Count(text) >= n })
}
