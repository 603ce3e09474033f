package process

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// FreePort returns a loopback port for a server to listen on. It lies below the
// range that the kernel hands to clients, so that none takes it in the meantime
// or while the server restarts.
func FreePort() (int, error) {
	for range 100 {
		port := 12000 + rand.N(20000)
		if listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, errors.New("found no free port on 127.0.0.1")
}
