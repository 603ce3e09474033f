package outbox

import "math"

// cursor is the set of stamps that the relay has yet to see, as ascending
// spans. The last span has no end, and the others are gaps: stamps that were
// drawn by a transaction that has not committed yet, or never will.
//
// Reading only these spans leaves out what is in flight, and never walks the
// deleted rows that an old snapshot keeps from being vacuumed. The cursor lives
// in memory alone. A new one covers every stamp, so losing it loses nothing.
type cursor struct {
	first, last []int64 // the bounds of each span, inclusive
}

const lastStamp = math.MaxInt64

func newCursor() cursor {
	return cursor{first: []int64{1}, last: []int64{lastStamp}}
}

// floor is the lowest stamp that is still to be seen.
func (c cursor) floor() int64 { return c.first[0] }

func (c cursor) hasGaps() bool { return len(c.first) > 1 }

// after returns the cursor that follows a read of c. The read returned stamps,
// in order, and was cut short if there may be more. Before it began, every
// stamp up to settled was known to be visible or never to appear.
func (c cursor) after(stamps []int64, cutShort bool, settled int64) cursor {
	if cutShort {
		settled = min(settled, stamps[len(stamps)-1])
	}
	var next cursor
	keep := func(first, last int64) {
		if first = max(first, settled+1); first <= last {
			next.first, next.last = append(next.first, first), append(next.last, last)
		}
	}
	for i, first := range c.first {
		for len(stamps) > 0 && stamps[0] <= c.last[i] {
			keep(first, stamps[0]-1)
			first, stamps = stamps[0]+1, stamps[1:]
		}
		keep(first, c.last[i])
	}
	return next
}
