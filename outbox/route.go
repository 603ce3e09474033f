package outbox

import (
	"errors"
	"time"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/parking"
)

// maxTopicDelay is the longest wait between two tries of a topic that is missing or forbidden.
const maxTopicDelay = 5 * time.Second

// move puts an entry in a lane, or leaves it in the one where it is.
//
// A refused message parks in the lane of its key. A topic that is not available
// parks whole, in one lane, so that only its first messages are tried. Messages
// pass from a topic's lane to a key's, never back, so those in a key's lane are
// always the older ones.
type move struct {
	entry
	to      parking.Lane
	setback *parking.Setback // nil if it only waits behind another
}

// behind returns the lane among held in which e has to wait, if there is one.
func behind(e *entry, held map[parking.Lane]bool) (parking.Lane, bool) {
	if topic := parking.TopicLane(e.message.Topic); !e.lane.Valid && held[topic] {
		return topic, true
	}
	key := e.keyLane()
	return key, e.lane != key && held[key]
}

// divert takes out of rows those that have to wait behind a hold.
func divert(rows []entry, held map[parking.Lane]bool) (free []entry, moves []move) {
	free = rows[:0]
	for _, e := range rows {
		if lane, ok := behind(&e, held); ok {
			moves = append(moves, move{entry: e, to: lane})
		} else {
			free = append(free, e)
		}
	}
	return free, moves
}

// blame parks rows that the broker did not take, and charges the first of each lane.
func blame(rows []entry, outcomes []error, policy parking.Policy) (moves []move) {
	stopped := map[parking.Lane]bool{}
	for i, e := range rows {
		key, topic, ofTopic := e.keyLane(), parking.TopicLane(e.message.Topic), errors.Is(outcomes[i], broker.ErrTopic)
		m := move{entry: e, to: key}
		if e.lane != key && (stopped[topic] || ofTopic && !stopped[key]) {
			m.to = topic
		}
		if !stopped[m.to] && !errors.Is(outcomes[i], broker.ErrBlocked) {
			// A topic's trouble is not the message's fault. It is never dead of it, and
			// the tries count only in the topic's lane, where they set the backoff.
			attempts := e.attempts
			if e.lane != m.to {
				attempts = 0
			}
			if !ofTopic || m.to == topic {
				attempts++
			}
			if m.setback = policy.Charge(attempts, outcomes[i]); ofTopic {
				m.setback.Dead, m.setback.Delay = false, min(m.setback.Delay, maxTopicDelay)
			}
		}
		if stopped[m.to] = true; m.setback != nil || m.to != e.lane {
			moves = append(moves, m)
		}
	}
	return moves
}
