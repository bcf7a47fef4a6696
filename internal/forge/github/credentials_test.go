package github_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/forge/github"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

func wantReadOnly(t *testing.T, r *rig, token string, repositories ...string) {
	t.Helper()
	want := githubtest.Grant{Login: githubtest.Bot, Repositories: repositories, Permissions: map[string]string{"contents": "read", "metadata": "read"}}
	equal(t, r.hub.GrantOf(token), want, cmpopts.IgnoreUnexported(want))
}

func TestACheckoutsTokenReadsOneRepository(t *testing.T) {
	r := newRig(t)
	other := r.hub.NewRepo("acme/other", files{"a": "a"})
	pull := r.repo.Open(githubtest.Proposal{Author: "mallory", Fork: true, Files: files{"a": "a"}})
	equal(t, len(r.hub.Calls()), 0)

	login := must(r.Login(t.Context()))
	wantReadOnly(t, r, login.Token, "acme/infra")
	equal(t, must(fetch(t, login, login.URL, "refs/pull/1/head")), pull.Head())
	equal(t, must(fetch(t, login, login.URL, r.repo.Head("main"))), r.repo.Head("main"))
	if _, err := fetch(t, login, other.URL, "main"); err == nil {
		t.Error("the token read another repository")
	}
	if must(r.Login(t.Context())).Token == login.Token {
		t.Error("two jobs share a token")
	}
	r.hub.RevokeTokens()
	if _, err := fetch(t, login, login.URL, "main"); err == nil {
		t.Error("a revoked token read the repository")
	}
}

func TestModulesGetOneTokenForEachOwner(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.Modules = []string{"acme/vpc", "partner/dns", "ACME/db"} })
	r.hub.NewRepo("acme/vpc", nil)
	db := r.hub.NewRepo("acme/db", nil)
	dns := r.hub.NewRepo("partner/dns", files{"a": "a"})

	logins := must(r.ModuleLogins(t.Context()))
	wantReadOnly(t, r, logins[0].Token, "acme/vpc", "acme/db")
	wantReadOnly(t, r, logins[1].Token, "partner/dns")
	equal(t, logins[2].Token, logins[0].Token)
	equal(t, must(fetch(t, logins[1], strings.TrimSuffix(logins[1].URL, ".git"), "main")), dns.Head("main"))

	db.Uninstall()
	_, err := r.ModuleLogins(t.Context())
	wantError(t, err, "must be installed on vpc, db of acme")
}

func TestAnOutageIsToldFromATokenThatCannotBeHad(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.Modules = []string{"acme/infra"} })
	for status, want := range map[int]bool{502: true, 429: true, 404: false, 401: false} {
		r.hub.Fail(githubtest.Fault{Status: status, Times: 2})
		_, checkout := r.Login(t.Context())
		_, modules := r.ModuleLogins(t.Context())
		for _, err := range []error{checkout, modules} {
			if _, later := errors.AsType[*forge.Throttled](err); err == nil || later != want {
				t.Errorf("%d gave %v", status, err)
			}
		}
	}
}

func TestAPlainTokenIsForCheckoutsAndNeverForModules(t *testing.T) {
	r := newRig(t, withToken, func(r *rig) { r.config.Modules = []string{"acme/vpc"} })
	login := must(r.Login(t.Context()))
	equal(t, must(fetch(t, login, login.URL, "main")), r.repo.Head("main"))
	_, err := r.ModuleLogins(t.Context())
	wantError(t, err, "need modules_token")
}

func TestCallsShareATokenUntilItIsRefused(t *testing.T) {
	r := newRig(t)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() { equal(t, must(r.Head(t.Context())).Name, "main") })
	}
	group.Wait()
	var minted []string
	for _, call := range r.hub.Calls() {
		if strings.HasSuffix(call.Path, "/access_tokens") {
			minted = append(minted, strings.TrimSpace(string(call.Body)))
		}
	}
	equal(t, minted, []string{`{"repositories":["infra"],"permissions":{"checks":"write","contents":"read","issues":"write","pull_requests":"write"}}`})

	r.hub.RevokeTokens()
	_, err := r.Head(t.Context())
	wantError(t, err, "Bad credentials")
	equal(t, must(r.Head(t.Context())).Commit, r.repo.Head("main"))
}

func TestABadAppSecretIsExplainedAndNotQuoted(t *testing.T) {
	r := newRig(t)
	good := r.hub.AppSecret()
	for secret, want := range map[string]string{
		"hunter2":                                  "is not a GitHub App",
		`{"id": "hunter2"}`:                        "is not a GitHub App",
		`{"private_key": "hunter2"}`:               `needs "id"`,
		`{"id": 1, "private_key": "hunter2"}`:      `needs "private_key"`,
		strings.Replace(good, ":4242", ":4243", 1): "401",
	} {
		_, err := github.New(r.config, secrets{"env:APP": secret}.read).Head(t.Context())
		if wantError(t, err, want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error quotes the secret: %v", err)
		}
	}
	saved := "\ufeff" + strings.NewReplacer(":4242", `:"4242"`, `\n`, `\r\n`).Replace(good) + "\r\n"
	equal(t, must(github.New(r.config, secrets{"env:APP": saved}.read).Head(t.Context())).Name, "main")
}

func TestARepositoryOutOfSightIsNotAMissingPullRequest(t *testing.T) {
	r := newRig(t)
	pull := r.open("a")
	must(r.Pull(t.Context(), pull.Number))
	r.repo.Uninstall()
	for _, want := range []string{"cannot see it", "is not installed on acme/infra"} {
		_, err := r.Pull(t.Context(), pull.Number)
		if wantError(t, err, want); errors.Is(err, forge.ErrNotFound) {
			t.Errorf("%v would not be tried again", err)
		}
	}
}

func TestRedirectsStayOnTheAPI(t *testing.T) {
	r := newRig(t, withToken)
	pull := r.open("a")
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the token went to another host") }))
	defer elsewhere.Close()
	redirect := func(to string) {
		r.hub.Fail(githubtest.Fault{Status: http.StatusMovedPermanently, Header: map[string]string{"Location": to}})
	}

	redirect(r.hub.APIURL + "/repos/acme/infra/pulls/1")
	equal(t, must(r.Pull(t.Context(), "7")).Number, pull.Number)
	redirect(elsewhere.URL)
	_, err := r.Pull(t.Context(), "1")
	wantError(t, err, "redirect was not followed")
	redirect(r.hub.APIURL + "/repos/acme/infra/issues/1/comments")
	_, err = r.Post(t.Context(), forge.Pull{Number: "1"}, "", "hello")
	wantError(t, err, "redirect was not followed")
}
