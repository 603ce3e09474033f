package kafka

import (
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// clientLogger passes on the client's warnings, each kind at most once in ten
// seconds. The client retries by itself, so during an outage they are the first
// word of the cause.
type clientLogger struct {
	log *slog.Logger

	mu   sync.Mutex
	last map[string]time.Time
}

func (*clientLogger) Level() kgo.LogLevel { return kgo.LogLevelWarn }

func (l *clientLogger) Log(_ kgo.LogLevel, msg string, keyvals ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.last[msg]) < 10*time.Second {
		return
	}
	if l.last == nil {
		l.last = map[string]time.Time{}
	}
	l.last[msg] = time.Now()
	l.log.Warn("kafka: "+msg, keyvals...)
}
