package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTablesJudgeMediansAndLeaveOutTheUnmeasured(t *testing.T) {
	text := tables(figures{
		relay:         {{rate: 900_000}, {rate: 200_400}, {rate: 100_000}},
		relayDebezium: {{rate: 100_000}},
		relayTextbook: {{rate: 40_000}},
		idleRelay:     {{idleCPU: 1.25}},
	})
	require.Contains(t, text, "| 200,000 (100,000–900,000) | Debezium: 100,000 | 2.00 | ≥ 5 **missed** |")
	require.Contains(t, text, "| textbook poller: 40,000 | 5.01 | ≥ 4 |")
	require.Contains(t, text, "| 1.25 |  |  | ≤ 1 **missed** |")
	require.NotContains(t, text, "franz-go")
}

func TestPublishReplacesOnlyTheResults(t *testing.T) {
	page := filepath.Join(t.TempDir(), "performance.md")
	require.NoError(t, os.WriteFile(page, []byte("before\n"+resultsBegin+"old\n"+resultsEnd+"after\n"), 0o600))
	require.NoError(t, publish(filepath.Dir(page), resultsBegin, "new\n"))
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	require.Equal(t, "before\n"+resultsBegin+"\nnew\n\n"+resultsEnd+"after\n", string(text))
}

func TestOnlyAWholeBenchmarkIsPublished(t *testing.T) {
	_, err := parseFlags([]string{"-publish=docs"})
	require.NoError(t, err)
	_, err = parseFlags([]string{"-publish=docs", "-only=brokers"})
	require.NoError(t, err)
	for _, flag := range []string{"-runs=2", "-scale=0.5", "-only=relay"} {
		_, err := parseFlags([]string{"-publish=docs", flag})
		require.ErrorContains(t, err, "only a whole benchmark")
	}
}
