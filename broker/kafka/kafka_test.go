package kafka

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/brokertest"
	"github.com/onceward/onceward/internal/testenv"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	server, proxy := testenv.ProxiedKafka(t)
	brokertest.Suite{
		Features: brokertest.Features{Sharing: brokertest.ByPartition, Redelivers: true, Keeps: true},
		Open: func(t *testing.T) broker.Broker {
			b, err := Open(server.URL, testenv.Logger(t))
			require.NoError(t, err)
			return b
		},
		Create: func(t *testing.T, name string) {
			topic := server.Topic(t)
			topic.Name = name
			topic.Create(4, nil)
		},
		Network: proxy,
		Restart: func(t *testing.T) { server.Crash(); server.Restart(t) },
	}.Run(t)
}
