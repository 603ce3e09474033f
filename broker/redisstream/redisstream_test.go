package redisstream

import (
	"os"

	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/brokertest"
	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func TestConformance(t *testing.T) {
	t.Parallel()
	server := testenv.OwnRedis(t, testenv.Options{Proxied: true})
	brokertest.Suite{
		Features: brokertest.Features{Sharing: brokertest.OneActive, Redelivers: true, Keeps: true},
		Open: func(t *testing.T) broker.Broker {
			b, err := Open(server.URL, testenv.Logger(t))
			require.NoError(t, err)
			return b
		},
		Network: server.Proxy,
		Restart: func(t *testing.T) {
			server.Crash()
			require.NoError(t, server.Restart(t.Context()))
		},
	}.Run(t)
}
