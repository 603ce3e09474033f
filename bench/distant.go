package main

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/onceward/onceward/inbox"
)

const (
	distant         = ", 1 ms away"
	network subject = "the delay"
)

// distantDatabase repeats the main rates with a millisecond between each contender and its database.
func (b *bench) distantDatabase(ctx context.Context) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	go serveDelayed(listener, b.postgres.Addr, time.Millisecond)
	far := listener.Addr().String()

	ours, err1 := b.newBacklog(ctx, ourOutbox, b.usual(500_000))
	textbook, err2 := b.newBacklog(ctx, textbookOutbox, b.usual(50_000))
	many, err3 := b.newFeed(ctx, b.usual(400_000), partitions)
	some, err4 := b.newFeed(ctx, b.usual(12_000), partitions)
	few, err5 := b.newFeed(ctx, b.usual(3000), partitions)
	if err := errors.Join(err1, err2, err3, err4, err5, b.warmDebezium(ctx)); err != nil {
		return err
	}
	return b.compare(
		contender{network, func() (sample, error) { return b.ping(ctx, far) }},
		contender{relay + distant, func() (sample, error) { return ours.drainByRelay(ctx, far) }},
		contender{relayTextbook + distant, func() (sample, error) { return textbook.drainByPoller(ctx, far) }},
		contender{relayDebezium + distant, func() (sample, error) { return b.drainByDebezium(ctx, b.usual(300_000), far) }},
		b.applying(ctx, sqlFunction+distant, far, many, function("record_effect")),
		b.applying(ctx, batchHandler+distant, far, many, embedded(inbox.Consumer{BatchHandler: recordEffects})),
		b.applying(ctx, goHandler+distant, far, some, embedded(inbox.Consumer{Handler: recordEffect})),
		b.applying(ctx, inboxTextbook+distant, far, few, textbookInbox(recordEffect, defaultWorkers)),
	)
}

func (b *bench) ping(ctx context.Context, addr string) (sample, error) {
	pool, err := (&database{bench: b, name: "postgres", addr: addr}).connect(ctx, 1)
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	var ms []float64
	for range 200 {
		began := time.Now()
		if err := pool.Ping(ctx); err != nil {
			return nil, err
		}
		ms = append(ms, time.Since(began).Seconds()*1000)
	}
	return sample{roundTrip: percentile(ms, 0.5)}, nil
}

// serveDelayed passes connections on to target until listener is closed. What
// a client sends arrives after delay, and the answers come at once.
func serveDelayed(listener net.Listener, target string, delay time.Duration) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer client.Close()
			server, err := net.Dial("tcp", target)
			if err != nil {
				return
			}
			go func() { defer server.Close(); copyDelayed(server, client, delay) }()
			_, _ = io.Copy(client, server) // each side sees the other's error as a close
		}()
	}
}

// copyDelayed goes on reading while it waits, so it adds latency and does not limit the bandwidth.
func copyDelayed(to io.Writer, from io.Reader, delay time.Duration) {
	type packet struct {
		bytes []byte
		due   time.Time
	}
	inFlight := make(chan packet, 1024)
	go func() {
		defer close(inFlight)
		buffer := make([]byte, 256<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			inFlight <- packet{slices.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	for p := range inFlight {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.bytes)
	}
}
