package cli

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type outputFlags struct {
	JSON bool `help:"Print one JSON object a line." name:"json"`
}

type dryRunFlag struct {
	DryRun bool `help:"Show what would be done, and change nothing."`
}

// report prints a line: value as JSON if that was asked for, and otherwise text.
func report[Value any](env *environment, flags outputFlags, value Value, text string) (err error) {
	if flags.JSON {
		return json.NewEncoder(env.stdout).Encode(value)
	}
	_, err = fmt.Fprintln(env.stdout, text)
	return err
}

// named is how JSON names a message.
type named struct {
	ID    string  `json:"id"`
	Topic string  `json:"topic"`
	Key   *string `json:"key"`
	// KeyBytes stands in for a key that is not text.
	KeyBytes []byte `json:"key_bytes,omitempty"`
}

func name(id, topic string, key []byte) named {
	n := named{ID: id, Topic: topic}
	if !utf8.Valid(key) {
		n.KeyBytes = key
	} else if key != nil {
		n.Key = new(string(key))
	}
	return n
}

func (n named) String() string {
	text := printable(n.ID, 1100) + "  topic=" + printable(n.Topic, 260)
	if n.Key != nil {
		return text + " key=" + printable(*n.Key, 100)
	} else if n.KeyBytes != nil {
		return text + " key=" + printable(string(n.KeyBytes), 100)
	}
	return text
}

// printable cuts text to about so many bytes, and quotes it unless it is one plain
// word. So nothing in a message can steer a terminal or pass for another line.
func printable(text string, most int) string {
	if len(text) > most {
		text = text[:most] + "..."
	}
	odd := func(r rune) bool { return !unicode.IsPrint(r) || r == ' ' || r == '"' || r == utf8.RuneError }
	if text == "" || strings.ContainsFunc(text, odd) {
		return strconv.Quote(text)
	}
	return text
}

func messages(n int) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}
