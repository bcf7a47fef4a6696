package github_test

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge/github"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

type files = githubtest.Files

// checkCalls is set under the deployed tag, to hold every call to GitHub's description.
var checkCalls func(testing.TB, []githubtest.Call)

type rig struct {
	*github.Client
	hub     *githubtest.Server
	repo    *githubtest.Repo
	config  deployment.Repository
	secrets secrets
}

type secrets map[deployment.Secret]string

func (s secrets) read(_ context.Context, name deployment.Secret) (string, error) {
	if value, ok := s[name]; ok {
		return value, nil
	}
	return "", fmt.Errorf("%s is not set", name)
}

// newRig has a client that is an App, unless change says otherwise.
func newRig(t *testing.T, change ...func(*rig)) *rig {
	t.Parallel()
	hub := githubtest.New(t)
	hub.SetPageSize(2)
	r := &rig{hub: hub, repo: hub.NewRepo("acme/infra", files{"main.tf": "# one\n"}), secrets: secrets{"env:APP": hub.AppSecret()}}
	r.config = deployment.Repository{Name: r.repo.Name, Provider: deployment.ProviderGitHub, URL: r.repo.URL, APIURL: hub.APIURL, App: "env:APP"}
	for _, f := range change {
		f(r)
	}
	r.Client = github.New(r.config, r.secrets.read)
	if checkCalls != nil {
		t.Cleanup(func() { checkCalls(t, hub.Calls()) })
	}
	return r
}

func withToken(r *rig) {
	r.config.App, r.config.Token, r.secrets["env:TOKEN"] = "", "env:TOKEN", r.hub.Token("bob")+" \r\n"
}

func (r *rig) open(name string) *githubtest.Pull {
	return r.repo.Open(githubtest.Proposal{Files: files{name: name}})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t testing.TB, got, want T, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, append(options, cmpopts.EquateEmpty())...); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

// fetch gets a ref with real Git, and returns its commit.
func fetch(t *testing.T, login job.GitLogin, url, ref string) (string, error) {
	url = strings.Replace(url, "://", "://"+login.Username+":"+login.Token+"@", 1)
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `git init -q; git fetch -q --depth=1 "$0" "$1"; git rev-parse FETCH_HEAD`, url, ref)
	cmd.Dir = t.TempDir()
	cmd.Env = append(cmd.Environ(), "GIT_TERMINAL_PROMPT=0", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1")
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), err
}
