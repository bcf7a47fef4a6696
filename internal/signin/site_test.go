package signin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

const (
	ann, bob, boss = "ann@example.com", "bob@example.com", "boss@example.com"
	annsRole       = "arn:aws:sts::111111111111:assumed-role/Admin/ann"

	repository = "version: 1\nrepositories: [{name: infra, provider: git, url: /srv/git/infra}]\n"
	people     = repository + `people:
  - {email: ann@example.com, teams: [sre], iam: ["arn:aws:sts::111111111111:assumed-role/Admin/ann"]}
  - {email: bob@example.com}
  - {email: boss@example.com}
admins: ["arn:aws:iam::111111111111:role/Admin", boss@example.com]
rules: [{match: "**", approval: {team: sre}}]
`
)

// testSite is a deployment behind TLS, with the API and a page that only asks for sign-in.
type testSite struct {
	*Authority
	*pipelinetest.Rig
	t      *testing.T
	server *httptest.Server
}

func newSite(t *testing.T, yaml string) *testSite {
	t.Helper()
	mux := http.NewServeMux()
	s := &testSite{Rig: pipelinetest.New(t, yaml), t: t, server: httptest.NewUnstartedServer(mux)}
	s.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.server.StartTLS()
	t.Cleanup(s.server.Close)
	s.Authority = &Authority{
		DB: s.Rig.DB, Access: s.Rig.Access,
		Secrets: func(context.Context, deployment.Secret) (string, error) { return clientSecret, nil },
		URL:     func(context.Context) (string, error) { return s.server.URL, nil },
		VerifyIAM: func(_ *http.Request, token string) (string, error) {
			switch arn := strings.TrimPrefix(token, awsutil.TokenPrefix); arn {
			case "outage":
				return "", errors.New("STS answered 500")
			case "expired":
				return "", fmt.Errorf("%w: it has expired", awsutil.ErrTokenRefused)
			default:
				return arn, nil
			}
		},
	}
	for pattern, handler := range s.Routes() {
		mux.Handle(pattern, handler)
	}
	mux.Handle("/api/", &api.Server{DB: s.Rig.DB, Access: s.Rig.Access, Control: s.Control, Authenticate: s.Authenticate, Keyring: s.Keyring})
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if _, err := s.Authenticate(r); err != nil {
			s.Invite().ServeHTTP(w, r)
		}
	})
	return s
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// reconfigure is a restart with another deployment.yaml.
func (s *testSite) reconfigure(yaml string) {
	s.t.Helper()
	config, err := deployment.Parse("deployment.yaml", []byte(yaml))
	check(s.t, err)
	*s.config() = *config
}

func (s *testSite) client(token string) *api.Client {
	return &api.Client{URL: s.server.URL, Transport: s.server.Client().Transport, Token: func(context.Context) (string, error) { return token, nil }}
}

func (s *testSite) token(email string) api.Token {
	s.t.Helper()
	token, err := s.Operator().NewTokenFor(s.t.Context(), email, api.NewToken{})
	check(s.t, err)
	return token
}

// is words a caller as "NAME [TEAMS] ADMIN", or as the status and reason of the refusal.
func (s *testSite) is(token, want string) {
	s.t.Helper()
	s.browser().do(http.MethodGet, "/api/v1/whoami", nil, "Authorization", "Bearer "+token).is(want)
}

type browser struct {
	site *testSite
	*http.Client
}

func (s *testSite) browser() browser {
	jar, err := cookiejar.New(nil)
	check(s.t, err)
	return browser{s, &http.Client{Jar: jar, Transport: s.server.Client().Transport}}
}

func (s *testSite) signedIn(email string) browser {
	s.t.Helper()
	link, err := s.Operator().LinkFor(s.t.Context(), email)
	check(s.t, err)
	b := s.browser()
	b.post(link.URL, nil).has(http.StatusOK)
	return b
}

// stepping returns the same browser, which follows no redirect.
func (b browser) stepping() browser {
	client := *b.Client
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return browser{b.site, &client}
}

type answer struct {
	*http.Response
	t    *testing.T
	text string
}

func (b browser) do(method, address string, form url.Values, headers ...string) answer {
	t := b.site.t
	t.Helper()
	if strings.HasPrefix(address, "/") {
		address = b.site.server.URL + address
	}
	request, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(form.Encode()))
	check(t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := b.Do(request)
	check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	return answer{response, t, string(body)}
}

func (b browser) get(address string) answer {
	b.site.t.Helper()
	return b.do(http.MethodGet, address, nil)
}

func (b browser) post(address string, form url.Values, headers ...string) answer {
	b.site.t.Helper()
	return b.do(http.MethodPost, address, form, headers...)
}

func (b browser) is(want string) {
	b.site.t.Helper()
	b.get("/api/v1/whoami").is(want)
}

func (a answer) is(want string) {
	a.t.Helper()
	got := fmt.Sprint(a.StatusCode, " ", a.text)
	if who := (api.Identity{}); a.StatusCode == http.StatusOK && json.Unmarshal([]byte(a.text), &who) == nil {
		got = fmt.Sprint(who.Name, " ", who.Teams, " ", who.Admin)
	}
	if first, rest, _ := strings.Cut(want, " "); !strings.HasPrefix(got, first+" ") || !strings.Contains(got, rest) {
		a.t.Errorf("the caller is %s, want %s", got, want)
	}
}

func (a answer) has(status int, texts ...string) answer {
	a.t.Helper()
	if a.StatusCode != status {
		a.t.Fatalf("got %d, want %d: %s", a.StatusCode, status, a.text)
	}
	for _, text := range texts {
		if !strings.Contains(a.text, text) {
			a.t.Errorf("%q is not in %s", text, a.text)
		}
	}
	return a
}
