package testkit

import (
	"net"
	"testing"
)

// Silent returns a loopback address at which the system accepts connections, and nothing answers them.
func Silent(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}
