package plaingit_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/forge/plaingit"
	"github.com/stepform/stepform/internal/testkit"
)

func head(t *testing.T, url, branch string) (forge.Branch, error) {
	secrets := func(context.Context, deployment.Secret) (string, error) { return "hunter2\n", nil }
	repository := deployment.Repository{Name: "infra", URL: url, Branch: branch, Username: "ci", Token: "env:T"}
	return plaingit.Remote{Repository: repository, Secrets: secrets}.Head(t.Context())
}

func TestHead(t *testing.T) {
	repo := testkit.NewRepo(t, "équipe infra")
	dir := strings.TrimSpace(repo.Git("rev-parse", "--absolute-git-dir"))
	backend := &cgi.Handler{Path: testkit.Program(t, "git"), Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ci" || password != "hunter2" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	defer server.Close()
	for _, url := range []string{dir, server.URL} {
		if _, err := head(t, url, ""); !errors.Is(err, forge.ErrNotFound) {
			t.Errorf("%s without commits: %v", url, err)
		}
	}

	first := repo.Commit(map[string]string{"a": "1"})
	repo.Git("branch", "-m", "trunk")
	repo.Git("branch", "release/é")
	repo.Git("branch", "a/refs/heads/trunk")
	repo.Git("tag", "gone")
	second := repo.Commit(map[string]string{"a": "2"})
	for _, url := range []string{dir, server.URL + "/"} {
		if url != dir {
			t.Setenv("PATH", "")
		}
		for branch, want := range map[string]forge.Branch{
			"": {Name: "trunk", Commit: second}, "trunk": {Name: "trunk", Commit: second}, "release/é": {Name: "release/é", Commit: first}, "gone": {},
		} {
			if got, err := head(t, url, branch); got != want || errors.Is(err, forge.ErrNotFound) != (want.Commit == "") {
				t.Errorf("%s %q: got %v, %v, want %v", url, branch, got, err, want)
			}
		}
	}
}

func TestFaultsAreNamedAndNeverTakenForAMissingBranch(t *testing.T) {
	advertise := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/x-git-upload-pack-advertisement")
			_, _ = w.Write([]byte("001e# service=git-upload-pack\n0000" + body))
		}
	}
	for want, handler := range map[string]http.HandlerFunc{
		"check the repository's url, username and token": http.NotFound,
		"new address":    http.RedirectHandler("/moved", http.StatusMovedPermanently).ServeHTTP,
		"smart protocol": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>Sign in")) },
		"cut short":      advertise("003d0123"),
		"malformed":      advertise("zzzz"),
		`says "denied"`:  advertise("000eERR denied"),
		"429": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "90")
			w.WriteHeader(http.StatusTooManyRequests)
		},
	} {
		server := httptest.NewServer(handler)
		_, err := head(t, server.URL, "main")
		server.Close()
		later, limited := errors.AsType[*forge.Throttled](err)
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, forge.ErrNotFound) || limited != (want == "429") || limited && later.After != 90*time.Second {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := head(t, t.TempDir(), "main"); err == nil || !strings.Contains(err.Error(), "git repository") {
		t.Errorf("a plain directory: %v", err)
	}
}
