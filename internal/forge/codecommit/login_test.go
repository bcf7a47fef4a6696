package codecommit

import (
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
	fake "github.com/stepform/stepform/internal/testkit/codecommittest"
)

func TestAPasswordIsWhatBotocoreSigns(t *testing.T) {
	// From botocore's SigV4Auth, called as git-remote-codecommit calls it.
	const want = "20260304T050607Z9c804a7eed070fb9a0dd29b6785a6ea9fe385d9d849fd20be1b20be694bb5de1"
	remote := ok(url.Parse(deployment.CodeCommitURL("eu-west-1", "network")))(t)
	at := time.Date(2026, 3, 3, 21, 6, 7, 0, time.FixedZone("west", -8*3600))
	equal(t, password("made-up/secret+key", "eu-west-1", remote, at), want)
}

// fetched checks out as a runner does, and returns the commit.
func fetched(t *testing.T, login job.GitLogin, commit string) string {
	t.Helper()
	remote := git.Remote{URL: login.URL, Commit: commit, Username: login.Username, Token: login.Token}
	_, head, err := git.Fetch(t.Context(), filepath.Join(t.TempDir(), "clone"), remote)
	return ok(head, err)(t)
}

// answer is the status of the request that a fetch (upload) or a push (receive) begins with.
func answer(t *testing.T, login job.GitLogin, address, verb string) int {
	t.Helper()
	request := ok(http.NewRequestWithContext(t.Context(), http.MethodGet, address+"/info/refs?service=git-"+verb+"-pack", nil))(t)
	request.SetBasicAuth(login.Username, login.Token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestACheckoutCanOnlyReadItsRepositoryForAWhile(t *testing.T) {
	r := newRig(t)
	other := r.service.NewRepo("secrets", fake.Files{})
	p := r.open("alice", "a")
	head := r.repo.Push("bob", "main", fake.Files{"b": "b"})
	login := ok(r.Login(t.Context()))(t)

	equal(t, fetched(t, login, ""), head)
	equal(t, fetched(t, login, r.first), r.first)
	equal(t, fetched(t, login, ok(r.Pull(t.Context(), p.Number))(t).Ref), p.Head())
	equal(t, answer(t, login, login.URL, "receive"), http.StatusForbidden)
	equal(t, answer(t, login, other.URL, "upload"), http.StatusForbidden)
	tokenless := login
	tokenless.Username, _, _ = strings.Cut(login.Username, "%")
	equal(t, answer(t, tokenless, login.URL, "upload"), http.StatusForbidden)
	r.service.Skew(passwordLifetime + time.Minute)
	equal(t, answer(t, login, login.URL, "upload"), http.StatusForbidden)
}

func TestEachModuleGetsAPasswordThatOnlyReadsIt(t *testing.T) {
	r := newRig(t, func(_ *fake.Server, r *deployment.Repository) { r.Modules = []string{"vpc", "dns"} })
	logins := ok(r.ModuleLogins(t.Context()))(t)
	equal(t, len(logins), 2)
	for i, name := range r.repository.Modules {
		module := r.service.NewRepo(name, fake.Files{"main.tf": name})
		equal(t, fetched(t, logins[i], ""), module.Head("main"))
		equal(t, answer(t, logins[i], module.URL, "receive"), http.StatusForbidden)
		equal(t, answer(t, logins[i], r.repo.URL, "upload"), http.StatusForbidden)
	}
}

func TestWithoutARoleUnmergedCodeGetsNoPassword(t *testing.T) {
	r := newRig(t, withoutRole, func(_ *fake.Server, r *deployment.Repository) { r.Modules = []string{"vpc"} })
	login := ok(r.Login(t.Context()))(t)
	equal(t, fetched(t, login, ""), r.first)
	// This is why: the signature does not cover the verb.
	equal(t, answer(t, login, login.URL, "receive"), http.StatusOK)
	if logins, err := r.ModuleLogins(t.Context()); logins != nil || err == nil || !strings.Contains(err.Error(), "needs role") {
		t.Errorf("got %d logins, and %v", len(logins), err)
	}
}

func TestModulesWithoutARoleAreRefusedBeforeTheirFirstUse(t *testing.T) {
	bare := deployment.Repository{Name: "infra", Provider: deployment.ProviderCodeCommit, Modules: []string{"vpc"}}
	withRole, withToken := bare, bare
	withRole.Role, withToken.ModulesToken = role, "env:READ"
	equal(t, Usable([]deployment.Repository{withRole, withToken, {Provider: deployment.ProviderCodeCommit}}), nil)
	if err := Usable([]deployment.Repository{withRole, bare}); err == nil || !strings.Contains(err.Error(), "infra: modules needs role") {
		t.Errorf("got %v", err)
	}
}

func TestAddressesFollowTheProcessRegion(t *testing.T) {
	r := newRig(t)
	client := New(deployment.Repository{Name: "infra", Role: role, Modules: []string{"vpc"}, APIURL: r.service.URL})
	equal(t, ok(client.Login(t.Context()))(t).URL, "https://git-codecommit.us-east-1.amazonaws.com/v1/repos/infra")
	equal(t, ok(client.ModuleLogins(t.Context()))(t)[0].URL, "https://git-codecommit.us-east-1.amazonaws.com/v1/repos/vpc")
}

func TestTheFakeTakesKeysFromAnotherSTS(t *testing.T) {
	r := newRig(t)
	login := job.GitLogin{Username: "ASIAOTHER%token", Token: password("secret", r.service.Region, ok(url.Parse(r.repo.URL))(t), time.Now())}
	equal(t, answer(t, login, r.repo.URL, "upload"), http.StatusForbidden)
	for secret, want := range map[string]int{"secret": http.StatusOK, "wrong": http.StatusForbidden} {
		r.service.Identify(func(string) (fake.Identity, bool) { return fake.Identity{ARN: bot, Secret: secret}, true })
		equal(t, answer(t, login, r.repo.URL, "upload"), want)
	}
	r.service.Trust(bot)
	equal(t, answer(t, login, r.repo.URL, "upload"), http.StatusOK)
}
