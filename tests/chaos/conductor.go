package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/internal/faultnet"
	"github.com/onceward/onceward/internal/retry"
)

const (
	// faultGap is the least time from one fault to the next.
	faultGap = 2 * time.Second
	// flowWait is how much longer a fault waits for messages to flow. Then it
	// falls on the recovery from an earlier one, which needs testing too.
	flowWait = 4 * time.Second
	// glance is the time over which flow is measured.
	glance = 250 * time.Millisecond
)

// conductor injects a schedule of faults, and keeps it in step with the writers:
// a fault waits for its share of the messages, and the writers slow down for a late fault.
type conductor struct {
	*system
	bank     *bank
	messages int
	faults   []fault

	injected  atomic.Int64
	inTheFlow int // faults that fell while effects were being committed
}

// rate returns the messages a second that make the writers outlast the faults.
func (c *conductor) rate() float64 {
	const usualGap = faultGap + flowWait/2
	messages, gaps := c.messages-c.bank.written(), len(c.faults)+1-int(c.injected.Load())
	if gaps == 1 { // slowing down now would never end
		messages, gaps = c.messages, len(c.faults)+1
	}
	return max(float64(messages)/float64(gaps)/usualGap.Seconds(), writers)
}

// run returns when the last fault is over.
func (c *conductor) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	var busy [laneCount]atomic.Bool
	group.Go(func() error {
		for i, f := range c.faults {
			retry.Sleep(ctx, faultGap)
			share := c.messages * i / (len(c.faults) + 1)
			for busy[f.lane].Load() || c.bank.written() < share { // both have their own time limits
				if !retry.Sleep(ctx, 50*time.Millisecond) {
					return context.Cause(ctx)
				}
			}
			relay, effects := c.awaitFlow(ctx)
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			v := c.aim(f, relay)
			what := f.name
			if f.duration > 0 {
				what += fmt.Sprint(" for ", f.duration)
			}
			c.say("fault %d at %d written, %d applied: %s (%s)", i+1, c.bank.written(), effects, what, v.name)
			c.injected.Add(1)
			busy[f.lane].Store(true)
			group.Go(func() error {
				defer busy[f.lane].Store(false)
				if err := f.inject(ctx, v, f.duration); err != nil {
					return fmt.Errorf("fault %d, %s: %w", i+1, f.name, err)
				}
				return nil
			})
		}
		return nil
	})
	return group.Wait()
}

// awaitFlow waits up to flowWait for effects to be committed, and returns their
// number. It also returns the active relay, which is the one with the most traffic.
func (c *conductor) awaitFlow(ctx context.Context) (active *program, effects int) {
	carried := map[*program]int64{}
	for _, relay := range c.relays {
		carried[relay] = relay.database.Carried()
	}
	ctx, cancel := context.WithTimeout(ctx, flowWait)
	defer cancel()
	for known := false; ctx.Err() == nil; retry.Sleep(ctx, glance) {
		var now int
		if c.consumer.QueryRow(ctx, "SELECT sum(version) FROM account").Scan(&now) != nil {
			continue // the database is down
		}
		flowing := known && now > effects
		effects, known = now, true
		if flowing {
			c.inTheFlow++
			break
		}
	}
	most := int64(-1)
	for _, relay := range c.relays {
		if traffic := relay.database.Carried() - carried[relay]; traffic > most {
			active, most = relay, traffic
		}
	}
	return active, effects
}

// aim chooses the victim. A relay's fault goes to the active one, since the other has nothing to lose.
func (c *conductor) aim(f fault, activeRelay *program) victim {
	nodes := c.broker.proxies()
	v := victim{system: c.system, name: "the primary", node: f.pick % len(nodes)}
	switch f.lane {
	case relayLane:
		v.program = activeRelay
	case consumerLane:
		v.program = c.consumers[f.pick%len(c.consumers)]
	case brokerLane, brokerNetworkLane:
		v.name, v.proxies = fmt.Sprint("node ", v.node+1), nodes[v.node:v.node+1]
		if f.lane == brokerNetworkLane && f.pick%4 == 0 {
			v.name, v.proxies = "all nodes", nodes
		}
	}
	if v.program != nil {
		v.name, v.proxies = v.program.name, []*faultnet.Proxy{v.program.database}
	}
	return v
}

// summary counts the faults by kind.
func (c *conductor) summary() string {
	count := map[*kind]int{}
	for _, f := range c.faults[:c.injected.Load()] {
		count[f.kind]++
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%d faults, %d of them while effects were being committed\n", c.injected.Load(), c.inTheFlow)
	for _, k := range kinds {
		fmt.Fprintf(&b, "%6d  %s\n", count[k], k.name)
	}
	return b.String()
}
