package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheSeedDecidesTheSchedule(t *testing.T) {
	first := schedule(7, 200)
	require.Len(t, first, 200)
	require.Equal(t, first, schedule(7, 200))
	require.NotEqual(t, first, schedule(8, 200))
}

func TestTheShortRunHasEveryKind(t *testing.T) {
	for seed := range uint64(100) {
		dealt := map[string]bool{}
		for _, f := range schedule(seed, len(kinds)) {
			dealt[f.name] = true
			require.Equal(t, f.longest > 0, f.duration > 0, "%s would not be undone, or undone by mistake", f.name)
		}
		require.Len(t, dealt, len(kinds), "seed %d", seed)
	}
}
