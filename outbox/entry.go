package outbox

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/parking"
)

// entry is a message that waits to be published: pending, scheduled or parked.
type entry struct {
	id      pgtype.UUID
	size    int32
	message broker.Message
	// orphan means that the outbox row is gone: removed with its triggers off.
	orphan bool

	stamp     int64
	at        time.Time // when it was stamped, or fell due
	scheduled bool

	lane     parking.Lane // valid if it is parked
	attempts int
}

func (e *entry) keyLane() parking.Lane {
	return parking.KeyLane("", e.message.Topic, e.message.Key, e.message.ID)
}

// A query for entries selects stamp and at, entryColumns from p and joinMessage, and
// as many of scheduled, lane and attempts as it needs. So does onceward.read_pending.
const (
	entryColumns = `p.id, p.size, o.topic,
    coalesce(o.key_bytes, convert_to(o.key, 'UTF8')),
    coalesce(o.payload_bytes, convert_to(o.payload::text, 'UTF8')),
    convert_to(o.headers::text, 'UTF8'), o.created_at, o.deliver_at, o.caused_at`

	// The setval makes the rows durable, as in onceward.read_pending.
	joinMessage = `
LEFT JOIN LATERAL (SELECT * FROM onceward.outbox WHERE id = p.id OFFSET 0) o ON true
WHERE (SELECT setval('onceward.flush', 1)) = 1`
)

func scanEntries(entries *[]entry) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		if err := rows.Err(); err != nil { // asking such rows for their columns would panic
			return err
		}
		var (
			e                              entry
			topic, key, payload, headers   pgtype.DriverBytes // valid until the next row
			createdAt, deliverAt, causedAt pgtype.Timestamptz
			kept                           arena
		)
		columns := []any{
			&e.stamp, &e.at, &e.id, &e.size, &topic, &key, &payload, &headers, &createdAt, &deliverAt, &causedAt,
			&e.scheduled, &e.lane, &e.attempts,
		}
		_, err := pgx.ForEachRow(rows, columns[:len(rows.FieldDescriptions())], func() (err error) {
			m := &e.message
			if m.Topic != string(topic) {
				m.Topic = string(topic)
			}
			m.ID, m.Key, m.Payload, e.orphan = uuid.UUID(e.id.Bytes).String(), kept.copy(key), kept.copy(payload), topic == nil
			m.Headers, err = wireHeaders(&kept, m.ID, createdAt.Time, deliverAt.Time, causedAt.Time, headers)
			*entries = append(*entries, e)
			return err
		})
		return err
	}
}

// arena copies many small slices with few allocations.
type arena struct{ block []byte }

func (a *arena) copy(b []byte) []byte {
	if len(b) == 0 {
		return bytes.Clone(b) // nil stays nil
	}
	if cap(a.block)-len(a.block) < len(b) {
		a.block = make([]byte, 0, max(len(b), min(2*cap(a.block)+512, 128<<10)))
	}
	a.block = append(a.block, b...)
	return slices.Clip(a.block[len(a.block)-len(b):])
}

// wireHeaders returns Onceward's own headers and then the stored ones, by name.
// A number or boolean travels as its JSON text, and null as a header without a value.
func wireHeaders(kept *arena, id string, createdAt, deliverAt, causedAt time.Time, stored []byte) (broker.Headers, error) {
	format := func(t time.Time) []byte {
		return kept.copy(t.UTC().AppendFormat(make([]byte, 0, 32), time.RFC3339Nano))
	}
	headers := broker.Headers{{Name: broker.HeaderID, Value: kept.copy([]byte(id))}, {Name: broker.HeaderCreatedAt, Value: format(createdAt)}}
	if deliverAt.After(createdAt) {
		headers = append(headers, broker.Header{Name: broker.HeaderDeliverAt, Value: format(deliverAt)})
	}
	if !causedAt.IsZero() {
		headers = append(headers, broker.Header{Name: broker.HeaderCausedAt, Value: format(causedAt)})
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

// takeEntries is the start of a WITH clause. After a query named given, which
// has id, stamp and scheduled, it deletes those entries that are pending or scheduled.
// The id is compared because a stamp read before a failover may now be another message's.
const takeEntries = `
pending AS (
    DELETE FROM onceward.pending
    WHERE stamp = ANY (ARRAY(SELECT stamp FROM given WHERE NOT scheduled)) AND (id IN (SELECT id FROM given)) IS TRUE RETURNING id
), scheduled AS (
    DELETE FROM onceward.scheduled WHERE id = ANY (ARRAY(SELECT id FROM given WHERE scheduled)) RETURNING id
)`

// addresses returns what takeEntries needs to find entries. A parked one has the stamp 0.
func addresses(entries []entry) (ids []pgtype.UUID, stamps []int64, scheduled []bool) {
	ids, stamps, scheduled = make([]pgtype.UUID, len(entries)), make([]int64, len(entries)), make([]bool, len(entries))
	for i := range entries {
		e := &entries[i]
		ids[i], stamps[i], scheduled[i] = e.id, e.stamp, e.scheduled
	}
	return ids, stamps, scheduled
}
