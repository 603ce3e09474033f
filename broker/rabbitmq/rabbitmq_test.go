package rabbitmq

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
	server := testenv.OwnRabbitMQ(t, testenv.Options{Proxied: true})
	brokertest.Suite{
		Features: brokertest.Features{Sharing: brokertest.OneActive, Redelivers: true, NeedsGroup: true, MaxHeader: 200_000},
		Open: func(t *testing.T) broker.Broker {
			b, err := Open(server.URL, testenv.Logger(t))
			require.NoError(t, err)
			return b
		},
		Network: server.Proxy,
		Restart: func(t *testing.T) {
			// RabbitMQ records a new quorum queue lazily, and does not recover one that is under a second old.
			_, err := server.Ctl(t.Context(), "eval", "[dets:sync(T) || T <- dets:all()].")
			require.NoError(t, err)
			server.Crash()
			require.NoError(t, server.Restart(t.Context()))
		},
	}.Run(t)
}
