package parking

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// Failure is the parked messages whose errors differ only in numbers, ids and quoted input.
type Failure struct {
	ID string `json:"failure"`
	// Pattern is the first line of their error, with # for what differs.
	Pattern  string    `json:"pattern"`
	Messages int64     `json:"messages"`
	Dead     int64     `json:"dead"`
	Topics   []string  `json:"topics"`
	Since    time.Time `json:"since"`
}

const (
	// A quoted name stays, such as a constraint's. Input is what PostgreSQL and Go quote after a colon.
	failurePattern = `regexp_replace(left(split_part(p.error, E'\n', 1), 500),
    '[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|(?<=: )"[^"]*"|(?<!SQLSTATE )\m\d+', '#', 'g')`
	failureID = `left(encode(sha256(convert_to(` + failurePattern + `, 'UTF8')), 'hex'), 12)`

	selectFailures = `
SELECT min(id), pattern, sum(messages)::bigint, sum(dead)::bigint, array_agg(DISTINCT topic), min(since)
FROM (
    SELECT ` + failureID + ` AS id, ` + failurePattern + ` AS pattern, p.topic,
        count(*) AS messages, count(*) FILTER (WHERE h.retry_at IS NULL) AS dead, min(p.parked_at) AS since
    FROM onceward.parked p JOIN onceward.hold h USING (lane)
    WHERE p.error IS NOT NULL AND ` + matches + ` GROUP BY p.error, p.topic
) errors GROUP BY pattern ORDER BY 3 DESC, pattern LIMIT nullif($7::bigint, 0)`
)

// Failures groups the messages that f selects and that have failed, largest
// group first: the first limit of them, unless that is 0.
func (l Lot) Failures(ctx context.Context, f Filter, limit int) ([]Failure, error) {
	rows, _ := l.Pool.Query(ctx, selectFailures, l.arguments(f, limit)...) // CollectRows reports the error
	failures, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Failure])
	if err != nil {
		return nil, fmt.Errorf("group parked messages by error: %w", err)
	}
	return failures, nil
}
