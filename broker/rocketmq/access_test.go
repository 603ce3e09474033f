package rocketmq

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachClientInAProcessKeepsItsOwnTLSSetting(t *testing.T) {
	t.Parallel()
	listeners, brokers := map[bool]net.Listener{}, map[bool]*Broker{}
	for secured, scheme := range map[bool]string{true: "rocketmq+tls://", false: "rocketmq://"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		url := scheme + listener.Addr().String()
		if secured {
			url += "?insecure_skip_verify=true"
		}
		listeners[secured], brokers[secured] = listener, open(t, url)
		_, err = brokers[secured].adminClient() // both exist before either dials
		require.NoError(t, err)
	}

	var pings sync.WaitGroup
	defer pings.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for secured, b := range brokers {
		pings.Go(func() { _ = b.Ping(ctx) })
		conn, err := listeners[secured].Accept()
		require.NoError(t, err)
		var first [1]byte
		_, err = io.ReadFull(conn, first[:])
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		const handshake = 22
		require.Equal(t, secured, first[0] == handshake)
	}
}
