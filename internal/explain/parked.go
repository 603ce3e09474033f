package explain

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/shown"
)

const selectParked = `
SELECT p.consumer_group, p.topic, p.message_id, p.key, p.lane, p.parked_at, first.message_id, p.place > first.place,
    first.attempts, coalesce(first.error, ''), h.retry_at, coalesce(h.retry_at < now() - interval '30 seconds' AND (leased_until > now()) IS NOT TRUE, false)
FROM onceward.parked p JOIN onceward.hold h USING (lane),
    LATERAL (SELECT * FROM onceward.parked WHERE lane = h.lane AND place = ` + parking.FirstPlace + ` OFFSET 0) first
WHERE `

// parkedRow is a parked message, and how the first of its lane is doing.
type parkedRow struct {
	Group, Topic, ID string
	Key              []byte
	Lane             parking.Lane
	ParkedAt         time.Time

	FirstID  string
	Behind   bool
	Attempts int
	Error    string
	RetryAt  *time.Time
	Overdue  bool
}

func findParked(ctx context.Context, tx pgx.Tx, condition string, args ...any) ([]parkedRow, error) {
	rows, _ := tx.Query(ctx, selectParked+condition+` ORDER BY p.place`, args...) // CollectRows reports the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[parkedRow])
}

func (p parkedRow) tell(st *Story) Standing {
	st.happened(p.ParkedAt, "parked", p.Group)
	s := Standing{Group: p.Group, State: Retrying, Error: p.Error}
	first := "it"
	if p.Behind {
		s.HeldBy, first = p.FirstID, "an earlier message holds it up, which"
	}
	retry, discard := command(p.Group, "retry", p.FirstID), command(p.Group, "discard", p.FirstID)
	switch {
	case p.RetryAt == nil:
		s.State, s.Fix = Dead, []string{retry, discard}
		s.Why = fmt.Sprintf("%s is dead after %s: mend the cause and retry, or discard", first, shown.Count(p.Attempts, "attempt"))
	case p.Overdue:
		s.Why = fmt.Sprintf("%s has been due for a retry since %s, so its %s is stopped or far behind", first, p.RetryAt.Format(time.RFC3339), program(p.Group))
		s.Fix = []string{command(p.Group, "doctor")}
	case p.Group == "" && p.Lane == parking.TopicLane(p.Topic):
		s.Why, s.Fix = "the broker does not take its topic; the relay keeps trying", []string{command("", "doctor")}
	case p.Error == "":
		s.Why = first + " is next in its key's line"
	default:
		s.Why = fmt.Sprintf("%s has failed %s, and will be tried again at %s", first, shown.Count(p.Attempts, "time"), p.RetryAt.Format(time.RFC3339))
		s.Fix = []string{retry, discard}
	}
	if p.Behind {
		s.State = Blocked
	}
	return s
}

func program(group string) string {
	if group == "" {
		return "relay"
	}
	return "consumer"
}

// command spells a command of the relay or a group.
func command(group, verb string, ids ...string) string {
	text := program(group) + " " + verb
	if group != "" {
		text += " --group=" + shown.Argument(group)
	}
	for _, id := range ids {
		if strings.HasPrefix(id, "-") {
			text += " --"
		}
		text += " " + shown.Argument(id)
	}
	return text
}
