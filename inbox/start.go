package inbox

import (
	"time"

	"github.com/onceward/onceward/internal/position"
)

// Start is where a group begins in a topic that is new to it. The zero value is
// the earliest message.
type Start struct{ target position.Target }

// Latest starts after the messages that the topic holds when the group first runs.
func Latest() Start { return Start{position.Target{Latest: true}} }

// Since starts at the first messages published at or after t, which may not be in the future.
func Since(t time.Time) Start { return Start{position.Target{At: t}} }

// Ago is [Since] for a time that long before the database's clock.
func Ago(age time.Duration) Start { return Start{position.Target{Latest: age == 0, Age: age}} }
