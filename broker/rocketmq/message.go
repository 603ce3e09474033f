package rocketmq

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/fields"
)

// The properties for what RocketMQ has no place for.
const (
	// fieldsProperty holds a key or headers that a property cannot.
	fieldsProperty = "onceward-fields"
	// bodyProperty says that the body only stands in for a payload that is "absent" or "empty".
	bodyProperty = "onceward-body"
)

// maxProperties leaves room, within RocketMQ's 32,767 bytes, for what the broker adds.
const maxProperties = 32_000

// messageGroup is where RocketMQ's gRPC clients put the key of an ordered message.
const messageGroup = "__SHARDINGKEY"

// systemLike matches the names that RocketMQ uses, or may come to. A header DELAY must not delay its message.
var systemLike = regexp.MustCompile(`^([A-Z][A-Z0-9_]*$|__|onceward-)`)

// hidden are the properties that are no headers: those of the broker and its clients, and ours.
var hidden = []string{
	primitive.PropertyUniqueClientMessageIdKeyIndex, primitive.PropertyShardingKey, messageGroup, primitive.PropertyTags,
	primitive.PropertyMinOffset, primitive.PropertyMaxOffset, primitive.PropertyWaitStoreMsgOk, primitive.PropertyCluster,
	primitive.PropertyMsgRegion, primitive.PropertyTraceSwitch, fieldsProperty, bodyProperty,
}

// fits reports whether text survives as a property's name or value, which has no escapes.
func fits(text string) bool {
	return text != "" && utf8.ValidString(text) && !strings.ContainsAny(text, "\x01\x02")
}

func encode(m *broker.Message, queue *primitive.MessageQueue) (*primitive.Message, error) {
	properties := make(map[string]string, len(m.Headers)+2)
	var awkward broker.Message
	for _, h := range m.Headers {
		name, value := h.Name, string(h.Value)
		if name == broker.HeaderTag {
			name = primitive.PropertyTags
		}
		if _, repeated := properties[name]; repeated || !fits(name) || !fits(value) || systemLike.MatchString(h.Name) {
			awkward.Headers = append(awkward.Headers, h)
		} else {
			properties[name] = value
		}
	}
	if key := string(m.Key); fits(key) {
		properties[primitive.PropertyShardingKey] = key
	} else {
		awkward.Key = m.Key
	}
	if text := fields.Encode(awkward.Key, awkward.Headers); text != "" {
		properties[fieldsProperty] = text
	}
	if fits(m.ID) {
		properties[primitive.PropertyUniqueClientMessageIdKeyIndex] = m.ID
	}
	body := m.Payload
	if body == nil {
		body, properties[bodyProperty] = []byte{0}, "absent"
	} else if len(body) == 0 {
		body, properties[bodyProperty] = []byte{0}, "empty"
	}

	size := 0
	for name, value := range properties {
		size += len(name) + len(value) + 2
	}
	if size > maxProperties {
		return nil, fmt.Errorf("%w: its key and headers take %d bytes, over RocketMQ's limit of %d", broker.ErrRefused, size, maxProperties)
	}
	encoded := &primitive.Message{Topic: queue.Topic, Queue: queue, Body: body}
	encoded.WithProperties(properties)
	return encoded, nil
}

func decode(topic string, stored *primitive.MessageExt) broker.Delivery {
	properties := stored.GetProperties()
	m := broker.Message{ID: stored.MsgId, Topic: topic, Payload: stored.Body}
	if key := cmp.Or(properties[primitive.PropertyShardingKey], properties[messageGroup], properties[primitive.PropertyKeys]); key != "" {
		m.Key = []byte(key)
	}
	switch properties[bodyProperty] {
	case "absent":
		m.Payload = nil
	case "empty":
		m.Payload = []byte{}
	}
	tag, awkward := properties[primitive.PropertyTags], properties[fieldsProperty]
	for _, name := range hidden {
		delete(properties, name)
	}
	if tag != "" {
		properties[broker.HeaderTag] = tag
	}
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		m.Headers = append(m.Headers, broker.Header{Name: name, Value: []byte(properties[name])})
	}
	fields.Decode(&m, awkward)
	return broker.Delivery{Message: m, Offset: offsetOf(stored), Time: time.UnixMilli(stored.StoreTimestamp)}
}
