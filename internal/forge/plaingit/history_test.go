package plaingit_test

import (
	"context"
	"testing"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/forge/github"
	"github.com/stepform/stepform/internal/forge/plaingit"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

func TestHasAnyFindsAnEarlierCommit(t *testing.T) {
	hub := githubtest.New(t)
	repo := hub.NewRepo("acme/infra", githubtest.Files{"a": "1"})
	earlier, foreign := repo.Head(githubtest.Main), hub.NewRepo("acme/other", githubtest.Files{"b": "1"}).Head(githubtest.Main)
	repo.Push("alice", githubtest.Main, githubtest.Files{"a": "2"})
	app := func(context.Context, deployment.Secret) (string, error) { return hub.AppSecret(), nil }
	for name, remote := range map[string]forge.Remote{
		"a path": plaingit.Remote{Repository: deployment.Repository{URL: repo.Dir}},
		"HTTP":   github.New(deployment.Repository{Name: repo.Name, URL: repo.URL, APIURL: hub.APIURL, App: "env:APP"}, app),
	} {
		branch, err := remote.Head(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for want, commits := range map[bool][]string{true: {foreign, earlier}, false: {foreign}} {
			if got, err := plaingit.HasAny(t.Context(), remote, branch, commits); err != nil || got != want {
				t.Errorf("over %s it is %v, want %v: %v", name, got, want, err)
			}
		}
	}
}
