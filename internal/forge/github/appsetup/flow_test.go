package appsetup_test

import (
	"context"
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/forge/github"
	"github.com/stepform/stepform/internal/forge/github/appsetup"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

type setup struct {
	appsetup.Options
	t        *testing.T
	hub      *githubtest.Server
	path     string
	cancel   func()
	warnings chan string
}

func newSetup(t *testing.T) *setup {
	s := &setup{t: t, hub: githubtest.New(t), path: filepath.Join(t.TempDir(), "new", "app.json"), warnings: make(chan string, 9)}
	s.Options = appsetup.Options{APIURL: s.hub.APIURL, Secret: deployment.Secret("file:" + s.path), Warn: func(text string) { s.warnings <- text }}
	return s
}

// run has a person at the page. A nil one must never be called on.
func (s *setup) run(person func(address string)) (appsetup.Result, error) {
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	s.cancel = cancel
	s.Ready = func(address string) {
		if person == nil {
			s.t.Fatal("the page was offered")
		}
		person(address)
	}
	return appsetup.Run(ctx, s.Options)
}

// visit is where a request ended.
type visit struct {
	StatusCode int
	Status     string
	Header     http.Header
	Request    *http.Request
}

// open gets an address or, given a form, posts to it.
func (s *setup) open(address string, form ...url.Values) (visit, string) {
	send := http.Get
	if len(form) > 0 {
		send = func(address string) (*http.Response, error) { return http.PostForm(address, form[0]) }
	}
	response, err := send(address)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	if strings.Contains(string(body), "PRIVATE KEY") || strings.Contains(html.UnescapeString(string(body)), githubtest.WebhookSecret) {
		s.t.Error("a page shows a secret")
	}
	return visit{response.StatusCode, response.Status, response.Header, response.Request}, string(body)
}

// submit sends the page's form, and follows GitHub back.
func (s *setup) submit(address string) (visit, string) {
	response, page := s.open(address)
	if policy := response.Header.Get("Content-Security-Policy"); !strings.Contains(policy, "form-action *") {
		s.t.Errorf("a browser would not send the form under %q", policy)
	}
	form := regexp.MustCompile(`(?s)action="(.*?)".*name="manifest" value="(.*?)"`).FindStringSubmatch(page)
	return s.open(html.UnescapeString(form[1]), url.Values{"manifest": {html.UnescapeString(form[2])}})
}

func (s *setup) confirm(address string) {
	if response, page := s.submit(address); !strings.Contains(page, "/installations/new") {
		s.t.Fatalf("%s: %s", response.Status, page)
	}
}

// works requires that a client can do its job with the secret.
func (s *setup) works(name deployment.Secret) {
	s.t.Helper()
	repo := s.hub.NewRepo("acme/infra", githubtest.Files{"a": "a"})
	client := github.New(deployment.Repository{Name: repo.Name, APIURL: s.hub.APIURL, App: name}, awsutil.NewSecrets().Resolve)
	if err := client.Check(s.t.Context(), forge.Check{Name: "stepform", Commit: repo.Head("main"), Verdict: forge.Passed}); err != nil {
		s.t.Error(err)
	}
	if text, _ := awsutil.NewSecrets().Resolve(s.t.Context(), name); !strings.Contains(text, githubtest.WebhookSecret) {
		s.t.Error("the webhook secret was not stored")
	}
	if scheme, path, _ := name.Parts(); scheme == deployment.SchemeFile {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			s.t.Errorf("the file is %v, %v", info, err)
		}
	}
}

func (s *setup) write(text string) {
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		s.t.Fatal(err)
	}
	if err := os.WriteFile(s.path, []byte(text), 0o644); err != nil {
		s.t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func TestAnAppIsMadeWithTheLeastThatWorks(t *testing.T) {
	s := newSetup(t)
	s.Org, s.Name, s.URL = "acme", `"Plans" <b>`, "https://stepform.example.com/webhooks/github/"
	got, err := s.run(s.confirm)
	want := appsetup.Result{
		ID: "4242", Name: s.Name, Owner: "acme", Secret: s.Secret,
		InstallURL: s.hub.URL + "/github-apps/stepform-test/installations/new", WebhookURL: "https://stepform.example.com/webhooks/github",
	}
	if err != nil || got != want {
		t.Fatalf("got %+v, %v", got, err)
	}
	m := s.hub.Manifest()
	asked, _ := json.Marshal([]any{m.Public, m.Hook, m.Permissions, m.Events})
	if string(asked) != `[false,{"url":"https://stepform.example.com/webhooks/github","active":true},`+
		`{"checks":"write","contents":"read","issues":"write","merge_queues":"read","metadata":"read","pull_requests":"write"},`+
		`["push","pull_request","issue_comment","merge_group","check_run","check_suite"]]` {
		t.Errorf("the manifest has %s", asked)
	}
	s.works(s.Secret)
	if left, _ := os.ReadDir(filepath.Dir(s.path)); len(left) != 1 {
		t.Errorf("the directory has %v", left)
	}
}

func TestOnlyThePrintedLinkWorks(t *testing.T) {
	s := newSetup(t)
	_, err := s.run(func(address string) {
		origin, state, _ := strings.Cut(address, "/?state=")
		for _, path := range []string{"/", "/?state=x", "/created?code=theirs", "/created?code=theirs&state=x"} {
			if response, page := s.open(origin + path); response.StatusCode != http.StatusForbidden || strings.Contains(page, state) {
				t.Errorf("%s: %s", path, response.Status)
			}
		}
		s.cancel()
	})
	wantError(t, err, "stopped before GitHub sent an App")
	if _, err := os.Stat(s.path); err == nil || len(s.hub.Calls()) > 0 {
		t.Error("something was done")
	}
}

func TestReloadingTriesGitHubAgain(t *testing.T) {
	s := newSetup(t)
	s.hub.Fail(githubtest.Fault{Status: http.StatusBadGateway})
	result, err := s.run(func(address string) {
		failed, _ := s.submit(address)
		if warning := <-s.warnings; !strings.Contains(warning, "Reload") || strings.Contains(warning, failed.Request.FormValue("code")) {
			t.Errorf("the warning is %q", warning)
		}
		for range 2 {
			if response, _ := s.open(failed.Request.URL.String()); response.StatusCode != http.StatusOK {
				t.Error(response.Status)
			}
		}
	})
	if err != nil || result.WebhookURL != "" || s.hub.Manifest().Hook.Active {
		t.Errorf("got %+v, %v", result, err)
	}
	s.works(s.Secret)
}

func TestAFileIsReplacedOnlyWhenAsked(t *testing.T) {
	s := newSetup(t)
	s.write("precious")
	_, err := s.run(nil)
	wantError(t, err, "--overwrite")
	s.Overwrite = true
	if _, err := s.run(s.confirm); err != nil {
		t.Fatal(err)
	}
	s.works(s.Secret)

	s.Secret += "/below"
	_, err = s.run(nil)
	wantError(t, err, "no App was created")
}

func TestAKeyThatCannotBeStoredGoesToAFile(t *testing.T) {
	s := newSetup(t)
	s.RescueDirs = []string{s.path, t.TempDir()}
	result, err := s.run(func(address string) {
		s.write("precious")
		s.submit(address)
	})
	wantError(t, err, "Its key is safe in "+s.RescueDirs[1])
	s.works(result.Secret)
	if text, _ := os.ReadFile(s.path); string(text) != "precious" {
		t.Error("the file that appeared meanwhile was replaced")
	}
}

func TestAKeyWithNowhereToGoIsHeldUntilThereIs(t *testing.T) {
	s := newSetup(t)
	go func() {
		<-s.warnings
		os.Remove(s.path)
	}()
	if _, err := s.run(func(address string) { s.write("in the way"); s.confirm(address) }); err != nil {
		t.Fatal(err)
	}
	s.works(s.Secret)
}

func TestBadOptions(t *testing.T) {
	for want, o := range map[string]appsetup.Options{
		"https://ghe.example.com/api/v3": {APIURL: "https://ghe.example.com"},
		"--api-url takes a plain":        {APIURL: "ghe.example.com"},
		"--url takes a plain":            {URL: "https://user:password@example.com"},
		"cannot deliver webhooks":        {URL: "http://localhost:8080"},
		"--org takes":                    {Org: "acme/infra"},
		"at most 34":                     {Name: strings.Repeat("x", 35)},
		"--listen takes a loopback":      {Listen: ":8080"},
		"must name a secret":             {Secret: "app.json"},
		"can be written":                 {Secret: "env:APP"},
		"a whole secret":                 {Secret: "secretsmanager:a#b"},
		"by its name":                    {Secret: "ssm:arn:aws:ssm:us-east-1:111111111111:parameter/a"},
	} {
		wantError(t, o.Check(), want)
	}
}
