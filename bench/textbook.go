package main

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/inbox"
	"github.com/onceward/onceward/internal/retry"
)

// poller is the textbook relay. There is one, since a second would reorder keys.
func (d *database) poller(ctx context.Context) (sample, error) {
	pool, err := d.connect(ctx, 1)
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	client, err := d.bench.client(kgo.ProducerLinger(0))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	for work := context.WithoutCancel(ctx); ; {
		published := 0
		err := pgx.BeginFunc(work, pool, func(tx pgx.Tx) (err error) { published, err = poll(work, tx, client); return err })
		if err != nil || ctx.Err() != nil || published == 0 && !retry.Sleep(ctx, 10*time.Millisecond) {
			return nil, err
		}
	}
}

func poll(ctx context.Context, tx pgx.Tx, client *kgo.Client) (int, error) {
	rows, _ := tx.Query(ctx, `SELECT id, message_id, topic, key, payload, created_at FROM textbook_outbox
		WHERE published_at IS NULL ORDER BY id LIMIT 100 FOR UPDATE SKIP LOCKED`)
	var (
		ids          []int64
		records      []*kgo.Record
		id           int64
		messageID    [16]byte
		topic        string
		key, payload []byte
		createdAt    time.Time
	)
	_, err := pgx.ForEachRow(rows, []any{&id, &messageID, &topic, &key, &payload, &createdAt}, func() error {
		ids, records = append(ids, id), append(records, newRecord(topic, key, payload, uuid.UUID(messageID), createdAt))
		return nil
	})
	if err != nil || len(ids) == 0 {
		return 0, err
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return 0, err
	}
	_, err = tx.Exec(ctx, "UPDATE textbook_outbox SET published_at = now() WHERE id = ANY ($1)", ids)
	return len(ids), err
}

// textbookInbox handles each message in a transaction of its own. Each worker
// has a connection and its own partitions. It commits no offsets.
func textbookInbox(handler inbox.Handler, workers int) consumer {
	return func(ctx context.Context, d *database, f feed) (sample, error) {
		pool, err := d.connect(ctx, workers)
		if err != nil {
			return nil, err
		}
		defer pool.Close()
		ends, err := d.bench.admin.ListEndOffsets(ctx, f.topic)
		if err != nil {
			return nil, err
		}
		group, ctx := errgroup.WithContext(ctx)
		for worker := range int32(workers) {
			own, left := map[int32]kgo.Offset{}, int64(0)
			for p := worker; p < partitions; p += int32(workers) {
				own[p], left = kgo.NewOffset().AtStart(), left+ends[f.topic][p].Offset
			}
			group.Go(func() error {
				client, err := d.bench.client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{f.topic: own}))
				if err != nil {
					return err
				}
				defer client.Close()
				return handleEach(ctx, client, left, pool, handler)
			})
		}
		return sample{}, group.Wait()
	}
}

func handleEach(ctx context.Context, client *kgo.Client, left int64, pool *pgxpool.Pool, handler inbox.Handler) error {
	for left > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				id := string(r.Headers[0].Value)
				claimed, err := tx.Exec(ctx, "INSERT INTO textbook_inbox VALUES ($1, $2) ON CONFLICT DO NOTHING", r.Topic, id)
				if err != nil || claimed.RowsAffected() == 0 {
					return err
				}
				return handler(ctx, tx, inbox.Message{ID: id, Topic: r.Topic, Key: r.Key, Payload: r.Value})
			})
			if err != nil {
				return err
			}
			left--
		}
	}
	return nil
}
