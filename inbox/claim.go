package inbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// claimBatch records a batch's ids, and returns those that have been delivered
// more than once. An id that another transaction has claimed makes it wait for
// that one's outcome. The unique index is its only access path, so it has no
// plan that stale statistics could spoil.
const claimBatch = `
WITH claimed AS (
    INSERT INTO onceward.inbox AS i (consumer_group, topic, message_id, fingerprint, origin_at, deliveries)
    SELECT $1::text, * FROM unnest($2::text[], $3::text[], $4::bigint[], $5::timestamptz[], $6::integer[])
    ON CONFLICT ON CONSTRAINT inbox_once DO UPDATE SET deliveries = i.deliveries + excluded.deliveries
    RETURNING topic, message_id, fingerprint, deliveries
)
SELECT * FROM claimed WHERE deliveries > 1`

var errReusedID = errors.New("its id was already used by a message with another key or payload, so it is not a duplicate: " +
	"say what identifies a message with --id-from or Consumer.IDFrom")

type claimKey struct{ topic, id string }

// claim records the batch in the inbox and returns the messages that are new to the group, in order.
func claim(ctx context.Context, tx pgx.Tx, group string, batch []*item) ([]*item, error) {
	var (
		index        = make(map[claimKey]int, len(batch))
		distinct     = make([]*item, 0, len(batch))
		topics       = make([]string, 0, len(batch))
		ids          = make([]string, 0, len(batch))
		fingerprints = make([]pgtype.Int8, 0, len(batch))
		origins      = make([]time.Time, 0, len(batch))
		copies       = make([]int32, 0, len(batch))
	)
	for _, it := range batch {
		if it.unfit != nil {
			return nil, &failure{err: it.unfit, culprit: it}
		}
		if i, ok := index[claimKey{it.Topic, it.ID}]; ok {
			if differ(it.fingerprint, fingerprints[i]) {
				return nil, &failure{err: errReusedID, culprit: it}
			}
			copies[i]++
			continue
		}
		index[claimKey{it.Topic, it.ID}] = len(distinct)
		distinct, topics, ids = append(distinct, it), append(topics, it.Topic), append(ids, it.ID)
		fingerprints, origins, copies = append(fingerprints, it.fingerprint), append(origins, it.CreatedAt), append(copies, 1)
	}

	var (
		key        claimKey
		stored     pgtype.Int8
		deliveries int32
		known      = make([]bool, len(distinct))
		reused     *item
	)
	rows, _ := tx.Query(ctx, claimBatch, group, topics, ids, fingerprints, origins, copies) // ForEachRow reports the error
	_, err := pgx.ForEachRow(rows, []any{&key.topic, &key.id, &stored, &deliveries}, func() error {
		i := index[key]
		known[i] = deliveries > copies[i]
		if reused == nil && differ(stored, fingerprints[i]) {
			reused = distinct[i]
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("claim messages: %w", err)
	} else if reused != nil {
		return nil, &failure{err: errReusedID, culprit: reused}
	}

	fresh := distinct[:0]
	for i, it := range distinct {
		if !known[i] {
			fresh = append(fresh, it)
		}
	}
	return fresh, nil
}

func differ(a, b pgtype.Int8) bool { return a.Valid && b.Valid && a.Int64 != b.Int64 }
