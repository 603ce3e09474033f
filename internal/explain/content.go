package explain

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/internal/shown"
)

// Content is what a message holds. With neither payload, it is a tombstone.
type Content struct {
	Payload *string `json:"payload"`
	// PayloadBytes stands in for a payload that is not text.
	PayloadBytes []byte   `json:"payload_bytes,omitempty"`
	Headers      []Header `json:"headers"`
}

// Header is one header. Bytes that are not text come out as U+FFFD.
type Header struct {
	Name  string  `json:"name"`
	Value *string `json:"value"`
}

const (
	selectContent = `
SELECT coalesce(payload_bytes, convert_to(payload::text, 'UTF8')),
    (SELECT coalesce(json_agg(json_build_object('name', h.key, 'value', h.value)), '[]') FROM jsonb_each_text(nullif(headers, 'null')) h)
FROM onceward.outbox WHERE id = $1::text::uuid AND topic = $2 AND erased_at IS NULL`

	selectParkedContent = `
SELECT payload, headers FROM onceward.parked
WHERE message_id = $1 AND topic = $2 AND consumer_group <> '' AND $3::text IN ('', consumer_group) ORDER BY place LIMIT 1`
)

// Content returns what the message of a story holds, or nil if no database has that. A group's
// parked copy comes first, since a retry applies that. With a reused id, the outbox has another message.
func (s Sources) Content(ctx context.Context, st *Story) (*Content, error) {
	c, err := &Content{Headers: []Header{}}, pgx.ErrNoRows
	var payload []byte
	if slices.ContainsFunc(st.Standings, Standing.isParkedByGroup) {
		var pairs [][2][]byte
		err = s.Inbox.QueryRow(ctx, selectParkedContent, st.ID, st.Topic, s.Group).Scan(&payload, &pairs)
		for _, pair := range pairs {
			h := Header{Name: string(pair[0])}
			if pair[1] != nil {
				h.Value = new(string(pair[1]))
			}
			c.Headers = append(c.Headers, h)
		}
	}
	if errors.Is(err, pgx.ErrNoRows) && !st.origin.IsZero() {
		err = s.Outbox.QueryRow(ctx, selectContent, st.ID, st.Topic).Scan(&payload, &c.Headers)
	}
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the message: %w", err)
	}
	c.Payload, c.PayloadBytes = shown.TextOrBytes(payload)
	return c, nil
}

func (s Standing) isParkedByGroup() bool {
	return s.Group != "" && (s.State == Retrying || s.State == Dead || s.State == Blocked)
}
