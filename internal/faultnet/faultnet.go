// Package faultnet is a loopback TCP proxy that breaks connections on demand, for tests.
//
// The kernel goes on answering TCP keepalives for a silent connection, so only a
// timeout of the application's own notices one. That is the harder case: it is
// also how a frozen peer, or a proxy that has lost its upstream, behaves.
package faultnet

import (
	"context"
	"fmt"
	"net"
	"sync"
)

// Proxy passes connections on to a target. Its methods are safe for concurrent use.
type Proxy struct {
	listener net.Listener
	stop     context.CancelFunc
	wg       sync.WaitGroup

	mu          sync.Mutex
	target      string
	swallowing  bool
	dropReplies bool
	carried     int64
	links       map[*link]struct{}
}

// link is a client's connection and its counterpart. Proxy.mu guards the fields.
type link struct {
	client, server net.Conn // server is nil until it is dialled
	silent         bool     // nothing passes, not even a close
	lossy          bool     // a reply was dropped, so a later one would be taken for it
}

// New starts a proxy to target, which is host:port.
func New(target string) (*Proxy, error) { return NewAt("127.0.0.1:0", target) }

// NewAt is [New] for a proxy whose loopback address is given.
func NewAt(addr, target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("start a proxy to %s: %w", target, err)
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &Proxy{listener: listener, stop: stop, target: target, links: map[*link]struct{}{}}
	p.wg.Go(func() { p.accept(ctx) })
	return p, nil
}

// Addr is the host:port to connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Carried returns how many bytes have passed so far, in both directions.
func (p *Proxy) Carried() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.carried
}

// Retarget sends new connections elsewhere, and leaves the current ones alone.
func (p *Proxy) Retarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Cut closes all current connections, silent ones too.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		p.drop(l)
	}
}

// Strand leaves the current connections half open: they never carry another
// byte, and neither side learns that the other has closed. New connections
// work. The stranded sockets stay open unless Cut, Heal or Close is called.
func (p *Proxy) Strand() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.silent = true
	}
}

// Swallow is Strand, and until Heal new connections are accepted and silent too.
func (p *Proxy) Swallow() {
	p.mu.Lock()
	p.swallowing = true
	p.mu.Unlock()
	p.Strand()
}

// DropReplies lets requests reach the server and drops what it answers, until Heal.
func (p *Proxy) DropReplies() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropReplies = true
}

// Heal ends every fault. It closes the connections that are silent or have lost
// bytes, since TCP never delivers a stream with a hole in it.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.swallowing, p.dropReplies = false, false
	for l := range p.links {
		if l.silent || l.lossy {
			p.drop(l)
		}
	}
}

// Close closes the listener and all connections, and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	p.stop()
	_ = p.listener.Close()
	p.Cut()
	p.wg.Wait()
}

func (p *Proxy) accept(ctx context.Context) {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		l, target := &link{client: client, silent: p.swallowing}, p.target
		p.links[l] = struct{}{}
		switch {
		case ctx.Err() != nil: // Close may have made its Cut already
			p.drop(l)
		case l.silent:
			p.wg.Go(func() { p.carry(l, client, nil) })
		default:
			p.wg.Go(func() { p.connect(ctx, l, target) })
		}
		p.mu.Unlock()
	}
}

func (p *Proxy) connect(ctx context.Context, l *link, target string) {
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		p.ended(l)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l.server = server
	if _, open := p.links[l]; !open {
		p.drop(l)
		return
	}
	p.wg.Go(func() { p.carry(l, l.client, server) })
	p.wg.Go(func() { p.carry(l, server, l.client) })
}

// carry copies one direction of a link.
func (p *Proxy) carry(l *link, from, to net.Conn) {
	defer p.ended(l)
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 && p.passes(l, n, to == l.client) {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

func (p *Proxy) passes(l *link, n int, reply bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if reply && p.dropReplies {
		l.lossy = true
	}
	if l.silent || reply && l.lossy {
		return false
	}
	p.carried += int64(n)
	return true
}

// ended passes on the close of one side.
func (p *Proxy) ended(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !l.silent {
		p.drop(l)
	}
}

// drop needs p.mu.
func (p *Proxy) drop(l *link) {
	delete(p.links, l)
	_ = l.client.Close()
	if l.server != nil {
		_ = l.server.Close()
	}
}
