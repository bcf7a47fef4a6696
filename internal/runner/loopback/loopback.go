// Package loopback serves a job's own endpoints to the engine that it starts.
package loopback

import (
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"time"
)

// Server listens on a free port of 127.0.0.1 until it is closed.
type Server struct {
	URL    string
	server *http.Server
}

// Serve starts serving handler. Anyone on the machine can connect, so a request
// is refused unless proof finds the password in it.
func Serve(password string, proof func(*http.Request) string, handler http.HandlerFunc) (*Server, error) {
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
	return &Server{URL: "http://" + listener.Addr().String(), server: server}, nil
}

// Close stops the server.
func (s *Server) Close() error { return s.server.Close() }
