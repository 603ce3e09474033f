package outbox

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/broker"
)

const (
	batchRows  = 2000
	batchBytes = 4 << 20

	// queryTimeout ends the wait on a connection that has gone silent.
	queryTimeout = 30 * time.Second
)

// store runs the relay's queries. Each method is one transaction and one round
// trip, and leaves no state in the session.
type store struct{ pool *pgxpool.Pool }

// pending is a message that waits to be published.
type pending struct {
	stamp   int64
	id      pgtype.UUID
	message broker.Message
	// orphan means that the outbox row is gone: removed with its triggers off.
	orphan bool
}

// reading is the result of one read of the pending table.
type reading struct {
	identity string
	rows     []pending
	cutShort bool
}

func (s store) transact(ctx context.Context, step string, queue func(*pgx.Batch)) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var batch pgx.Batch
	for _, sql := range beginRelayTx {
		batch.Queue(sql)
	}
	queue(&batch)
	batch.Queue("COMMIT")
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return fmt.Errorf("%s: %w", step, err)
	}
	return nil
}

func queueIdentity(batch *pgx.Batch, identity *string) {
	batch.Queue(selectIdentity).QueryRow(func(row pgx.Row) error { return row.Scan(identity) })
}

// read returns the next rows in c. They are durable if the error is nil.
func (s store) read(ctx context.Context, c cursor) (reading, error) {
	var r reading
	err := s.transact(ctx, "read the outbox", func(batch *pgx.Batch) {
		queueIdentity(batch, &r.identity)
		batch.Queue(selectBatch, c.first, c.last, batchRows, batchBytes).Query(r.scan)
	})
	return r, err
}

func (r *reading) scan(rows pgx.Rows) error {
	var (
		p         pending
		size      int32
		topic     pgtype.Text
		headers   []byte
		createdAt pgtype.Timestamptz
		bytes     int
	)
	columns := []any{&p.stamp, &p.id, &size, &topic, &p.message.Key, &p.message.Payload, &headers, &createdAt}
	_, err := pgx.ForEachRow(rows, columns, func() (err error) {
		p.message.ID, p.message.Topic, p.orphan = uuid.UUID(p.id.Bytes).String(), topic.String, !topic.Valid
		p.message.Headers, err = wireHeaders(p.message.ID, createdAt.Time, headers)
		r.rows = append(r.rows, p)
		bytes += int(size)
		return err
	})
	r.cutShort = len(r.rows) == batchRows || bytes >= batchBytes
	return err
}

// wireHeaders returns Onceward's own headers and then the stored ones, by name.
// A number or boolean travels as its JSON text, and null as a header without a value.
func wireHeaders(id string, createdAt time.Time, stored []byte) (broker.Headers, error) {
	headers := broker.Headers{
		{Name: broker.HeaderID, Value: []byte(id)},
		{Name: broker.HeaderCreatedAt, Value: createdAt.UTC().AppendFormat(make([]byte, 0, 27), time.RFC3339Nano)},
	}
	if stored == nil {
		return headers, nil
	}
	var values map[string]json.RawMessage
	if err := json.Unmarshal(stored, &values); err != nil {
		return nil, fmt.Errorf("the headers of message %s: %w", id, err)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := values[name]
		var text string
		if string(value) == "null" {
			value = nil
		} else if json.Unmarshal(value, &text) == nil {
			value = []byte(text)
		}
		headers = append(headers, broker.Header{Name: name, Value: value})
	}
	return headers, nil
}

// sample reads what the horizon needs. durable is a stamp already known to be durable.
func (s store) sample(ctx context.Context, durable int64) (identity string, sm sample, err error) {
	err = s.transact(ctx, "list the outbox's writers", func(batch *pgx.Batch) {
		queueIdentity(batch, &identity)
		batch.Queue(selectLastStamp, durable).QueryRow(func(row pgx.Row) error { return row.Scan(&sm.lastStamp) })
		batch.Queue(selectWriters).QueryRow(func(row pgx.Row) error { return row.Scan(&sm.active, &sm.prepared) })
	})
	return identity, sm, err
}

func (s store) markPublished(ctx context.Context, rows []pending) error {
	stamps, ids := make([]int64, len(rows)), make([]pgtype.UUID, len(rows))
	for i, p := range rows {
		stamps[i], ids[i] = p.stamp, p.id
	}
	return s.transact(ctx, "mark messages as published", func(batch *pgx.Batch) {
		batch.Queue(deletePublished, stamps, ids)
	})
}

// missed returns the lowest pending stamp below floor, if there is one.
func (s store) missed(ctx context.Context, floor int64) (identity string, stamp pgtype.Int8, err error) {
	err = s.transact(ctx, "sweep the outbox", func(batch *pgx.Batch) {
		queueIdentity(batch, &identity)
		batch.Queue(selectMissed, floor).QueryRow(func(row pgx.Row) error { return row.Scan(&stamp) })
	})
	return identity, stamp, err
}

// releaseDue makes scheduled messages pending, and reports whether more may be due.
func (s store) releaseDue(ctx context.Context) (more bool, err error) {
	err = s.transact(ctx, "release scheduled messages", func(batch *pgx.Batch) {
		batch.Queue(releaseDue, batchRows).Exec(func(tag pgconn.CommandTag) error {
			more = tag.RowsAffected() == batchRows
			return nil
		})
	})
	return more, err
}
