package main

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/internal/faultnet"
	"github.com/onceward/onceward/internal/retry"
	"github.com/onceward/onceward/internal/testenv"
	"github.com/onceward/onceward/tests/chaos/checker"
)

const (
	topic      = "transfers"
	group      = "bank"
	partitions = 6

	// topicLimit is the largest message that the broker takes until the repair.
	topicLimit = 512 << 10
)

// cluster is a broker, and a plain client's view of it.
type cluster interface {
	start(ctx context.Context) error
	describe() string
	// url leads through the proxies, of which each node has one.
	url() string
	proxies() []*faultnet.Proxy
	// lose kills a node, and brings it back after a while.
	lose(ctx context.Context, node int, down time.Duration) error

	// limitsSize says whether it can refuse a message that the outbox takes, and raiseLimit ends that.
	limitsSize() bool
	raiseLimit(ctx context.Context) error

	// lag is zero once the group has finished all that was published.
	lag(ctx context.Context, consumerDB *pgxpool.Pool) (int, error)
	// read returns all that was published.
	read(ctx context.Context) ([]checker.Message, error)
	close()
}

var clusters = map[string]func(*journal) cluster{
	"kafka":    func(j *journal) cluster { return &kafka{journal: j} },
	"rabbitmq": func(j *journal) cluster { return &rabbitMQ{single: single{journal: j}} },
	"redis":    func(j *journal) cluster { return &redisStream{single: single{journal: j}} },
	"rocketmq": func(j *journal) cluster { return &rocketMQ{single: single{journal: j}} },
}

// single is a cluster of one node, which must have on its disk all that it has acknowledged.
type single struct {
	journal *journal
	node    *testenv.Node
}

func (s *single) describe() string           { return s.node.Origin }
func (s *single) url() string                { return s.node.URL }
func (s *single) proxies() []*faultnet.Proxy { return []*faultnet.Proxy{s.node.Proxy} }

func (s *single) lose(ctx context.Context, _ int, down time.Duration) error {
	s.node.Crash()
	s.journal.log("broker", s.node.Log())
	retry.Sleep(ctx, down)
	return s.node.Restart(ctx)
}

func (s *single) close() {
	if s.node != nil {
		s.journal.log("broker", s.node.Log())
		s.node.Close()
	}
}

func decode(id, key string, payload []byte) (m checker.Message, err error) {
	if err := json.Unmarshal(payload, &m); err != nil {
		return m, err
	}
	if m.Account, err = strconv.Atoi(key); err != nil {
		return m, err
	}
	m.ID, err = uuid.Parse(id)
	return m, err
}
