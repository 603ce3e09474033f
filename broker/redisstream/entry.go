package redisstream

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/fields"
	"github.com/onceward/onceward/internal/pgtext"
)

// entryID is the id of an entry: milliseconds, and a number within them.
type entryID struct{ ms, seq uint64 }

func parseID(text string) (id entryID) {
	ms, seq, _ := strings.Cut(text, "-")
	id.ms, _ = strconv.ParseUint(ms, 10, 64)
	id.seq, _ = strconv.ParseUint(seq, 10, 64)
	return id
}

func (id entryID) String() string { return fmt.Sprintf("%d-%d", id.ms, id.seq) }

func (id entryID) before(other entryID) bool {
	return cmp.Or(cmp.Compare(id.ms, other.ms), cmp.Compare(id.seq, other.seq)) < 0
}

const (
	perMilli = 1_000_000
	// beyond is the offset of every id that is too high to have its own. Only a producer that makes up ids gets there.
	beyond = math.MaxInt64 - 1
)

// offset is the id with six digits for its second part. Where those are too few it
// is rounded down, so a group that resumes from it reads more again and skips nothing.
func (id entryID) offset() int64 {
	if id.ms >= beyond/perMilli {
		return beyond
	}
	return int64(id.ms*perMilli + min(id.seq, perMilli-1))
}

// idBefore returns the id that a group has last read when it stands at a position.
func idBefore(position int64) entryID {
	offset := uint64(max(position-1, 0))
	return entryID{offset / perMilli, offset % perMilli}
}

// An entry of ours starts with this field, whose value is the version of the format.
const marker, version, payloadField = "onceward", "1", "payload"

func addCommand(m *broker.Message) []any {
	args := append(make([]any, 0, 9+2*len(m.Headers)), "XADD", m.Topic, "*", marker, version)
	for name, value := range fields.Of(m.Key, m.Headers) {
		args = append(args, name, value)
	}
	if m.Payload != nil {
		args = append(args, payloadField, m.Payload)
	}
	return args
}

// entry is an entry as Redis returns it. The client's own type would lose the order of its fields.
type entry struct {
	id     string
	fields []string // names and values in turn
}

// entriesOf reads a list of entries.
func entriesOf(reply any) (entries []entry) {
	list, _ := reply.([]any)
	for _, item := range list {
		if pair, ok := item.([]any); ok && len(pair) == 2 {
			values, _ := pair[1].([]any)
			e := entry{fields: make([]string, len(values))}
			e.id, _ = pair[0].(string)
			for i, value := range values {
				e.fields[i], _ = value.(string)
			}
			entries = append(entries, e)
		}
	}
	return entries
}

func (e entry) size() (bytes int) {
	for _, field := range e.fields {
		bytes += len(field)
	}
	return bytes
}

func (e entry) delivery(topic string, now time.Time) broker.Delivery {
	id := parseID(e.id)
	d := broker.Delivery{Message: broker.Message{ID: e.id, Topic: topic}, Offset: id.offset(), Time: time.UnixMilli(int64(id.ms))}
	if d.Offset == beyond || d.Time.Year() < 2017 { // before there were streams, so the id is made up
		d.Time = now
	}
	if len(e.fields) < 2 || e.fields[0] != marker || e.fields[1] != version {
		d.Payload = e.object()
		return d
	}
	for i := 2; i+1 < len(e.fields); i += 2 {
		if name, value := e.fields[i], e.fields[i+1]; name == payloadField {
			d.Payload = []byte(value)
		} else {
			fields.Set(&d.Message, name, value)
		}
	}
	return d
}

// object returns another producer's fields as a JSON object. A value that is not text becomes {"base64": "..."}.
func (e entry) object() []byte {
	text := []byte{'{'}
	for i := 0; i+1 < len(e.fields); i += 2 {
		name, _ := json.Marshal(e.fields[i]) // strings and bytes always can be
		value, _ := json.Marshal(e.fields[i+1])
		if !pgtext.Valid(e.fields[i+1]) {
			value, _ = json.Marshal(map[string][]byte{"base64": []byte(e.fields[i+1])})
		}
		if i > 0 {
			text = append(text, ',')
		}
		text = append(append(append(text, name...), ':'), value...)
	}
	return append(text, '}')
}
