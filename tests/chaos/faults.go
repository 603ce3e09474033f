package main

import (
	"context"
	"time"

	"github.com/onceward/onceward/internal/faultnet"
	"github.com/onceward/onceward/internal/retry"
)

// lane is a part of the system that has one fault at a time, so that a quorum
// survives. Faults in different lanes overlap.
type lane int

const (
	relayLane lane = iota
	consumerLane
	brokerNetworkLane
	brokerLane
	databaseLane
	laneCount
)

// kind is a kind of fault.
type kind struct {
	name string
	lane lane
	// longest is the most that it lasts. It is zero for one that is an instant, or is never undone.
	longest time.Duration
	// inject returns once the lane can take another fault.
	inject func(ctx context.Context, v victim, d time.Duration) error
}

// victim is what a fault is aimed at. Its lane decides which fields are set.
type victim struct {
	*system
	name    string
	program *program
	proxies []*faultnet.Proxy
	node    int
}

// A freeze or a silence often outlasts the relay's lease and a consumer's place
// in its group, so that the victim comes back to find itself deposed.
var kinds = []*kind{
	{"relay: SIGKILL", relayLane, 3 * time.Second, kill},
	{"relay: SIGSTOP", relayLane, 12 * time.Second, freeze},
	{"relay: database connections cut", relayLane, 0, cut},
	{"relay: database connections half open", relayLane, 0, strand},
	{"relay: database connections swallowed", relayLane, 8 * time.Second, swallow},
	{"relay: database acknowledgements lost", relayLane, 3 * time.Second, dropReplies},

	{"consumer: SIGKILL", consumerLane, 3 * time.Second, kill},
	{"consumer: SIGSTOP", consumerLane, 12 * time.Second, freeze},
	{"consumer: database connections cut", consumerLane, 0, cut},
	{"consumer: database connections half open", consumerLane, 0, strand},
	{"consumer: database connections swallowed", consumerLane, 8 * time.Second, swallow},
	{"consumer: database acknowledgements lost", consumerLane, 3 * time.Second, dropReplies},

	{"broker: connections cut", brokerNetworkLane, 0, cut},
	{"broker: connections half open", brokerNetworkLane, 0, strand},
	{"broker: connections swallowed", brokerNetworkLane, 8 * time.Second, swallow},
	{"broker: acknowledgements lost", brokerNetworkLane, 3 * time.Second, dropReplies},
	{"broker: node lost", brokerLane, 8 * time.Second, loseBroker},

	{"PostgreSQL: crash", databaseLane, time.Second, crash},
	{"PostgreSQL: promotion", databaseLane, 2 * time.Second, promote},
}

func kill(ctx context.Context, v victim, d time.Duration) error   { return v.program.kill(ctx, d) }
func freeze(ctx context.Context, v victim, d time.Duration) error { return v.program.freeze(ctx, d) }

func crash(ctx context.Context, v victim, d time.Duration) error   { return v.postgres.crash(ctx, d) }
func promote(ctx context.Context, v victim, d time.Duration) error { return v.postgres.promote(ctx, d) }

func loseBroker(ctx context.Context, v victim, d time.Duration) error {
	return v.broker.lose(ctx, v.node, d)
}

var (
	cut         = onNetwork((*faultnet.Proxy).Cut)
	strand      = onNetwork((*faultnet.Proxy).Strand)
	swallow     = onNetwork((*faultnet.Proxy).Swallow)
	dropReplies = onNetwork((*faultnet.Proxy).DropReplies)
)

func onNetwork(breakIt func(*faultnet.Proxy)) func(context.Context, victim, time.Duration) error {
	return func(ctx context.Context, v victim, d time.Duration) error {
		for _, proxy := range v.proxies {
			breakIt(proxy)
		}
		if d > 0 && retry.Sleep(ctx, d) {
			for _, proxy := range v.proxies {
				proxy.Heal()
			}
		}
		return nil
	}
}
