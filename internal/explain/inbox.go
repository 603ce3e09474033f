package explain

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/internal/position"
	"github.com/onceward/onceward/internal/shown"
)

// selectClaims also finds the claims of messages that reused an id, which have a suffix.
// A discard and the claim that it finishes have the same time.
const selectClaims = `
SELECT DISTINCT i.consumer_group, i.topic, given.id, i.message_id, i.handled_at, i.deliveries, d.discarded_by, d.key, coalesce(d.error, ''), d.erased_at
FROM unnest($2::text[]) given (id)
CROSS JOIN LATERAL (
    SELECT * FROM onceward.inbox WHERE message_id = given.id
    UNION ALL SELECT * FROM onceward.inbox WHERE message_id > given.id || '#' AND message_id < given.id || '$'
        AND substr(message_id, length(given.id) + 2) ~ '^[0-9a-f]{16}$'
) i
LEFT JOIN (SELECT * FROM onceward.discarded WHERE message_id = ANY ($2::text[])) d
    ON (d.consumer_group, d.topic, d.message_id, d.discarded_at) = (i.consumer_group, i.topic, given.id, i.handled_at)
WHERE (i.topic = ANY ($1::text[])) IS NOT FALSE AND $3::text IN ('', i.consumer_group)
ORDER BY i.consumer_group, i.message_id`

// claim is a row of selectClaims.
type claim struct {
	Group, Topic, ID, ClaimID string
	HandledAt                 *time.Time // nil while it is parked
	Deliveries                int

	DiscardedBy *string
	Key         []byte
	Error       string
	ErasedAt    *time.Time
}

func (s Sources) readInbox(ctx context.Context, tx pgx.Tx, ids []string, b *book) error {
	rows, _ := tx.Query(ctx, selectClaims, s.topics(), ids, s.Group) // CollectRows reports the error
	claims, err := pgx.CollectRows(rows, pgx.RowToStructByPos[claim])
	if err != nil {
		return err
	}
	if slices.ContainsFunc(claims, func(c claim) bool { return c.HandledAt == nil }) { // which spares reading all that is parked
		parked, err := findParked(ctx, tx, `(p.topic = ANY ($1::text[])) IS NOT FALSE AND p.message_id = ANY ($2::text[])
    AND p.consumer_group <> '' AND $3::text IN ('', p.consumer_group)`, s.topics(), ids, s.Group)
		if err != nil {
			return err
		}
		for _, p := range parked {
			st := b.story(p.ID, p.Topic)
			st.learnKey(p.Key)
			st.Standings = append(st.Standings, p.tell(st))
		}
	}
	for _, c := range claims {
		if c.HandledAt != nil {
			st := b.story(c.ID, c.Topic)
			st.Standings = append(st.Standings, c.tell(st))
		}
	}

	setups, err := position.Setups(ctx, tx, s.Group)
	for _, st := range b.stories {
		for _, setup := range setups {
			told := slices.ContainsFunc(st.Standings, func(s Standing) bool { return s.Group == setup.Group })
			if setup.Topic == st.Topic && !st.publishedAt.IsZero() && !told {
				st.Standings = append(st.Standings, st.unseenBy(setup))
			}
		}
	}
	return err
}

func (st *Story) learnKey(key []byte) {
	if st.Key == nil && st.KeyBytes == nil {
		st.Name = shown.NewName(st.ID, st.Topic, key)
	}
}

func (c claim) tell(st *Story) Standing {
	s := Standing{Group: c.Group, State: Handled}
	switch {
	case c.ErasedAt != nil:
		if c.HandledAt.Before(*c.ErasedAt) {
			st.happened(*c.HandledAt, string(Discarded), c.Group)
		}
		st.happened(*c.ErasedAt, string(Erased), c.Group)
		return Standing{Group: c.Group, State: Erased, Why: "it had not taken effect, and will not"}
	case c.DiscardedBy != nil:
		st.learnKey(c.Key)
		s.State, s.Why, s.Error = Discarded, "the role "+*c.DiscardedBy+" gave it up", c.Error
	case c.ClaimID != c.ID:
		s.Why = "this was another message with the same id, and took effect as " + c.ClaimID
	case c.Deliveries > 1:
		s.Why = fmt.Sprintf("it came %d times, and took effect once", c.Deliveries)
	}
	st.happened(*c.HandledAt, string(s.State), c.Group)
	return s
}

// unseenBy is for a published message that is not in a group's inbox.
func (st *Story) unseenBy(setup position.Setup) Standing {
	s := Standing{Group: setup.Group}
	switch {
	case !setup.Wants(st.tag):
		s.State, s.Why = Skipped, "the group takes only other tags"
	case setup.Adopted && setup.StartedAfter(st.origin, st.publishedAt):
		s.State, s.Why = Unknown, "it is from before the group took over another program's offsets, and that program may have handled it"
	case setup.StartedAfter(st.origin, st.publishedAt):
		s.State, s.Why = Skipped, "the group started after it"
	case setup.IDFrom:
		s.State, s.Why = Unknown, "the group knows messages by --id-from: explain the id that this gives"
	case setup.PrunedTo != nil && !st.origin.After(*setup.PrunedTo):
		s.State, s.Why = Unknown, "the group has pruned the ids of messages this old"
	case st.erased:
		s.State, s.Why = Awaited, "the group has not seen it, and will only if the broker still has its copy"
	default:
		s.State, s.Why = Awaited, "the group has not seen it: it is stopped or behind, or the broker has lost the message"
		s.Fix = []string{command(setup.Group, "status"), command(setup.Group, "audit") + " --producer-database=URL"}
	}
	return s
}
