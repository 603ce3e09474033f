// Package fields spells a message's key and headers as named fields, for brokers
// that have no place for them, or not for all of them. Brokers store these
// fields, and docs/brokers.md describes them, so the format is fixed.
package fields

import (
	"iter"
	"net/url"
	"strings"

	"github.com/onceward/onceward/broker"
)

const (
	key          = "key"
	header       = "h:" // and its name
	absentHeader = "n:" // and the name of one that has no value
)

// Of yields the fields for a key and headers.
func Of(messageKey []byte, headers broker.Headers) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		if messageKey != nil && !yield(key, messageKey) {
			return
		}
		for _, h := range headers {
			prefix := header
			if h.Value == nil {
				prefix = absentHeader
			}
			if !yield(prefix+h.Name, h.Value) {
				return
			}
		}
	}
}

// Set puts a field into m, unless it is of no known kind.
func Set(m *broker.Message, name, value string) {
	if name == key {
		m.Key = []byte(value)
	} else if name, ok := strings.CutPrefix(name, header); ok {
		m.Headers = append(m.Headers, broker.Header{Name: name, Value: []byte(value)})
	} else if name, ok := strings.CutPrefix(name, absentHeader); ok {
		m.Headers = append(m.Headers, broker.Header{Name: name})
	}
}

// Encode writes the fields in order, as a URL's query. That is ASCII without control characters.
func Encode(messageKey []byte, headers broker.Headers) string {
	var text strings.Builder
	for name, value := range Of(messageKey, headers) {
		if text.Len() > 0 {
			text.WriteByte('&')
		}
		text.WriteString(url.QueryEscape(name))
		text.WriteByte('=')
		text.WriteString(url.QueryEscape(string(value)))
	}
	return text.String()
}

// Decode undoes [Encode]. It passes over a field that is malformed.
func Decode(m *broker.Message, text string) {
	for field := range strings.SplitSeq(text, "&") {
		name, value, _ := strings.Cut(field, "=")
		name, nameErr := url.QueryUnescape(name)
		value, valueErr := url.QueryUnescape(value)
		if nameErr == nil && valueErr == nil {
			Set(m, name, value)
		}
	}
}
