package broker

import (
	"context"
	"errors"
)

// Publisher sends messages to a broker.
type Publisher interface {
	// Publish sends msgs and returns one outcome for each, in the same order.
	// nil means that the broker has stored the message as durably as it can.
	// After an error the message may or may not be stored.
	//
	// No message is stored before an earlier one of the same topic and key, so
	// when one fails, the later ones of its key fail too.
	//
	// Publish returns soon after ctx ends, whatever the broker does.
	Publish(ctx context.Context, msgs []Message) []error
}

// The classes of error that an adapter reports, to be tested with [errors.Is].
// Any other error is an outage: it says nothing about the message.
var (
	// ErrRefused means that the broker will not take this message, even alone.
	ErrRefused = errors.New("the broker refuses the message")
	// ErrTopic means that the message's topic is missing or forbidden.
	ErrTopic = errors.New("the topic is not available")
	// ErrBlocked means that the message was held back behind an earlier one of its key.
	ErrBlocked = errors.New("an earlier message of the key has failed")
)

// IsOutage reports whether err is an error of none of those classes.
func IsOutage(err error) bool {
	return err != nil && !errors.Is(err, ErrRefused) && !errors.Is(err, ErrTopic) && !errors.Is(err, ErrBlocked)
}
