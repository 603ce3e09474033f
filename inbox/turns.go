package inbox

import "time"

const (
	minTurns = time.Second
	maxTurns = 30 * time.Second

	// A handler is judged on batches that take it at least telling, and is too slow after so many in a row.
	telling, slowVerdicts = 5 * time.Millisecond, 4
)

// turns decides whether batches run their handlers one after another. Then they
// cannot deadlock with each other, however many rows they share. With a quick handler,
// that is several times as fast as the other cure, a transaction for each message.
type turns struct {
	workers int

	until    time.Time
	span     time.Duration // that led to until
	slow     int           // verdicts in a row
	notUntil time.Time     // set when the handler has proved too slow
}

// start has batches take turns for a while, and longer if that was needed again
// as soon as it ended. It returns false if they should not.
func (t *turns) start(now time.Time) bool {
	if now.Before(t.notUntil) {
		return false
	}
	if !now.Before(t.until) {
		if now.Sub(t.until) > t.span {
			t.span = 0
		}
		t.span = min(max(4*t.span, minTurns), maxTurns)
		t.until, t.slow = now.Add(t.span), 0
	}
	return true
}

// giveUp judges a batch of n that took its turn. It ends the turns, and returns true, if
// single messages on all workers would be faster, though each pays three more round trips.
func (t *turns) giveUp(now time.Time, n int, took timing) bool {
	each := took.handler / time.Duration(n)
	if time.Duration(t.workers)*each <= each+3*took.begin {
		t.slow = 0
	} else if took.handler >= telling {
		t.slow++
	}
	if t.slow < slowVerdicts {
		return false
	}
	t.until, t.notUntil, t.slow = now, now.Add(maxTurns), 0
	return true
}
