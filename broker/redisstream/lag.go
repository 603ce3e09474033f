package redisstream

import (
	"context"
	"slices"

	"github.com/onceward/onceward/broker"
)

// Redis cannot count a range of entries without sending them. Lag stops reading after this much.
const countEntries, countBytes = 1000, 1 << 20

// Lag implements [broker.Inspector]. A short backlog is counted. A long one is taken from the group's count of entries
// read, which Redis loses when a group is put in the middle of a stream or an entry is deleted. Then it is estimated.
func (b *Broker) Lag(ctx context.Context, name, topic string, saved broker.Position) (lag int64, err error) {
	err = b.withBacklog(ctx, name, topic, saved, func(l backlog) error {
		if slices.ContainsFunc(l.consumers, isLive) { // its acknowledgements are fresher than its saved position
			l.after = l.last
		}
		pending, err := l.countPending(ctx)
		if err != nil {
			return err
		}
		later, err := l.countLater(ctx)
		lag = min(pending+later, l.stream.Length)
		return err
	})
	return lag, err
}

func (l backlog) countPending(ctx context.Context) (n int64, err error) {
	lowest, highest := parseID(l.pending.Lower), parseID(l.pending.Higher)
	if !l.trimmedPast(lowest) && parseID(l.stream.MaxDeletedEntryID).before(lowest) && (l.after == l.last || !l.after.before(highest)) {
		return l.pending.Count, nil
	}
	err = l.eachPending(ctx, func(entry) { n++ })
	return n, err
}

func (l backlog) countLater(ctx context.Context) (int64, error) {
	if l.trimmedPast(l.after) {
		return l.stream.Length, nil
	}
	var counted, given int64 // given are those that the group has had before
	var reached entryID
	bytes, more := 0, true
	err := l.eachLater(ctx, func(e entry) bool {
		if reached = parseID(e.id); !l.last.before(reached) {
			given++
		}
		counted, bytes = counted+1, bytes+e.size()
		more = counted < countEntries && bytes < countBytes
		return more
	})
	switch {
	case err != nil || more:
		return counted, err
	case l.read > 0 && !l.last.before(parseID(l.stream.MaxDeletedEntryID)):
		return max(given+l.estimate(reached, l.last)+l.stream.EntriesAdded-l.read, counted), nil
	}
	return counted + l.estimate(reached, parseID(l.stream.LastGeneratedID)), nil
}

// estimate returns how many entries lie after one id and up to another, if they were added at an even rate.
func (s state) estimate(after, last entryID) int64 {
	if !after.before(last) {
		return 0
	}
	span := parseID(s.stream.LastGeneratedID).ms - parseID(s.stream.FirstEntry.ID).ms
	return max(int64(float64(s.stream.Length)*float64(last.ms-after.ms)/float64(max(span, 1))), 1)
}
