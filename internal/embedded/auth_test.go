package embedded

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/deployment"
)

const (
	onlyAnn = "version: 1\nadmins: [ann@example.com]\npeople:\n  - {email: ann@example.com, teams: [sre]}\n"
	andBob  = onlyAnn + "  - {email: bob@example.com}\n"
)

func listen(t *testing.T, yaml string) (net.Listener, *deployment.Config) {
	t.Helper()
	config, err := deployment.Parse("deployment.yaml", []byte(yaml))
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener, config
}

// serve returns a function that asks the running server whose a token is, and one that stops the server.
func serve(t *testing.T, dir, yaml string) (whoami func(token string) (api.Identity, error), stop func()) {
	t.Helper()
	h := openHost(t, dir)
	listener, config := listen(t, yaml)
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- errors.Join(h.Serve(ctx, listener, config), listener.Close()) }()
	stop = sync.OnceFunc(func() { cancel(); <-served })
	t.Cleanup(stop)
	whoami = func(token string) (api.Identity, error) {
		client := api.Client{URL: "http://" + listener.Addr().String(), Token: func(context.Context) (string, error) { return token, nil }}
		return client.Whoami(t.Context())
	}
	_, err := whoami("")
	unauthorized(t, err, "token")
	return whoami, stop
}

func unauthorized(t *testing.T, err error, want string) {
	t.Helper()
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Status != http.StatusUnauthorized || !strings.Contains(refusal.Message, want) {
		t.Errorf("got %#v, want 401 with %q", err, want)
	}
}

func TestTokens(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if _, err := openHost(t, dir).NewToken(t.Context(), "ann@example.com", time.Hour); err == nil || !strings.Contains(err.Error(), "stepform serve") {
		t.Errorf("a token before any deployment: %v", err)
	}
	whoami, stop := serve(t, dir, andBob)
	operator := openHost(t, dir)
	token := func(email string, ttl time.Duration) string {
		token, err := operator.NewToken(t.Context(), email, ttl)
		must(t, err)
		return token
	}
	ann, bob := token("Ann@Example.com", time.Hour), token("bob@example.com", time.Hour)
	if who, err := whoami(ann); who.Name != "ann@example.com" || !who.Admin || len(who.Teams) != 1 {
		t.Errorf("Ann is %+v, %v", who, err)
	}
	if who, err := whoami(bob); who.Name != "bob@example.com" || who.Admin {
		t.Errorf("Bob is %+v, %v", who, err)
	}
	for _, wrong := range []string{ann + "X", "ann@example.com"} {
		_, err := whoami(wrong)
		unauthorized(t, err, "token")
	}
	for email, ttl := range map[string]time.Duration{"stranger@example.com": time.Hour, "ann@example.com": -time.Hour} {
		if _, err := operator.NewToken(t.Context(), email, ttl); err == nil {
			t.Errorf("%s got a token for %s", email, ttl)
		}
	}
	stored, _ := filepath.Glob(filepath.Join(dir, "records.db*"))
	stop()
	whoami, _ = serve(t, dir, onlyAnn)
	_, err := whoami(ann)
	must(t, err)
	_, err = whoami(bob)
	unauthorized(t, err, "")

	var raw []byte
	for _, name := range stored {
		content, _ := os.ReadFile(name)
		raw = append(raw, content...)
	}
	if !bytes.Contains(raw, []byte("ann@example.com")) || bytes.Contains(raw, []byte(ann[len(ann)-16:])) {
		t.Errorf("%q lack the token's record, or hold the token in clear", stored)
	}
}

func TestOneServerToADirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	serve(t, dir, andBob)
	listener, config := listen(t, onlyAnn)
	if err := openHost(t, dir).Serve(t.Context(), listener, config); err == nil || !strings.Contains(err.Error(), "another stepform serve") {
		t.Errorf("a second server: %v", err)
	}
	if people := openHost(t, dir).pipeline.Config.People; len(people) != 2 {
		t.Errorf("the second server replaced the deployment: %v", people)
	}
}

func TestAJobInheritsNoneOfTheDeploymentsSecrets(t *testing.T) {
	t.Setenv("DB_PASSWORD", "hunter2")
	t.Setenv("DB_PASSWORD_HINT", "kept")
	h := openHost(t, t.TempDir())
	h.pipeline.Config = &deployment.Config{Rules: []deployment.Rule{{Variables: map[string]deployment.Variable{
		"password": {Setting: deployment.Setting{Secret: "env:DB_PASSWORD"}},
	}}}}
	environ := strings.Join(h.environ(), "\n")
	if strings.Contains(environ, "hunter2") || !strings.Contains(environ, "DB_PASSWORD_HINT=kept") {
		t.Error("the job's environment has the secret, or lacks the other variable")
	}
}
