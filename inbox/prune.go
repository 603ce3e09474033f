package inbox

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/onceward/onceward/internal/pgrun"
	"github.com/onceward/onceward/internal/retention"
)

// pruneInbox deletes up to $4 ids of the group $1 that expired from the time $2
// on, being older than $3 seconds. It returns where it stopped.
// In the same transaction it records the latest origin among them, which is
// what keeps their messages from taking effect again.
const pruneInbox = `
WITH pruned AS (
    DELETE FROM onceward.inbox WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM onceward.inbox
        WHERE consumer_group = $1::text AND origin_at IS NOT NULL AND handled_at IS NOT NULL
            AND greatest(handled_at, origin_at) >= $2::timestamptz
            AND greatest(handled_at, origin_at) < now() - make_interval(secs => $3::float8)
        ORDER BY greatest(handled_at, origin_at) LIMIT $4::integer FOR UPDATE SKIP LOCKED
    ))
    RETURNING topic, handled_at, origin_at
), recorded AS (
    INSERT INTO onceward.subscription AS s (consumer_group, topic, pruned_to)
    SELECT $1::text, topic, max(origin_at) FROM pruned GROUP BY topic ORDER BY topic
    ON CONFLICT (consumer_group, topic) DO UPDATE SET pruned_to = greatest(s.pruned_to, excluded.pruned_to)
)
SELECT max(greatest(handled_at, origin_at)), count(*) FROM pruned`

// pruning returns the steps of one round.
func (s *session) pruning() retention.Step {
	from := pgtype.Timestamptz{InfinityModifier: pgtype.NegativeInfinity, Valid: true}
	return func(ctx context.Context, rows int) (bool, error) {
		pruned := 0
		err := pgrun.Batch(ctx, s.Pool, "prune the inbox", func(batch *pgx.Batch) {
			batch.Queue(pruneInbox, s.Group, from, s.Retention.Seconds(), rows).QueryRow(pgrun.Scan(&from, &pruned))
		})
		return pruned == rows, err
	}
}

const selectFinished = `
SELECT ARRAY(
    SELECT coalesce((
        SELECT finished @> given.log_offset FROM onceward.position p
        WHERE p.consumer_group = $1::text AND p.topic = given.topic AND p.partition = given.partition
    ), false)
    FROM unnest($2::text[], $3::text[], $4::bigint[]) WITH ORDINALITY given (topic, partition, log_offset, nth) ORDER BY nth
)`

// dropReplayed deals with messages whose ids may have been pruned. One at a
// place that the group has finished before is a duplicate. Any other is in doubt.
func (a *applier) dropReplayed(ctx context.Context, tx pgx.Tx, ad admission) ([]*item, error) {
	var topics, partitions []string
	var offsets []int64
	for _, it := range ad.fresh {
		if ad.tooOld(it) {
			topics, partitions, offsets = append(topics, it.Topic), append(partitions, it.partition), append(offsets, it.delivery.Offset)
		}
	}
	if len(topics) == 0 {
		return ad.fresh, nil
	}
	var finished []bool
	if err := tx.QueryRow(ctx, selectFinished, a.Group, topics, partitions, offsets).Scan(&finished); err != nil {
		return nil, fmt.Errorf("look up the group's position: %w", err)
	}
	var kept []*item
	for _, it := range ad.fresh {
		if ad.tooOld(it) {
			replayed := finished[0]
			if finished = finished[1:]; replayed {
				continue
			} else if it.doubt == "" {
				it.doubted(tooOld)
			}
		}
		kept = append(kept, it)
	}
	return kept, nil
}
