package cli

import (
	"strings"

	"github.com/alecthomas/kong"
)

// topicsFlag is the value of --topic.
type topicsFlag []string

// Decode takes the flag's value and the words that follow it. It leaves a
// misplaced connection string to the parser, whose error hides the password.
func (f *topicsFlag) Decode(ctx *kong.DecodeContext) error {
	for {
		var list string
		if err := ctx.Scan.PopValueInto("topic", &list); err != nil {
			return err
		}
		for topic := range strings.SplitSeq(list, ",") {
			if topic = strings.TrimSpace(topic); topic != "" {
				*f = append(*f, topic)
			}
		}
		if next := ctx.Scan.Peek(); !next.IsValue() || strings.ContainsAny(next.String(), "@=") {
			return nil
		}
	}
}
