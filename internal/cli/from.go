package cli

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/onceward/onceward/inbox"
)

// startFlag is the value of --from.
type startFlag struct{ inbox.Start }

// RFC 3339, and the forms in which psql and date print a time.
var timeLayouts = []string{time.RFC3339, "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04Z07:00"}

func (f *startFlag) UnmarshalText(text []byte) error {
	value := strings.TrimSpace(string(text))
	switch strings.ToLower(value) {
	case "earliest":
		f.Start = inbox.Start{}
		return nil
	case "latest":
		f.Start = inbox.Latest()
		return nil
	}
	if age, ok := parseAge(strings.ToLower(value)); ok {
		f.Start = inbox.Ago(age)
		return nil
	}
	for _, layout := range timeLayouts {
		if at, err := time.Parse(layout, strings.Replace(strings.ToUpper(value), " ", "T", 1)); err == nil {
			f.Start = inbox.Since(at)
			return nil
		}
	}
	return fmt.Errorf("%q is not earliest, latest, a time with its zone (2026-01-31T09:00:00Z) or an age (90m, 7d)", value)
}

var days = regexp.MustCompile(`^\d+(\.\d+)?d`)

// parseAge reads a duration that may start with a number of days.
func parseAge(text string) (time.Duration, bool) {
	age, err := time.ParseDuration(days.ReplaceAllStringFunc(text, func(match string) string {
		n, _ := strconv.ParseFloat(strings.TrimSuffix(match, "d"), 64)
		return strconv.FormatFloat(24*n, 'f', -1, 64) + "h"
	}))
	// A bare 0 could mean offset 0, the very opposite of no age.
	return age, err == nil && age > 0
}
