// Package shown puts messages and what they hold before an operator. Nothing
// that it returns can steer a terminal or a shell, or pass for another line.
package shown

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Name is how JSON and text name a message.
type Name struct {
	ID    string  `json:"id"`
	Topic string  `json:"topic"`
	Key   *string `json:"key"`
	// KeyBytes stands in for a key that is not text.
	KeyBytes []byte `json:"key_bytes,omitempty"`
}

// NewName takes a nil key for none.
func NewName(id, topic string, key []byte) Name {
	n := Name{ID: id, Topic: topic}
	n.Key, n.KeyBytes = TextOrBytes(key)
	return n
}

// TextOrBytes returns b as text if JSON can hold that, and otherwise as it is. For nil, both are nil.
func TextOrBytes(b []byte) (*string, []byte) {
	if b == nil || !utf8.Valid(b) {
		return nil, b
	}
	return new(string(b)), nil
}

func (n Name) String() string {
	text := Word(n.ID, 1100) + "  topic=" + Word(n.Topic, 260)
	if n.Key != nil {
		return text + " key=" + Word(*n.Key, 100)
	} else if n.KeyBytes != nil {
		return text + " key=" + Word(string(n.KeyBytes), 100)
	}
	return text
}

func unprintable(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError }

// Word cuts text to about so many bytes, and quotes it unless it is one plain word.
func Word(text string, most int) string {
	if len(text) > most {
		text = text[:most] + "..."
	}
	if text == "" || strings.ContainsAny(text, ` "`) || strings.ContainsFunc(text, unprintable) {
		return strconv.Quote(text)
	}
	return text
}

// Line returns text as it is, unless it has to be quoted to stay one harmless line.
func Line(text string) string {
	if strings.ContainsFunc(text, unprintable) {
		return strconv.Quote(text)
	}
	return text
}

var plain = regexp.MustCompile(`^[\w@%+:,./-]+$`)

// Argument quotes text for a command that is to be pasted into a shell.
func Argument(text string) string {
	if plain.MatchString(text) {
		return text
	} else if !strings.ContainsFunc(text, unprintable) {
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	var escaped strings.Builder
	for _, b := range []byte(text) {
		fmt.Fprintf(&escaped, `\x%02x`, b)
	}
	return "$'" + escaped.String() + "'"
}

// Count returns a number and a noun, in the plural unless it is 1.
func Count[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Age returns a duration in the flags' own form, to about two figures.
func Age(d time.Duration) string {
	const day = 24 * time.Hour
	units := []struct {
		size time.Duration
		name string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}}
	for i, unit := range units {
		if d < unit.size {
			continue
		}
		text := fmt.Sprintf("%d%s", d/unit.size, unit.name)
		if rest := d % unit.size; i+1 < len(units) && rest >= units[i+1].size {
			text += fmt.Sprintf("%d%s", rest/units[i+1].size, units[i+1].name)
		}
		return text
	}
	return fmt.Sprintf("%dms", max(d.Milliseconds(), 0))
}

// Seconds is a duration, which JSON holds as a number of seconds.
type Seconds float64

func (s Seconds) String() string { return Age(time.Duration(float64(s) * float64(time.Second))) }

// EscapeJSON also escapes the characters that the package json leaves, and that a terminal would act on.
func EscapeJSON(encoded []byte) []byte {
	if !bytes.ContainsFunc(encoded, unprintable) {
		return encoded
	}
	var escaped []byte
	for _, r := range string(encoded) {
		if r < ' ' || !unprintable(r) { // the first are between values
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}
