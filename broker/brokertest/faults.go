package brokertest

import (
	"errors"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
)

// requireOutage checks that no message is blamed.
func (f fixture) requireOutage(outcomes []error) {
	f.t.Helper()
	for _, err := range outcomes {
		unheard := !f.Redelivers && errors.Is(err, broker.ErrTopic) // the subscriber has lost its connection too
		if !unheard && !broker.IsOutage(err) {
			f.t.Fatalf("an outage was blamed on a message: %v", err)
		}
	}
}

// persist publishes as a relay does, until the broker has taken everything.
func (f fixture) persist(msgs []broker.Message) {
	f.t.Helper()
	f.await("all are published", func() bool {
		var outcomes []error
		msgs, outcomes = f.attempt(5*time.Second, msgs)
		if f.requireOutage(outcomes); len(msgs) > 0 {
			f.t.Log("a publish failed:", outcomes[0])
			time.Sleep(50 * time.Millisecond)
		}
		return len(msgs) == 0
	})
}

// requireRecovery checks that after a fault the group gets all up to last, or where
// nothing is redelivered, that it gets messages again. It returns the number of the last.
func (g *group) requireRecovery(last int) int {
	g.t.Helper()
	if g.Redelivers {
		g.awaitInOrder(1, last)
		return last
	}
	g.await("messages arrive again", func() bool {
		last++
		g.persist(g.numbered(last, last, 1))
		return g.has(last-1, last-1) || g.has(last, last)
	})
	g.awaitInOrder(last, last)
	return last
}

func publishHeedsItsContext(f fixture) {
	f.newGroup().join(false)
	f.publish(f.numbered(1, 1, 1))
	f.Network.Swallow()
	defer f.Network.Heal()
	for range 2 { // on a connection that has gone silent, and on a new one
		began := time.Now()
		failed, outcomes := f.attempt(200*time.Millisecond, f.numbered(2, 4, 2))
		require.Len(f.t, failed, 3)
		f.requireOutage(outcomes)
		require.Less(f.t, time.Since(began), 4*time.Second, "it waited for a timeout of its own")
	}
}

func networkFaults(f fixture) {
	defer f.Network.Cut()
	g := f.newGroup()
	g.join(false)
	f.publish(f.numbered(1, 200, 10))
	last := g.requireRecovery(200)
	for _, fault := range []func(){f.Network.Cut, f.Network.DropReplies, f.Network.Strand} {
		fault()
		failed, outcomes := f.attempt(time.Second, f.numbered(last+1, last+200, 10))
		f.requireOutage(outcomes)
		f.Network.Heal()
		f.persist(append(failed, f.numbered(last+201, last+400, 10)...))
		last = g.requireRecovery(last + 400)
	}
}

func serverCrash(f fixture) {
	g := f.newGroup()
	m := g.join(true)
	f.publish(f.numbered(1, 100, 10))
	g.awaitInOrder(1, 100)
	if f.Redelivers { // so the messages must come from the server's disk
		m.leave()
		g.received = nil
	}
	running := f.newGroup()
	running.join(false)
	f.Restart(f.t)

	f.persist(f.numbered(101, 200, 10))
	g.join(false)
	last := g.requireRecovery(200)
	if f.Redelivers {
		running.awaitInOrder(101, last)
	}
}
