package brokertest

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
)

// group stands in for the inbox: it saves a position, and notes what its members receive.
type group struct {
	fixture
	sub  broker.Subscription
	gaps atomic.Int64

	mu       sync.Mutex
	saved    broker.Position
	received []broker.Delivery // by all members, duplicates too
}

// newGroup has a name that no broker takes for granted.
func (f fixture) newGroup(topics ...string) *group {
	g := &group{fixture: f, saved: broker.Position{}}
	g.sub = broker.Subscription{
		Group: "billing: é@" + rand.Text()[:10], Topics: append(topics, f.topic),
		Saved: func(context.Context, string) (broker.Position, error) {
			g.mu.Lock()
			defer g.mu.Unlock()
			return maps.Clone(g.saved), nil
		},
		OnGap: func(string) { g.gaps.Add(1) },
	}
	return g
}

// member fetches until it leaves.
type member struct {
	*group
	stream broker.Stream
	leave  func()

	// The group's lock guards these.
	got  []broker.Delivery
	held []broker.Run // not acknowledged
	hold bool
}

// join adds a member that acknowledges all that it gets, unless it is to hold that.
func (g *group) join(hold bool) *member {
	g.t.Helper()
	return g.joinThrough(g.open(), hold)
}

func (g *group) joinThrough(b broker.Subscriber, hold bool) *member {
	g.t.Helper()
	stream, err := b.Subscribe(g.t.Context(), g.sub)
	require.NoError(g.t, err)
	m := &member{group: g, stream: stream, hold: hold}
	ctx, stop := context.WithCancel(context.Background())
	var fetching sync.WaitGroup
	fetching.Go(func() {
		for ctx.Err() == nil {
			runs, err := stream.Fetch(ctx)
			m.take(runs)
			if err != nil && ctx.Err() == nil {
				g.t.Log("a fetch failed:", err)
				time.Sleep(50 * time.Millisecond)
			}
		}
	})
	m.leave = sync.OnceFunc(func() {
		stop()
		fetching.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := stream.Close(ctx); err != nil {
			g.t.Log("leaving failed:", err) // which costs only duplicates
		}
	})
	g.t.Cleanup(m.leave)
	return m
}

func (m *member) take(runs []broker.Run) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, run := range runs {
		m.received, m.got = append(m.received, run.Deliveries...), append(m.got, run.Deliveries...)
		if run.Finished.Next > 0 {
			m.saved[run.Partition] = run.Finished.Next
		}
		if n := len(run.Deliveries); n > 0 && m.hold {
			m.held = append(m.held, run)
		} else if n > 0 {
			m.acknowledge(run, n)
		}
	}
}

// acknowledge needs the lock.
func (m *member) acknowledge(run broker.Run, n int) {
	run.Ack(n)
	if offset := run.Deliveries[n-1].Offset; offset >= 0 && run.Finished == (broker.Span{}) {
		m.saved[run.Partition] = offset + 1
	}
}

// finish acknowledges the first n deliveries that the member holds.
func (m *member) finish(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, run := range m.held {
		if part := min(n, len(run.Deliveries)); part > 0 {
			m.acknowledge(run, part)
			n -= part
		}
	}
}

func (m *member) numbers() []int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return numbersOf(m.got)
}

func numbersOf(deliveries []broker.Delivery) (numbers []int) {
	for _, d := range deliveries {
		n, _ := strconv.Atoi(string(d.Payload))
		numbers = append(numbers, n)
	}
	return numbers
}

func (g *group) deliveries() []broker.Delivery {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.received)
}

func (g *group) has(first, last int) bool {
	numbers := slices.Compact(slices.Sorted(slices.Values(numbersOf(g.deliveries()))))
	from, _ := slices.BinarySearch(numbers, first)
	to, _ := slices.BinarySearch(numbers, last+1)
	return to-from == last-first+1
}

// awaitInOrder waits for the messages from first to last, and checks that the first copies of each key came in order.
func (g *group) awaitInOrder(first, last int) {
	g.t.Helper()
	g.await("the group has every message", func() bool { return g.has(first, last) })
	deliveries := g.deliveries()
	seen, latest := map[int]bool{}, map[string]int{}
	for i, n := range numbersOf(deliveries) {
		if key := deliveries[i].Topic + " " + string(deliveries[i].Key); !seen[n] {
			require.Greater(g.t, n, latest[key], "in %s", key)
			seen[n], latest[key] = true, n
		}
	}
}

func count(first, last int) (numbers []int) {
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}
