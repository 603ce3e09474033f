package inbox

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

func TestFrom(t *testing.T) {
	t.Parallel()
	now := time.Now()
	for name, c := range map[string]struct {
		from Start
		want []string
	}{
		"earliest": {Start{}, []string{"3h", "2h", "1h", "new"}},
		"a time":   {Since(now.Add(-150 * time.Minute)), []string{"2h", "1h", "new"}},
		"an age":   {Ago(90 * time.Minute), []string{"1h", "new"}},
		"a lull":   {Ago(time.Minute), []string{"new"}},
		"latest":   {Latest(), []string{"new"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, 1)
			for _, text := range []string{"3h", "2h", "1h"} {
				age, _ := time.ParseDuration(text)
				r := testenv.Record("", "k", text)
				r.Timestamp = now.Add(-age)
				f.topic.Produce(r)
			}
			f.start(Consumer{From: c.from})
			f.topic.Produce(testenv.Record("", "k", "new"))
			f.AwaitCount(1, "effect WHERE payload = 'new'")
			require.Equal(t, c.want, effects(f.DB))
		})
	}
}

func TestFromAppliesOnlyToANewGroup(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.topic.Produce(testenv.Record("", "k", "before"))
	f.start(Consumer{From: Latest()})() // and stop, with nothing acknowledged

	for i, from := range []Start{Latest(), {}} {
		f.topic.Produce(testenv.Record("", "k", "while it was down"))
		stop := f.start(Consumer{From: from})
		f.topic.AwaitAcknowledged(f.group, i+2)
		stop()
	}
	require.Equal(t, []string{"while it was down", "while it was down"}, effects(f.DB))
	require.Zero(t, f.Count("onceward.inbox WHERE deliveries > 1"), "an acknowledged offset wins over the start")
}
