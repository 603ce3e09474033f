package outbox

import "slices"

// horizon works out the highest stamp below which nothing more can appear.
//
// A writer takes its lock on the pending table before it draws a stamp, and
// keeps it until its row is visible. So once everyone who held that lock just
// after the sequence showed some value has ended, the stamps up to that value
// are settled. Writers hold the lock only while they commit, so a long
// transaction delays nothing.
type horizon struct {
	settled int64

	candidate int64    // what settled becomes when the wait is over
	waitFor   []string // the writers to outlast
	// prepared is set in the second half of the wait. A writer that prepares for
	// two-phase commit changes its identity and so seems to end. Whoever is
	// prepared when the first half is over has to be outlasted too.
	prepared bool
}

// sample is a reading of the stamp sequence and then of the table's writers.
type sample struct {
	lastStamp        int64
	active, prepared []string
	scheduling       []string // those that have stamped a scheduled message
}

func (h *horizon) observe(s sample) {
	if len(h.waitFor) == 0 {
		h.candidate, h.waitFor, h.prepared = s.lastStamp, s.active, false
	}
	if !h.prepared {
		if h.waitFor = common(h.waitFor, s.active); len(h.waitFor) > 0 {
			return
		}
		h.waitFor, h.prepared = s.prepared, true
	}
	if h.waitFor = common(h.waitFor, s.prepared); len(h.waitFor) == 0 {
		h.settled = h.candidate
	}
}

func common(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(writer string) bool { return !slices.Contains(b, writer) })
}
