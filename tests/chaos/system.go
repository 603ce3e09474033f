package main

import (
	"context"
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/internal/faultnet"
)

var (
	//go:embed producer.sql
	producerSchema string
	//go:embed consumer.sql
	consumerSchema string
)

const (
	relayCount    = 2
	consumerCount = 3
)

// system is everything that runs.
type system struct {
	*journal
	bin               string
	postgres          postgres
	broker            cluster
	relays, consumers []*program

	// direct is the way to PostgreSQL of the writers and the operator. No fault is aimed at it.
	direct             *faultnet.Proxy
	producer, consumer *pgxpool.Pool
}

func startSystem(ctx context.Context, c config, j *journal) (*system, error) {
	s := &system{journal: j, bin: c.bin, postgres: postgres{journal: j}, broker: clusters[c.broker](j)}
	servers, starting := errgroup.WithContext(ctx)
	servers.Go(func() error { return s.broker.start(starting) })
	servers.Go(func() error { return s.startDatabases(starting) })
	err := servers.Wait()
	if err == nil {
		err = s.startPrograms(ctx)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	s.say("running %d relays, %d consumers, %s, and %s with a synchronous standby",
		len(s.relays), len(s.consumers), s.broker.describe(), s.postgres.primary.Origin)
	return s, nil
}

func (s *system) startDatabases(ctx context.Context) (err error) {
	if err := s.postgres.start(ctx); err != nil {
		return err
	}
	if s.direct, err = s.postgres.newProxy(); err != nil {
		return err
	}
	if s.producer, err = s.install(ctx, relaySide, producerSchema); err != nil {
		return err
	}
	s.consumer, err = s.install(ctx, consumerSide, consumerSchema)
	return err
}

func (s *system) install(ctx context.Context, on side, schema string) (*pgxpool.Pool, error) {
	if _, err := s.operate(ctx, on, "migrate"); err != nil {
		return nil, err
	}
	pool, err := pgxpool.New(ctx, fmt.Sprintf("%s&pool_max_conns=%d", s.postgres.url(on.database, s.direct), writers+1))
	if err != nil {
		return nil, err
	}
	if _, err := pool.Exec(ctx, fmt.Sprintf("%s INSERT INTO account (id) SELECT generate_series(1, %d)", schema, accounts)); err != nil {
		pool.Close()
		return nil, fmt.Errorf("install the %s's tables: %w", on.database, err)
	}
	return pool, nil
}

func (s *system) startPrograms(ctx context.Context) error {
	for range relayCount {
		if err := s.add(&s.relays, relaySide, "--max-attempts", "3"); err != nil {
			return err
		}
	}
	for range consumerCount {
		if err := s.add(&s.consumers, consumerSide, "--max-attempts", "8", "--group", group, "--topic", topic, "--function", "apply"); err != nil {
			return err
		}
	}
	for _, p := range slices.Concat(s.relays, s.consumers) {
		if err := p.awaitStart(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *system) add(to *[]*program, on side, flags ...string) error {
	proxy, err := s.postgres.newProxy()
	if err != nil {
		return err
	}
	args := append([]string{
		"run", "--database", s.postgres.url(on.database, proxy), "--broker", s.broker.url(),
		"--database-wait", "1h", "--retry-delay", "200ms",
	}, flags...)
	p := &program{
		name: fmt.Sprintf("%s-%d", on.program, len(*to)+1), journal: s.journal, database: proxy,
		command: func() *exec.Cmd { return s.command(context.Background(), on, args...) },
	}
	*to = append(*to, p)
	return p.start()
}

// command runs one of the programs without the ONCEWARD_ variables of whoever runs the test.
func (s *system) command(ctx context.Context, on side, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(s.bin, on.program), args...)
	cmd.Env = []string{}
	return cmd
}

func stopAll(programs []*program, signal syscall.Signal) {
	var wg sync.WaitGroup
	for _, p := range programs {
		wg.Go(func() { p.stop(signal) })
	}
	wg.Wait()
}

func (s *system) close() {
	stopAll(slices.Concat(s.relays, s.consumers), syscall.SIGKILL)
	s.broker.close()
	s.postgres.close()
	for _, pool := range []*pgxpool.Pool{s.producer, s.consumer} {
		if pool != nil {
			pool.Close()
		}
	}
}
