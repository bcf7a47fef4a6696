package harness

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
)

// Server is a running `stepform serve`.
type Server struct {
	*Process
	URL    string
	site   *Site
	tokens map[string]string
}

// Serve starts a deployment on the site's data directory and a free port. In
// config, which is the text of deployment.yaml, $REPO stands for the site's
// repository. Only the server gets the variables, each given as NAME=value.
func (s *Site) Serve(t testing.TB, config string, variables ...string) *Server {
	t.Helper()
	file := filepath.Join(s.Home, "deployment.yaml")
	must(t, os.WriteFile(file, []byte(strings.ReplaceAll(config, "$REPO", s.Dir)), 0o644))
	p := s.In(s.Home).With(variables...).Start(t, "serve", "--json", "--config", file, "--listen", "127.0.0.1:0")
	var address struct {
		URL string `json:"url"`
	}
	p.Until(t, "the server's address", func() bool {
		return json.Unmarshal([]byte(p.SoFar().Stdout), &address) == nil && address.URL != ""
	})
	return &Server{Process: p, URL: address.URL, site: s, tokens: map[string]string{}}
}

// Token returns an API token for one of the deployment's people.
func (s *Server) Token(t testing.TB, email string) string {
	t.Helper()
	if s.tokens[email] == "" {
		s.tokens[email] = strings.TrimSpace(s.site.Text(t, Done, "token", email).Stdout)
	}
	return s.tokens[email]
}

// As returns a shell in the site's repository, whose commands go to the server as that person.
func (s *Server) As(t testing.TB, email string) Shell {
	t.Helper()
	shell := s.site.With("STEPFORM_TOKEN="+s.Token(t, email), "STEPFORM_DATA=")
	shell.Flags = []string{"--server", s.URL}
	return shell
}

// Client calls the server's API as that person.
func (s *Server) Client(t testing.TB, email string) *api.Client {
	t.Helper()
	return Client(s.URL, s.Token(t, email))
}

// Client calls the API at url with a token.
func Client(url, token string) *api.Client {
	return &api.Client{URL: url, Token: func(context.Context) (string, error) { return token, nil }}
}

// Stop ends the server as a service manager would, and requires a clean exit.
func (s *Server) Stop(t testing.TB) {
	t.Helper()
	s.Terminate()
	s.Wait(t).Want(t, Done)
}
