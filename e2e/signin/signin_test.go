package signin

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/cookiejar"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/oauth2-proxy/mockoidc"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
)

func TestMain(m *testing.M) { h.Main(m) }

const (
	ana, bo    = "ana@example.com", "bo@example.com"
	deployment = `version: 1
repositories: [{name: infra, provider: git, url: "$REPO", poll: 0s}]
people: [{email: bo@example.com}, {email: ana@example.com}]
admins: [ana@example.com]
`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// browser keeps cookies, and follows redirects and a Refresh header.
type browser struct{ http.Client }

func newBrowser() *browser {
	jar, _ := cookiejar.New(nil)
	return &browser{http.Client{Jar: jar}}
}

func (b *browser) visit(t *testing.T, method, address string, status int) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, address, nil)
	must(t, err)
	response, err := b.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	if next, ok := strings.CutPrefix(response.Header.Get("Refresh"), "0; url="); ok {
		return b.visit(t, http.MethodGet, next, status)
	}
	if response.StatusCode != status {
		t.Fatalf("%s %s: got %d, want %d: %s", method, address, response.StatusCode, status, body)
	}
	return string(body)
}

func serve(t *testing.T, config string, variables ...string) (s *h.Site, server *h.Server, link string) {
	t.Parallel()
	s = h.New(t, h.NoEngine)
	s.Commit(h.Files{"README.md": "infra"})
	server = s.Serve(t, config, variables...)
	return s, server, h.Decode[struct{ Console string }](t, server.SoFar()).Console
}

func addressToOpen(t *testing.T, login *h.Process) (address string) {
	login.Until(t, "the address to open", func() bool {
		address = strings.TrimSpace(regexp.MustCompile(`http://\S+/auth/authorize\S+\n`).FindString(login.SoFar().Stderr))
		return address != ""
	})
	return address
}

// savedLogins lists the files in which the command line keeps tokens.
func savedLogins(t *testing.T, home string) (files []string) {
	must(t, filepath.WalkDir(home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Base(filepath.Dir(path)) == "logins" {
			files = append(files, path)
		}
		return err
	}))
	return files
}

func TestTheOneTimeLinks(t *testing.T) {
	s, server, link := serve(t, deployment)
	server.Until(t, "the link for people", func() bool { return strings.Contains(server.SoFar().Stderr, link) })
	b := newBrowser()
	h.Lacks(t, b.visit(t, http.MethodGet, server.URL+"/stacks", http.StatusUnauthorized), "infra", ana)
	newBrowser().visit(t, http.MethodGet, link, http.StatusOK)
	h.Contains(t, b.visit(t, http.MethodPost, link, http.StatusOK), ana, "Audit")
	h.Contains(t, newBrowser().visit(t, http.MethodPost, link, http.StatusForbidden), "used already")

	for _, link := range []api.ConsoleLink{
		h.JSON[api.ConsoleLink](t, s.Shell, h.Done, "console", bo),
		{URL: strings.TrimSpace(server.As(t, bo).Text(t, h.Done, "console").Stdout)},
	} {
		page := b.visit(t, http.MethodPost, link.URL, http.StatusOK)
		h.Contains(t, page, bo)
		h.Lacks(t, page, "Audit")
	}
	server.As(t, bo).Refused(t, "yourself alone", "console", ana)
	s.Refused(t, "not among the people", "console", "stranger@example.com")
	s.Text(t, h.Done, "logout", bo)
	b.visit(t, http.MethodGet, server.URL, http.StatusUnauthorized)
	server.Stop(t)
	s.Refused(t, "no server is running", "console")
}

func TestLoginThroughAProvider(t *testing.T) {
	provider, err := mockoidc.Run()
	must(t, err)
	t.Cleanup(func() { provider.Server.Close() })
	provider.QueueUser(&mockoidc.MockUser{Subject: "1", Email: "new@example.com", EmailVerified: true, Groups: []string{"sre"}})
	keys := fmt.Sprintf("sign_in: {issuer: %q, client_id: %q, client_secret: 'env:OIDC', groups_claim: groups}\n", provider.Issuer(), provider.ClientID)
	keys += `rules: [{match: "**", approval: {team: sre}}]`
	s, server, link := serve(t, deployment+keys, "OIDC="+provider.ClientSecret)
	if link != "" {
		t.Error("the server printed a link, though it has a provider")
	}
	laptop := s.With("STEPFORM_DATA=", "STEPFORM_SERVER="+server.URL+"/")
	laptop.Refused(t, "stepform login", "runs")

	login := laptop.Start(t, "login", "--json")
	address, b := addressToOpen(t, login), newBrowser()
	button := regexp.MustCompile(`href="([^"]+/auth/login[^"]+)"`).FindStringSubmatch(b.visit(t, http.MethodGet, address, http.StatusUnauthorized))
	h.Contains(t, b.visit(t, http.MethodGet, button[1], http.StatusOK), "new@example.com", "Allow")
	h.Contains(t, b.visit(t, http.MethodPost, address, http.StatusOK), "close this tab")
	result := login.Wait(t).Want(t, h.Done)
	if who := h.Decode[api.Identity](t, result); who.Name != "new@example.com" || fmt.Sprint(who.Teams) != "[sre]" {
		t.Errorf("signed in as %+v", who)
	}

	file := savedLogins(t, s.Home)[0]
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the token's file: %v, %v", info, err)
	}
	var saved struct{ Token string }
	raw, _ := os.ReadFile(file)
	must(t, json.Unmarshal(raw, &saved))
	h.Lacks(t, result.Output()+server.SoFar().Output(), saved.Token, provider.ClientSecret)
	h.Contains(t, laptop.Text(t, h.Done, "token", "--list").Stdout, "new@example.com", "stepform login")
	// The same server under another name is another server.
	laptop.Refused(t, "stepform login", "runs", "--server", strings.Replace(server.URL, "127.0.0.1", "localhost", 1))

	h.Contains(t, laptop.Text(t, h.Done, "logout").Stdout, "Signed out")
	laptop.With("STEPFORM_TOKEN="+saved.Token).Refused(t, "revoked", "runs")
	h.Contains(t, laptop.Text(t, h.Done, "logout").Stdout, "not signed in")
}

func TestAPastedToken(t *testing.T) {
	s, server, _ := serve(t, deployment)
	laptop := s.With("STEPFORM_DATA=")
	for text, reason := range map[string]string{"hunter2\n": "not a token", "\n": "not a token", "sf_WRONG\n": "unknown or revoked"} {
		laptop.Stdin = text
		laptop.Refused(t, reason, "login", server.URL, "--paste")
	}
	if files := savedLogins(t, s.Home); len(files) > 0 {
		t.Errorf("a refused token was kept in %s", files)
	}
	laptop.Stdin = "\ufeff " + server.Token(t, bo) + " \r\n"
	h.Contains(t, laptop.Text(t, h.Done, "login", server.URL, "--paste").Stdout, "as "+bo)

	laptop.Stdin, laptop.Flags = "", []string{"--server", server.URL}
	made := h.JSON[api.Token](t, laptop, h.Done, "token", "--label", "ci", "--ttl", "1h")
	ci := laptop.With("STEPFORM_TOKEN=" + made.Secret)
	ci.Runs(t)
	laptop.Refused(t, "only the admins", "token", "--all")
	h.Contains(t, s.Text(t, h.Done, "token", "--list").Stdout, made.ID, "ci")
	laptop.Text(t, h.Done, "token", "--revoke", made.ID)
	ci.Refused(t, "revoked", "runs")

	must(t, os.WriteFile(savedLogins(t, s.Home)[0], []byte("{"), 0o600))
	laptop.Refused(t, "`stepform login` again", "runs")
	laptop.Text(t, h.Done, "logout")
	if files := savedLogins(t, s.Home); len(files) > 0 {
		t.Errorf("logout left %s", files)
	}
}

func TestLogoutEndsEveryLoginAndFirstNamesWhatElseEnds(t *testing.T) {
	s, server, _ := serve(t, deployment)
	laptop := s.With("STEPFORM_DATA=", "STEPFORM_SERVER="+server.URL)
	var tokens []string
	for _, label := range []string{"nightly", "weekly"} {
		laptop.Stdin = s.Text(t, h.Done, "token", bo).Stdout
		laptop.Text(t, h.Done, "login", "--paste")
		made := laptop.Text(t, h.Done, "token", "--label", label)
		h.Contains(t, made.Stderr, "is revoked or logged out")
		tokens = append(tokens, laptop.Stdin, made.Stdout)
	}
	laptop.With("STEPFORM_TOKEN=" + tokens[1]).Runs(t)
	h.Contains(t, laptop.Text(t, h.Done, "logout").Stderr, "also ends", "nightly", "weekly")
	for _, token := range tokens {
		laptop.With("STEPFORM_TOKEN="+token).Refused(t, "revoked", "runs")
	}
}
