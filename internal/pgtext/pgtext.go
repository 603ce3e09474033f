// Package pgtext knows what PostgreSQL's type text can hold.
package pgtext

import (
	"strings"
	"unicode/utf8"
)

// Valid reports whether s is UTF-8 without NUL.
func Valid(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }
