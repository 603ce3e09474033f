package inbox

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/onceward/onceward/internal/pgtext"
)

// Shorter values give little away, and would match all over an error's own words.
const minRedacted = 4

// printed matches the forms in which a whole payload is printed, other than as it came.
var printed = regexp.MustCompile(strings.Join([]string{
	`[{\[]\\*".*[}\]]`,                       // JSON, however it is spaced and escaped
	`\\x[0-9a-f]{8,}`,                        // bytea
	`(0x[0-9a-f]{1,2}, ){3,}0x[0-9a-f]{1,2}`, // []byte with %#v
	`\[(\d{1,3} ){3,}\d{1,3}\]`,              // and with %v
}, "|"))

// redact returns an error's text for the log, without the batch's payloads or
// the values in them. Errors quote their input freely, as in
// `invalid input syntax for type integer: "..."`.
func redact(text string, batch []*item) string {
	var payloads, values []string
	for _, it := range batch {
		payloads = append(payloads, string(it.Payload))
		decoder := json.NewDecoder(bytes.NewReader(it.Payload))
		decoder.UseNumber()
		var document any
		if decoder.Decode(&document) == nil {
			values = appendValues(values, document)
		}
	}
	// From the widest to the narrowest, since hiding a part makes the whole unrecognisable.
	wide := slices.Concat(payloads, slices.DeleteFunc(slices.Clone(values), func(v string) bool { return !printed.MatchString(v) }))
	return pgtext.ClipError(hide(printed.ReplaceAllString(hide(text, wide), "[payload]"), values))
}

// hide replaces secrets in text, as they are or quoted.
func hide(text string, secrets []string) string {
	secrets = slices.DeleteFunc(secrets, func(s string) bool { return len(s) < minRedacted })
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })

	var pairs []string
	for _, secret := range secrets {
		quoted := strconv.Quote(secret)
		pairs = append(pairs, secret, "[payload]", quoted[1:len(quoted)-1], "[payload]")
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func appendValues(values []string, document any) []string {
	switch node := document.(type) {
	case string:
		return append(values, node)
	case json.Number:
		return append(values, node.String())
	case []any:
		for _, child := range node {
			values = appendValues(values, child)
		}
	case map[string]any:
		for _, child := range node {
			values = appendValues(values, child)
		}
	}
	return values
}
