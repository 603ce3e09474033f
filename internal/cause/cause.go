// Package cause carries the message that is being handled from the package
// inbox to the package outbox, which do not import each other.
package cause

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"sync"
	"time"

	"github.com/google/uuid"
)

// Cause is one run of a handler on one message.
type Cause struct {
	Group, Topic string
	// ID is empty in a batch handler that has not said which of its messages it means.
	ID string
	// Origin travels with each reply. Unlike the reply's own time, each run on this copy of the message has the same.
	Origin time.Time

	mu      sync.Mutex
	replies map[[sha256.Size]byte]uint32
}

// Carrier is a transaction that knows its cause.
type Carrier interface{ OncewardCause() *Cause }

type contextKey struct{}

// With returns a context that carries c.
func With(ctx context.Context, c *Cause) context.Context {
	return context.WithValue(ctx, contextKey{}, c)
}

// From returns the cause that ctx carries, or nil.
func From(ctx context.Context) *Cause {
	c, _ := ctx.Value(contextKey{}).(*Cause)
	return c
}

// NextID returns the id of the next reply to a topic and key. Replies are
// counted for each apart, so a handler may go through them in any order.
// Receivers store the ids, so the format is fixed. onceward.reply shares it.
func (c *Cause) NextID(topic string, key []byte) uuid.UUID {
	series := sha256.Sum256(append([]byte(c.Group+"\x00"+c.Topic+"\x00"+c.ID+"\x00"+topic+"\x00"), key...))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.replies == nil {
		c.replies = map[[sha256.Size]byte]uint32{}
	}
	hash := sha256.Sum256(binary.BigEndian.AppendUint32(series[:], c.replies[series]))
	c.replies[series]++
	hash[6], hash[8] = hash[6]&0x0f|0x80, hash[8]&0x3f|0x80 // version 8, and the variant
	return uuid.UUID(hash[:16])
}

// Derived reports whether id has the form that NextID gives it.
func Derived(id string) bool { return len(id) == 36 && id[14] == '8' && uuid.Validate(id) == nil }
