package rabbitmq

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/fields"
)

// The headers for what AMQP has no place for.
const (
	keyHeader       = "onceward-key"
	tombstoneHeader = "onceward-tombstone"
	// fieldsHeader holds the headers that RabbitMQ would act on, change or refuse.
	fieldsHeader = "onceward-fields"
)

// counters are headers that change with each delivery.
var counters = []string{"x-delivery-count", "x-acquired-count"}

// frameReserve is room for the other properties, and for what the server adds. A
// frame that has outgrown the limit on its way would end every consumer's connection.
const frameReserve = 2048

func encode(m *broker.Message, now time.Time, frameSize int) (amqp.Publishing, error) {
	table := make(amqp.Table, len(m.Headers)+1)
	var awkward broker.Headers
	size := 0
	put := func(name, value string) { table[name], size = value, size+len(name)+len(value)+6 }
	for _, h := range m.Headers {
		_, repeated := table[h.Name]
		if repeated || h.Value == nil || len(h.Name) > maxName || h.Name == "CC" || h.Name == "BCC" || h.Name == "x-death" ||
			slices.Contains(counters, h.Name) || strings.HasPrefix(h.Name, "onceward-") {
			awkward = append(awkward, h)
		} else {
			put(h.Name, string(h.Value))
		}
	}
	if m.Key != nil {
		put(keyHeader, string(m.Key))
	}
	if m.Payload == nil {
		put(tombstoneHeader, "true")
	}
	if awkward != nil {
		put(fieldsHeader, fields.Encode(nil, awkward))
	}
	if room := frameSize - frameReserve; frameSize > 0 && size > room {
		return amqp.Publishing{}, fmt.Errorf("%w: its key and headers take %d bytes, and RabbitMQ's frame_max leaves room for %d", broker.ErrRefused, size, room)
	} else if len(m.ID) > maxName {
		return amqp.Publishing{}, fmt.Errorf("%w: its id takes more than %d bytes", broker.ErrRefused, maxName)
	}
	return amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: m.ID, Timestamp: now, Headers: table, Body: m.Payload}, nil
}

func decode(topic string, d *amqp.Delivery, now time.Time) broker.Delivery {
	m := broker.Message{ID: d.MessageId, Topic: topic, Payload: d.Body}
	if m.Payload == nil {
		m.Payload = []byte{}
	}
	if d.RoutingKey != topic {
		m.Headers = append(m.Headers, broker.Header{Name: "routing_key", Value: []byte(d.RoutingKey)})
	}
	for _, property := range [][2]string{
		{"content_type", d.ContentType}, {"content_encoding", d.ContentEncoding}, {"correlation_id", d.CorrelationId},
		{"reply_to", d.ReplyTo}, {"type", d.Type}, {"app_id", d.AppId},
	} {
		if property[1] != "" {
			m.Headers = append(m.Headers, broker.Header{Name: property[0], Value: []byte(property[1])})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.Headers)) {
		switch value := text(d.Headers[name]); {
		case name == keyHeader:
			m.Key = value
		case name == tombstoneHeader && len(d.Body) == 0:
			m.Payload = nil
		case name != fieldsHeader && !slices.Contains(counters, name):
			m.Headers = append(m.Headers, broker.Header{Name: name, Value: value})
		}
	}
	if awkward, ok := d.Headers[fieldsHeader].(string); ok {
		fields.Decode(&m, awkward)
	}
	// The timestamp is the producer's, if any, and some put milliseconds where seconds belong.
	if d.Timestamp.Unix() > 0 && d.Timestamp.Before(now) {
		now = d.Timestamp
	}
	return broker.Delivery{Message: m, Offset: -1, Time: now}
}

// text returns a value of an AMQP table as a header's. What is not a string becomes JSON.
func text(value any) []byte {
	switch value := value.(type) {
	case nil:
		return nil
	case string:
		return []byte(value)
	case []byte:
		return value
	}
	if encoded, err := json.Marshal(value); err == nil {
		return encoded
	}
	return fmt.Append(nil, value) // such as NaN
}
