package inbox

import (
	"sync"

	"github.com/onceward/onceward/broker"
)

// progress acknowledges one partition up to its first unfinished message.
// Workers finish messages out of order, and an acknowledgement covers
// everything before it.
type progress struct {
	mu   sync.Mutex
	runs []*run // not yet fully acknowledged, oldest first
}

// run tracks the messages of one [broker.Run].
type run struct {
	progress *progress
	ack      func(n int)
	revoked  <-chan struct{}
	release  func() // called once the whole run is acknowledged

	finished []bool
	acked    int
}

func (p *progress) add(fetched broker.Run, release func()) *run {
	r := &run{
		progress: p,
		ack:      fetched.Ack,
		revoked:  fetched.Revoked,
		release:  release,
		finished: make([]bool, len(fetched.Deliveries)),
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.runs = append(p.runs, r)
	return r
}

func (r *run) isRevoked() bool {
	select {
	case <-r.revoked:
		return true
	default:
		return false
	}
}

// finish records that items are committed, or revoked and so not ours to acknowledge.
func finish(items []*item) {
	for len(items) > 0 {
		p := items[0].run.progress
		p.mu.Lock()
		for ; len(items) > 0 && items[0].run.progress == p; items = items[1:] {
			items[0].run.finished[items[0].index] = true
		}
		p.advance()
		p.mu.Unlock()
	}
}

func (p *progress) advance() {
	for len(p.runs) > 0 {
		r := p.runs[0]
		before := r.acked
		for r.acked < len(r.finished) && r.finished[r.acked] {
			r.acked++
		}
		if r.acked > before {
			r.ack(r.acked)
		}
		if r.acked < len(r.finished) {
			return
		}
		r.release()
		p.runs[0] = nil
		p.runs = p.runs[1:]
	}
}
