package inbox

import (
	"sync"
	"sync/atomic"

	"github.com/onceward/onceward/broker"
)

// progress acknowledges one partition up to its first unfinished message.
// Workers finish messages out of order, and an acknowledgement covers
// everything before it.
type progress struct {
	mu   sync.Mutex
	runs []*run // not yet fully acknowledged, oldest first
	// span is what has been finished without a break, within the assignment spanOf.
	span   broker.Span
	spanOf *assignment

	current *assignment // belongs to the dispatcher
	saved   broker.Span // belongs to whoever saves the position
}

// assignment is one spell of owning a partition.
type assignment struct {
	revoked <-chan struct{}
	batches atomic.Int64 // how many it has led to the handler
}

// run tracks the messages of one [broker.Run].
type run struct {
	*assignment
	progress *progress
	fetched  broker.Run
	release  func() // called once the whole run is acknowledged

	finished []bool
	acked    int
}

func (p *progress) add(fetched broker.Run, release func()) *run {
	if p.current == nil || p.current.revoked != fetched.Revoked {
		p.current = &assignment{revoked: fetched.Revoked}
	}
	r := &run{
		assignment: p.current,
		progress:   p,
		fetched:    fetched,
		release:    release,
		finished:   make([]bool, len(fetched.Deliveries)),
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.runs = append(p.runs, r)
	return r
}

func (a *assignment) isRevoked() bool {
	select {
	case <-a.revoked:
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
			r.fetched.Ack(r.acked)
			p.extend(r)
		}
		if r.acked < len(r.finished) {
			return
		}
		r.release()
		p.runs[0] = nil
		p.runs = p.runs[1:]
	}
}

// extend adds to the span what r has acknowledged.
func (p *progress) extend(r *run) {
	first, last := &r.fetched.Deliveries[0], &r.fetched.Deliveries[r.acked-1]
	if r.isRevoked() || first.Offset < 0 || r.fetched.Finished != (broker.Span{}) {
		return
	}
	if p.spanOf != r.assignment || last.Offset < p.span.Next { // offsets go back when a log is truncated
		p.span, p.spanOf = broker.Span{Topic: first.Topic, Partition: r.fetched.Partition, First: first.Offset}, r.assignment
	}
	p.span.Next = last.Offset + 1
}

// adopt takes the broker's word for what is finished.
func (p *progress) adopt(span broker.Span) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.span = span
}

func (p *progress) finished() broker.Span {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.span
}
