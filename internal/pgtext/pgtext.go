// Package pgtext knows what PostgreSQL's type text can hold.
package pgtext

import (
	"strings"
	"unicode/utf8"
)

// Valid reports whether s is UTF-8 without NUL.
func Valid(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

// ClipError cuts an error's text to what is kept of it, as valid UTF-8.
func ClipError(text string) string {
	const most = 4000
	return strings.ToValidUTF8(text[:min(len(text), most)], "\uFFFD")
}
