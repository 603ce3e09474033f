package redisconn

import (
	"cmp"
	"context"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/waves"
)

// Producer publishes over one connection, which it replaces after an outage.
type Producer struct {
	Server Server
	// Send sends messages of one topic in one transaction, and returns one outcome for all.
	// Calls do not overlap.
	Send func(ctx context.Context, conn *redis.Conn, msgs []*broker.Message) error

	mu     sync.Mutex
	client *redis.Client // nil until needed
	conn   *redis.Conn
}

// Publish implements [broker.Publisher].
func (p *Producer) Publish(ctx context.Context, msgs []broker.Message) []error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.client == nil {
		p.client = p.Server.Client()
		p.conn = p.client.Conn()
	}
	client := p.client
	stillOpen := context.AfterFunc(ctx, func() { _ = client.Close() })

	s := waves.New(msgs, make([]error, len(msgs)))
	s.Next = func(todo []int) (wave, rest []int) {
		for _, i := range todo {
			if len(wave) > 0 && msgs[i].Topic != msgs[wave[0]].Topic {
				rest = append(rest, i)
			} else if s.Clear(i) {
				wave = append(wave, i)
			}
		}
		return wave, rest
	}
	s.Flush = func(wave []int) ([]error, error) {
		picked := make([]*broker.Message, len(wave))
		for n, i := range wave {
			picked[n] = &msgs[i]
		}
		if err := p.Send(ctx, p.conn, picked); err != nil {
			return nil, cmp.Or(ctx.Err(), Classify(err))
		}
		return make([]error, len(wave)), nil
	}
	s.SendAll()
	if !stillOpen() || s.Outage != nil {
		p.drop()
	}
	return s.Outcomes
}

// Close implements [broker.Broker].
func (p *Producer) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop()
}

func (p *Producer) drop() {
	if p.client != nil {
		_, _ = p.conn.Close(), p.client.Close()
		p.client = nil
	}
}

// Transact runs commands between MULTI and EXEC. In a bare pipeline, one could succeed after an
// earlier one had failed. Where Redis discards the transaction, the error is its reason.
func Transact(ctx context.Context, conn *redis.Conn, queue func(redis.Pipeliner)) error {
	pipe := conn.TxPipeline()
	queue(pipe)
	results, err := pipe.Exec(ctx)
	if err == nil {
		return nil
	}
	for _, result := range results {
		if reason := result.Err(); reason != nil && !redis.HasErrorPrefix(reason, "EXECABORT") {
			return reason
		}
	}
	return err
}
