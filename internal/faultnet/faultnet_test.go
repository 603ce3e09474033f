package faultnet_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/onceward/onceward/internal/faultnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

func listen(t *testing.T) *net.TCPListener {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	require.NoError(t, listener.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { listener.Close() })
	return listener
}

func setup(t *testing.T) (*faultnet.Proxy, net.Listener) {
	t.Parallel()
	listener := listen(t)
	proxy, err := faultnet.New(listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	return proxy, listener
}

func dial(t *testing.T, proxy *faultnet.Proxy) net.Conn {
	client, err := net.Dial("tcp", proxy.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

// connect returns both ends of a connection that works in both directions.
func connect(t *testing.T, proxy *faultnet.Proxy, listener net.Listener) (client, server net.Conn) {
	t.Helper()
	client = dial(t, proxy)
	server, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { server.Close() })
	requirePasses(t, client, server)
	requirePasses(t, server, client)
	return client, server
}

func send(t *testing.T, conn net.Conn) {
	t.Helper()
	_, err := conn.Write([]byte("x"))
	require.NoError(t, err)
}

func read(conn net.Conn, timeout time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(timeout))
	_, err := conn.Read(make([]byte, 1))
	return err
}

func requirePasses(t *testing.T, from, to net.Conn) {
	t.Helper()
	send(t, from)
	require.NoError(t, read(to, patience))
}

func requireSilent(t *testing.T, conns ...net.Conn) {
	t.Helper()
	for _, conn := range conns {
		require.ErrorIs(t, read(conn, 200*time.Millisecond), os.ErrDeadlineExceeded)
	}
}

func requireClosed(t *testing.T, conns ...net.Conn) {
	t.Helper()
	for _, conn := range conns {
		require.ErrorIs(t, read(conn, patience), io.EOF)
	}
}

func TestACloseIsPassedOn(t *testing.T) {
	proxy, listener := setup(t)
	client, server := connect(t, proxy, listener)
	server.Close()
	requireClosed(t, client)

	listener.Close()
	requireClosed(t, dial(t, proxy))
}

func TestRetargetMovesOnlyNewConnections(t *testing.T) {
	proxy, listener := setup(t)
	client, server := connect(t, proxy, listener)
	other := listen(t)
	proxy.Retarget(other.Addr().String())
	connect(t, proxy, other)
	requirePasses(t, client, server)
}

func TestCutClosesBothSides(t *testing.T) {
	proxy, listener := setup(t)
	client, server := connect(t, proxy, listener)
	proxy.Cut()
	requireClosed(t, client, server)
	connect(t, proxy, listener)
}

func TestStrandPassesNeitherBytesNorAClose(t *testing.T) {
	proxy, listener := setup(t)
	client, server := connect(t, proxy, listener)
	proxy.Strand()
	send(t, client)
	send(t, server)
	requireSilent(t, client, server)
	client.Close()
	requireSilent(t, server)
	connect(t, proxy, listener)
}

func TestSwallowSilencesNewConnectionsUntilHeal(t *testing.T) {
	proxy, listener := setup(t)
	client, server := connect(t, proxy, listener)
	proxy.Swallow()
	late := dial(t, proxy)
	send(t, client)
	send(t, late)
	requireSilent(t, server, late)
	proxy.Heal()
	requireClosed(t, client, server, late)
	connect(t, proxy, listener) // fails if the late one had reached the listener
}

func TestDropRepliesLosesOnlyTheAnswer(t *testing.T) {
	proxy, listener := setup(t)
	client, server := connect(t, proxy, listener)
	idleClient, idleServer := connect(t, proxy, listener)
	proxy.DropReplies()
	requirePasses(t, client, server)
	send(t, server)
	requireSilent(t, client)
	require.EqualValues(t, 5, proxy.Carried(), "two bytes for each connect, and the request")
	proxy.Heal()
	requireClosed(t, client, server)
	requirePasses(t, idleServer, idleClient)
}

func TestCloseEndsStrandedConnections(t *testing.T) {
	proxy, listener := setup(t)
	client, server := connect(t, proxy, listener)
	proxy.Strand()
	proxy.Close()
	requireClosed(t, client, server)
}
