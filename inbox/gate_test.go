package inbox

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/health"
)

func TestAnOutageThatNoMessageMeetsAnyMoreLapses(t *testing.T) {
	t.Parallel()
	var monitor health.Monitor
	g := newGate(monitor.Watch("handling"))
	g.shut(errBug)
	g.lapse(time.Now().Add(2 * outageMemory))
	require.ErrorIs(t, monitor.Ready(), errBug, "workers still wait at the gate")

	require.False(t, g.open(false))
	opened := time.Now()
	g.stillDown()
	g.lapse(opened.Add(outageMemory))
	require.ErrorIs(t, monitor.Ready(), errBug)

	g.lapse(time.Now().Add(2 * outageMemory))
	g.stillDown()
	require.NoError(t, monitor.Ready())
	require.False(t, g.open(true), "no outage is left to end")
}
