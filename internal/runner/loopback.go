package runner

import (
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"time"
)

// loopbackServer serves a job's own endpoint to the engine, on a free port of 127.0.0.1 until it is closed.
type loopbackServer struct {
	URL    string
	server *http.Server
}

// serveLoopback starts serving handler. Anyone on the machine can connect, so a request
// is refused unless proof finds the password in it.
func serveLoopback(password string, proof func(*http.Request) string, handler http.HandlerFunc) (*loopbackServer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("listening on loopback: %w", err)
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(proof(r)), []byte(password)) != 1 {
			http.Error(w, "wrong password", http.StatusUnauthorized)
			return
		}
		handler(w, r)
	})}
	go func() { _ = server.Serve(listener) }()
	return &loopbackServer{URL: "http://" + listener.Addr().String(), server: server}, nil
}

// Close stops the server.
func (s *loopbackServer) Close() error { return s.server.Close() }
