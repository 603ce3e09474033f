package rocketmq

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/brokertest"
	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func TestConformance(t *testing.T) {
	t.Parallel()
	server := testenv.OwnRocketMQ(t, testenv.Options{Proxied: true})
	brokertest.Suite{
		Features: brokertest.Features{Sharing: brokertest.ByPartition, Redelivers: true, Keeps: true, MaxHeader: 33_000},
		Open: func(t *testing.T) broker.Broker {
			b, err := Open(server.URL, testenv.Logger(t))
			require.NoError(t, err)
			return b
		},
		Create: func(t *testing.T, topic string) {
			require.NoError(t, server.CreateTopic(t.Context(), strings.ReplaceAll(topic, ".", "|"), 4))
		},
		Network: server.Proxy,
		Restart: func(t *testing.T) {
			server.Crash()
			require.NoError(t, server.Restart(t.Context()))
		},
	}.Run(t)
}
