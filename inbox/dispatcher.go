package inbox

import (
	"context"
	"hash/maphash"
	"log/slog"

	"golang.org/x/sync/semaphore"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/retry"
)

const (
	// maxHeldBytes bounds the messages that are fetched and not yet acknowledged.
	maxHeldBytes = 16 << 20
	// itemOverhead is about the memory that a message takes beside its bytes.
	itemOverhead = 512

	queueLength = 8192
)

// dispatcher fetches messages and deals them out to the workers by key.
type dispatcher struct {
	queues []chan *item
	idFrom func(broker.Message) (string, error)

	room       *semaphore.Weighted
	partitions map[string]*progress
	seed       maphash.Seed
	keyless    uint64 // how many have been dealt
}

func newDispatcher(workers int, idFrom func(broker.Message) (string, error)) *dispatcher {
	d := &dispatcher{
		idFrom:     idFrom,
		room:       semaphore.NewWeighted(maxHeldBytes),
		partitions: map[string]*progress{},
		seed:       maphash.MakeSeed(),
	}
	for range workers {
		d.queues = append(d.queues, make(chan *item, queueLength))
	}
	return d
}

func (d *dispatcher) run(ctx context.Context, stream broker.Stream, log *slog.Logger) {
	for ctx.Err() == nil {
		_ = retry.Forever(ctx, log, func() error {
			runs, err := stream.Fetch(ctx)
			for _, fetched := range runs {
				if !d.deal(ctx, fetched) {
					return ctx.Err()
				}
			}
			if err != nil && len(runs) > 0 {
				// Backing off would slow the partitions that work.
				log.Error("part of a fetch failed", "error", err)
				return nil
			}
			return err
		})
	}
}

// deal queues the messages of a run, and returns false if ctx ends first.
func (d *dispatcher) deal(ctx context.Context, fetched broker.Run) bool {
	size := min(heldBytes(fetched.Deliveries), maxHeldBytes)
	if d.room.Acquire(ctx, size) != nil {
		return false
	}
	if d.partitions[fetched.Partition] == nil {
		d.partitions[fetched.Partition] = &progress{}
	}
	r := d.partitions[fetched.Partition].add(fetched, func() { d.room.Release(size) })

	items := make([]item, len(fetched.Deliveries))
	for i := range items {
		it := &items[i]
		*it = newItem(fetched.Partition, &fetched.Deliveries[i], d.idFrom)
		it.run, it.index = r, i
		select {
		case d.queueFor(it.Key) <- it:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// queueFor ignores the topic, so that messages about one entity on several
// topics do not compete for its rows.
func (d *dispatcher) queueFor(key []byte) chan<- *item {
	n := maphash.Bytes(d.seed, key)
	if key == nil {
		d.keyless++
		n = d.keyless
	}
	return d.queues[n%uint64(len(d.queues))]
}

func heldBytes(deliveries []broker.Delivery) int64 {
	size := 0
	for i := range deliveries {
		d := &deliveries[i]
		size += itemOverhead + len(d.Key) + len(d.Payload)
		for _, h := range d.Headers {
			size += len(h.Name) + len(h.Value)
		}
	}
	return int64(size)
}
