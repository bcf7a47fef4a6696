package embedded

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/config/deployment"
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
	if _, err := openHost(t, dir).Operator(); err == nil || !strings.Contains(err.Error(), "stepform serve") {
		t.Errorf("a token before any deployment: %v", err)
	}
	whoami, stop := serve(t, dir, andBob)
	operator, err := openHost(t, dir).Operator()
	must(t, err)
	token := func(email string) string {
		token, err := operator.NewTokenFor(t.Context(), email, api.NewToken{})
		must(t, err)
		return token.Secret
	}
	ann, bob := token("Ann@Example.com"), token("bob@example.com")
	if who, err := whoami(ann); who.Name != "ann@example.com" || !who.Admin || len(who.Teams) != 1 {
		t.Errorf("Ann is %+v, %v", who, err)
	}
	if who, err := whoami(bob); who.Name != "bob@example.com" || who.Admin {
		t.Errorf("Bob is %+v, %v", who, err)
	}
	if _, err := operator.NewTokenFor(t.Context(), "stranger@example.com", api.NewToken{}); err == nil {
		t.Error("a stranger got a token")
	}
	if link, err := operator.ConsoleLink(t.Context()); !strings.HasPrefix(link.URL, "http://127.0.0.1:") {
		t.Errorf("the link is %+v, %v", link, err)
	}
	stop()
	if _, err := operator.ConsoleLink(t.Context()); err == nil || !strings.Contains(err.Error(), "no server is running") {
		t.Errorf("a link to a server that has stopped: %v", err)
	}
	whoami, _ = serve(t, dir, onlyAnn)
	_, err = whoami(ann)
	must(t, err)
	_, err = whoami(bob)
	unauthorized(t, err, "bob@example.com is no longer among the people")
}

func TestOneServerToADirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	serve(t, dir, andBob)
	listener, config := listen(t, onlyAnn)
	if err := openHost(t, dir).Serve(t.Context(), listener, config); err == nil || !strings.Contains(err.Error(), "another stepform serve") {
		t.Errorf("a second server: %v", err)
	}
	if people := openHost(t, dir).config().People; len(people) != 2 {
		t.Errorf("the second server replaced the deployment: %v", people)
	}
}

func TestAJobInheritsNoneOfTheDeploymentsSecrets(t *testing.T) {
	t.Setenv("DB_PASSWORD", "hunter2")
	t.Setenv("DB_PASSWORD_HINT", "kept")
	h := openHost(t, t.TempDir())
	h.wired().access.Config = &deployment.Config{Rules: []deployment.Rule{{Variables: map[string]deployment.Variable{
		"password": {Setting: deployment.Setting{Secret: "env:DB_PASSWORD"}},
	}}}}
	environ := strings.Join(h.environ(), "\n")
	if strings.Contains(environ, "hunter2") || !strings.Contains(environ, "DB_PASSWORD_HINT=kept") {
		t.Error("the job's environment has the secret, or lacks the other variable")
	}
}

func TestACommandBesideAServerFollowsItsDeployment(t *testing.T) {
	dir := t.TempDir()
	client := openHost(t, dir).Client("ana@example.com")
	for _, team := range []string{"sre", "sales"} {
		_, stop := serve(t, dir, "version: 1\npeople: [{email: ana@example.com, teams: ["+team+"]}]\n")
		if who, err := client.Whoami(t.Context()); err != nil || strings.Join(who.Teams, "") != team {
			t.Errorf("the caller is %+v, %v, want the team %s", who, err, team)
		}
		stop()
	}
}
