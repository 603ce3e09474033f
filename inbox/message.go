package inbox

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/pgtext"
)

// Message is a message as a handler gets it. A handler must not change its
// bytes, since it may be given them again.
type Message struct {
	// ID is the header "id" or "ce_id", or the broker's own id, or else the
	// message's place in the log. One that is not text, or is longer than 1,024
	// bytes, is replaced by "sha256:" and its hash.
	ID    string
	Topic string
	// Key is nil if the message has none.
	Key []byte
	// Payload is nil for a tombstone.
	Payload []byte
	// Headers leaves out "id" and "created_at" where they became ID and CreatedAt.
	Headers broker.Headers
	// CreatedAt is when the message was enqueued, or else the broker's timestamp.
	CreatedAt time.Time
	// Attempt is 1, plus the times that this process has seen the message fail on its own.
	Attempt int
}

// item is a message on its way through the consumer.
type item struct {
	Message
	fingerprint pgtype.Int8
	// unfit is why the message cannot be handled, if that is known beforehand.
	unfit error
	// alone is set once the message has failed: it gets a transaction to itself.
	alone bool

	run   *run
	index int // within run
}

var errNoID = errors.New("the message has no id: say where to find one with --id-from or Consumer.IDFrom")

// newItem identifies a delivery. idFrom may be nil.
func newItem(partition string, d *broker.Delivery, idFrom func(broker.Message) (string, error)) item {
	it := item{Message: Message{Topic: d.Topic, Key: d.Key, Payload: d.Payload, CreatedAt: d.Time, Attempt: 1}}

	var idHeader []byte
	if idFrom != nil {
		it.unfit = catchPanic(func() (err error) { it.ID, err = idFrom(d.Message); return err })
		if it.unfit == nil && it.ID == "" {
			it.unfit = errors.New("the message's id is empty")
		}
	} else {
		idHeader = d.Headers.Get(broker.HeaderID)
		it.ID = cmp.Or(string(idHeader), string(d.Headers.Get("ce_id")), d.ID)
		it.fingerprint = pgtype.Int8{Int64: fingerprint(d.Key, d.Payload), Valid: true}
		if it.ID == "" && d.Offset < 0 {
			it.unfit = errNoID
		}
	}
	if it.ID == "" || it.unfit != nil { // for an unfit message, this only names it in the log
		it.ID = partition + "/" + strconv.FormatInt(d.Offset, 10)
	}
	it.ID = storableID(it.ID)
	it.alone = it.unfit != nil

	createdAt, err := time.Parse(time.RFC3339Nano, string(d.Headers.Get(broker.HeaderCreatedAt)))
	if err == nil {
		it.CreatedAt = createdAt
	} else if year := d.Time.Year(); year < 1 || year > 9999 { // PostgreSQL could refuse it
		it.CreatedAt = time.Unix(0, 0)
	}
	it.Headers = slices.DeleteFunc(d.Headers, func(h broker.Header) bool {
		return h.Name == broker.HeaderID && len(idHeader) > 0 || h.Name == broker.HeaderCreatedAt && err == nil
	})
	return it
}

// storableID returns id, or its hash if the inbox could not hold it.
// onceward.claim does the same for long ids.
func storableID(id string) string {
	if len(id) <= 1024 && pgtext.Valid(id) {
		return id
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(id)))
}

// fingerprint hashes each of key and payload after its length, or -1 if it is
// absent. The result is stored, so this format is fixed.
func fingerprint(key, payload []byte) int64 {
	hash := sha256.New()
	var buf [sha256.Size]byte
	for _, part := range [][]byte{key, payload} {
		length := int64(len(part))
		if part == nil {
			length = -1
		}
		hash.Write(binary.BigEndian.AppendUint64(buf[:0], uint64(length)))
		hash.Write(part)
	}
	return int64(binary.BigEndian.Uint64(hash.Sum(buf[:0])))
}
