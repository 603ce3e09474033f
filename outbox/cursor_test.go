package outbox

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCursorKeepsGapsUntilTheyAreSettled(t *testing.T) {
	t.Parallel()
	c := newCursor().after([]int64{2, 3, 6}, false, 0)
	require.Equal(t, cursor{first: []int64{1, 4, 7}, last: []int64{1, 5, lastStamp}}, c)

	c = c.after([]int64{5, 7}, false, 1)
	require.Equal(t, cursor{first: []int64{4, 8}, last: []int64{4, lastStamp}}, c)

	c = c.after([]int64{10}, true, 100)
	require.Equal(t, cursor{first: []int64{11}, last: []int64{lastStamp}}, c, "a short read says nothing of what follows it")

	require.EqualValues(t, 101, c.after(nil, false, 100).floor())
}

func TestHorizonOutlastsWriters(t *testing.T) {
	t.Parallel()
	var h horizon
	for _, step := range []struct {
		why     string
		sample  sample
		settled int64
	}{
		{"nobody is writing", sample{lastStamp: 3}, 3},
		{"a and b are", sample{lastStamp: 5, active: []string{"a", "b"}}, 3},
		{"b still is", sample{lastStamp: 6, active: []string{"b", "c"}}, 3},
		{"c came after 5", sample{lastStamp: 7, active: []string{"c"}}, 5},
		{"c is waited for now", sample{lastStamp: 8, active: []string{"c"}}, 5},
		{"c may have become p", sample{lastStamp: 9, prepared: []string{"p"}}, 5},
		{"q came after 8", sample{lastStamp: 9, prepared: []string{"q"}}, 8},
		{"q is waited for now", sample{lastStamp: 9, prepared: []string{"q"}}, 8},
		{"all have ended", sample{lastStamp: 9}, 9},
	} {
		h.observe(step.sample)
		require.Equal(t, step.settled, h.settled, step.why)
	}
}
