package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// tagsFlag is the value of --tag. It also takes RocketMQ's forms: a || b, and * for all.
type tagsFlag []string

func (f *tagsFlag) Decode(ctx *kong.DecodeContext) error {
	var list string
	if err := ctx.Scan.PopValueInto("tag", &list); err != nil {
		return err
	}
	before := len(*f)
	for tag := range strings.SplitSeq(strings.ReplaceAll(list, "||", ","), ",") {
		if tag = strings.TrimSpace(tag); tag != "" {
			*f = append(*f, tag)
		}
	}
	if len(*f) == before {
		return errors.New("it names no tag")
	}
	return nil
}

func (f tagsFlag) filter() []string {
	if slices.Contains(f, "*") {
		return nil
	}
	return f
}
