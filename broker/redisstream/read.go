package redisstream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceward/onceward/broker"
)

const (
	// Redis limits a reply by entries only, so their number follows the size of the last ones.
	maxCount, replyBytes = 500, 2 << 20
	// blockTime is the longest wait for a new entry, and so for a clean stop.
	blockTime = 400 * time.Millisecond
)

// read delivers entries until term ends, and then returns nil.
func (m *member) read(term context.Context, from entryID) error {
	ctx := context.WithoutCancel(term)
	if !m.sub.Unordered {
		if err := m.takeOver(term, "", from); err != nil {
			return err
		}
	}
	for term.Err() == nil {
		var reply *redis.Cmd
		s, err := m.inspect(ctx, func(pipe redis.Pipeliner) {
			reply = pipe.Do(ctx, "XREADGROUP", "GROUP", m.name, m.consumer, "COUNT", m.count, "STREAMS", m.topic, ">")
		})
		if err == nil {
			err = m.check(s)
		}
		if err != nil {
			return err
		}
		m.out.Working()

		var entries []entry
		if streams, _ := reply.Slice(); len(streams) == 1 {
			if stream, ok := streams[0].([]any); ok && len(stream) == 2 {
				entries = entriesOf(stream[1])
			}
		}
		m.count = nextCount(m.count, entries)
		m.deliver(term, entries, s.floor(), 0)
		for _, c := range s.consumers {
			if m.sub.Unordered && c.Pending > 0 && c.Name != m.consumer && (!isLive(c) || strings.HasPrefix(c.Name, m.instance)) {
				err = errors.Join(err, m.takeOver(term, c.Name, entryID{}))
			}
		}
		if err == nil && len(entries) == 0 {
			// Not XREADGROUP, which would take an entry with no look at the group beside it.
			err = m.client.XRead(ctx, &redis.XReadArgs{Streams: []string{m.topic, s.last.String()}, Count: 1, Block: blockTime}).Err()
		}
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
	}
	return nil
}

// check says whether the entries that were read along with s may be delivered.
//
// Order does not rest on the timeout. An entry that went to anyone else, such as a
// member that was frozen, is either finished or pending under another name.
func (m *member) check(s state) error {
	if !s.exists {
		return errors.New("the stream or its group is gone, and will be made again")
	}
	if s.hasGap() && (m.gapAfter == nil || *m.gapAfter != s.last) {
		m.gapAfter = &s.last
		m.log.Error("a gap: the broker removed messages before this group had read them", "after_id", s.last.String(), "before_id", s.stream.FirstEntry.ID)
		m.onGap()
	}
	if slices.ContainsFunc(s.consumers, func(c redis.XInfoConsumer) bool {
		return c.Name != m.consumer && (c.Pending > 0 && !m.sub.Unordered || m.isRival(c) && c.Name < m.consumer)
	}) {
		return errRival
	}
	return nil
}

// takeOver claims and delivers the entries that are pending for owner, or for anyone. For order,
// the group must stay at the id last meanwhile, and entries after that wait to be read in their turn.
func (m *member) takeOver(term context.Context, owner string, last entryID) error {
	ctx := context.WithoutCancel(term)
	for start := "-"; start != "" && term.Err() == nil; {
		c, err := m.claim(ctx, owner, m.consumer, start, m.count)
		if err != nil {
			return err
		}
		m.reportLost(c.lost)
		m.count = nextCount(m.count, c.entries)
		if !m.sub.Unordered && len(c.entries) > 0 {
			if s, err := m.inspect(ctx, nil); err != nil || s.last != last {
				return cmp.Or(err, errRival)
			}
			c.entries = slices.DeleteFunc(c.entries, func(e entry) bool { return last.before(parseID(e.id)) })
		}
		// An entry that another program left pending must not take the position back before what that program finished.
		m.deliver(term, c.entries, 0, m.saved)
		start = c.next
	}
	return nil
}

func (m *member) reportLost(ids []string) {
	if len(ids) > 0 {
		m.log.Error("a gap: the broker removed messages before this group had acknowledged them",
			"first_id", ids[0], "last_id", ids[len(ids)-1], "count", len(ids))
		m.onGap()
	}
}

func (m *member) onGap() {
	if m.sub.OnGap != nil {
		m.sub.OnGap(m.topic)
	}
}

// deliver passes entries on as a run. Those before the offset placedFrom get no offset.
// Without order, the position follows the group's floor.
func (m *member) deliver(term context.Context, entries []entry, floor, placedFrom int64) {
	run := broker.Run{Partition: m.partitionName, Deliveries: make([]broker.Delivery, len(entries))}
	if floor = max(floor, m.floor, m.saved); len(entries) == 0 && (!m.sub.Unordered || floor == m.floor) {
		return
	} else if m.floor = floor; m.sub.Unordered {
		run.Finished = broker.Span{Topic: m.topic, Partition: m.partitionName, First: m.saved, Next: floor}
	}
	ids, now := make([]string, len(entries)), time.Now()
	for i, e := range entries {
		d := e.delivery(m.topic, now)
		if d.Offset < placedFrom {
			d.Offset = -1
		}
		run.Deliveries[i], ids[i] = d, e.id
	}

	m.mu.Lock()
	m.inHand = append(m.inHand, ids...)
	before := m.delivered
	m.delivered += len(ids)
	m.mu.Unlock()
	run.Ack = func(n int) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if term.Err() == nil {
			m.done = max(m.done, before+n)
			m.finished.Raise()
		}
	}
	m.out.Send(term, run)
}

// nextCount returns how many entries to ask for, after asking for count has brought these.
func nextCount(count int, entries []entry) int {
	if len(entries) == 0 {
		return count
	}
	bytes := 1
	for _, e := range entries {
		bytes += e.size()
	}
	return min(max(replyBytes*len(entries)/bytes, 1), 4*count, maxCount)
}
