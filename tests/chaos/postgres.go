package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/internal/faultnet"
	"github.com/onceward/onceward/internal/localpg"
	"github.com/onceward/onceward/internal/retry"
)

// The databases, each owned by an ordinary role of the same name.
const (
	producerDB = "producer"
	consumerDB = "consumer"
)

var postgresSettings = []string{
	// A standby goes by its cluster_name. Commits wait while there is none.
	"cluster_name=chaos", "synchronous_standby_names=chaos",
	"wal_keep_size=512MB", "wal_retrieve_retry_interval=200ms",
	// Processes crash here, not the machine, so the kernel keeps what they wrote.
	"fsync=off",
	// Each stranded connection keeps its backend.
	"max_connections=400",
}

// postgres is a primary and its synchronous standby. Everything reaches the
// primary through a proxy, which stands for an address that follows a promotion.
type postgres struct {
	journal          *journal
	primary, standby *localpg.Server
	replication      *faultnet.Proxy
	proxies          []*faultnet.Proxy
	password         string
}

func (p *postgres) start(ctx context.Context) (err error) {
	p.password = rand.Text()
	if p.primary, err = localpg.New(ctx, postgresSettings...); err != nil {
		return err
	}
	if p.replication, err = p.newProxy(); err != nil {
		return err
	}
	if err := p.addStandby(ctx); err != nil {
		return err
	}
	conn, err := pgx.Connect(ctx, p.primary.URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, name := range []string{producerDB, consumerDB} {
		if _, err := conn.Exec(ctx, fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", name, p.password)); err != nil {
			return err
		}
		if _, err := conn.Exec(ctx, fmt.Sprintf("CREATE DATABASE %s OWNER %[1]s", name)); err != nil {
			return err
		}
	}
	return nil
}

func (p *postgres) newProxy() (*faultnet.Proxy, error) {
	proxy, err := faultnet.New(p.primary.Addr)
	if err == nil {
		p.proxies = append(p.proxies, proxy)
	}
	return proxy, err
}

func (p *postgres) url(database string, via *faultnet.Proxy) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%[1]s?sslmode=disable", database, p.password, via.Addr())
}

func (p *postgres) addStandby(ctx context.Context) (err error) {
	if p.standby, err = p.primary.Standby(ctx, p.replication.Addr()); err != nil {
		return err
	}
	return p.awaitStandby(ctx)
}

func (p *postgres) awaitStandby(ctx context.Context) error {
	return await(ctx, "the standby is synchronous", func(ctx context.Context) (missing int, err error) {
		conn, err := pgx.Connect(ctx, p.primary.URL)
		if err != nil {
			return 0, err
		}
		defer conn.Close(ctx)
		err = conn.QueryRow(ctx, "SELECT 1 - count(*) FROM pg_stat_replication WHERE sync_state = 'sync'").Scan(&missing)
		return missing, err
	})
}

// crash ends the primary, and brings it back after a while.
func (p *postgres) crash(ctx context.Context, down time.Duration) error {
	p.primary.Crash()
	p.journal.log("postgres", p.primary.Log())
	retry.Sleep(ctx, down)
	if err := p.primary.Start(ctx); err != nil {
		return err
	}
	return p.awaitStandby(ctx)
}

// promote replaces the primary by its standby. The standby is cut off for a
// while first, so the primary dies with commits that only it has. Nobody may have acted on those.
func (p *postgres) promote(ctx context.Context, cutOff time.Duration) error {
	p.replication.Swallow()
	retry.Sleep(ctx, cutOff)
	p.discard(p.primary)
	p.primary, p.standby = p.standby, nil
	if err := p.primary.Promote(ctx); err != nil {
		return err
	}
	for _, proxy := range p.proxies {
		proxy.Retarget(p.primary.Addr)
	}
	p.replication.Heal()
	return p.addStandby(ctx)
}

func (p *postgres) discard(server *localpg.Server) {
	if server != nil {
		server.Close()
		p.journal.log("postgres", server.Log())
	}
}

func (p *postgres) close() {
	p.discard(p.standby)
	p.discard(p.primary)
	for _, proxy := range p.proxies {
		proxy.Close()
	}
}
