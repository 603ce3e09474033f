package cli

import (
	"errors"
	"strings"

	"github.com/google/uuid"

	"github.com/onceward/onceward/internal/parking"
)

// selection picks parked messages. Its variables have names of their own, or the
// ONCEWARD_TOPIC of a running consumer would select messages to discard.
type selection struct {
	IDs   []string    `arg:"" optional:"" name:"id" help:"Message ids."`
	Topic selector    `help:"Only messages of this topic." placeholder:"NAME" env:"ONCEWARD_SELECT_TOPIC"`
	Key   keySelector `help:"Only messages with this key." placeholder:"KEY" env:"ONCEWARD_SELECT_KEY"`
	Error selector    `help:"Only messages whose error holds this text, in any case." placeholder:"TEXT" env:"ONCEWARD_SELECT_ERROR"`
}

var errRepeated = errors.New("give it once: run the command again for another")

// selector is the value of a flag that narrows a selection. It may not be empty,
// as from an unset shell variable, which would select everything.
type selector string

func (s *selector) UnmarshalText(text []byte) error {
	if *s != "" {
		return errRepeated
	} else if *s = selector(strings.TrimSpace(string(text))); *s == "" {
		return errors.New("it is empty")
	}
	return nil
}

// keySelector is taken as it is typed, since a key may be empty or hold spaces.
type keySelector struct{ bytes []byte }

func (s *keySelector) UnmarshalText(text []byte) error {
	if s.bytes != nil {
		return errRepeated
	}
	s.bytes = append([]byte{}, text...)
	return nil
}

func (s selection) filter() parking.Filter {
	f := parking.Filter{Topic: string(s.Topic), Key: s.Key.bytes, Error: string(s.Error)}
	for _, id := range s.IDs {
		f.IDs = append(f.IDs, spellings(id)...)
	}
	return f
}

// spellings returns the ids that a typed one may stand for.
func spellings(id string) []string {
	trimmed := strings.TrimSpace(id)
	if parsed, err := uuid.Parse(trimmed); err == nil {
		return []string{id, trimmed, parsed.String()}
	}
	return []string{id, trimmed}
}

// change is the flags of a command that changes parked messages.
type change struct {
	selection
	All bool `help:"Every parked message." env:"ONCEWARD_SELECT_ALL"`
	dryRunFlag
	outputFlags
}

func (c change) check() error {
	f := c.filter()
	switch {
	case c.All && len(f.IDs) > 0:
		return usageError{errors.New("give ids or --all, not both")}
	case !c.All && len(f.IDs) == 0 && f.Topic == "" && f.Key == nil && f.Error == "":
		return usageError{errors.New("say which messages: ids, --key, --topic, --error or --all")}
	}
	return nil
}
