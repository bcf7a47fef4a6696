package signin

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/oauth2"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

var tokenInPage = regexp.MustCompile(`sf_[A-Z2-7]{26}`)

func TestATokensLife(t *testing.T) {
	s := newSite(t, people)
	var written atomic.Value
	written.Store("")
	s.Intercept(func(op pipelinetest.Op, do func() error) error {
		written.Store(written.Load().(string) + fmt.Sprintf("%s %s", op.Key, op.Value) + partsOf(op))
		return do()
	})
	first, second, bobs := s.token(ann), s.token(ann), s.token(bob)
	if all := written.Load().(string); strings.Contains(all, first.Secret) || !strings.Contains(all, hash(first.Secret)) {
		t.Error("the store must have the token's hash, and never the token")
	}
	s.is(first.Secret, ann+" [sre] false")
	for _, wrong := range []string{first.Secret + "X", hash(first.Secret), first.ID, ann} {
		s.is(wrong, "401 unknown or revoked")
	}

	own, err := s.client(first.Secret).Tokens(t.Context(), false)
	if len(own.Tokens) != 2 || own.Tokens[0].ID != second.ID || own.Tokens[0].Secret != "" {
		t.Errorf("Ann lists %+v, %v", own, err)
	}
	if _, err := s.client(bobs.Secret).RevokeToken(t.Context(), api.RevokeToken{ID: first.ID}); err == nil {
		t.Error("Bob revoked Ann's token")
	}
	_, err = s.client(s.token(boss).Secret).RevokeToken(t.Context(), api.RevokeToken{ID: second.ID})
	check(t, err)
	s.is(second.Secret, "401 revoked")

	s.reconfigure(strings.Replace(people, "  - {email: bob@example.com}\n", "", 1))
	s.is(bobs.Secret, "401 no longer among the people")
	s.Advance(DefaultTokenLife)
	s.is(first.Secret, "401 expired")
	s.Advance(keepExpired + time.Second)
	s.token(ann)
	if left, err := s.list(t.Context(), tokens); len(left) != 1 {
		t.Errorf("%d records are left, %v", len(left), err)
	}
}

func TestBadRequestsForATokenMakeNone(t *testing.T) {
	s := newSite(t, people)
	client := s.client(s.token(ann).Secret)
	for _, request := range []api.NewToken{{Seconds: -1}, {Seconds: 1 << 62}, {Seconds: 366 * 86400}, {Label: "a\x1b[2J"}, {Label: strings.Repeat("é", 101)}} {
		if _, err := client.NewToken(t.Context(), request); err == nil || !strings.Contains(err.Error(), "a token") {
			t.Errorf("%+v: %v", request, err)
		}
	}
	if own, _ := client.Tokens(t.Context(), false); len(own.Tokens) != 1 {
		t.Errorf("Ann has %+v", own)
	}
}

func TestNothingOutlivesTheTokenThatMadeIt(t *testing.T) {
	s := newSite(t, people)
	root := s.token(ann)
	link, err := s.client(root.Secret).ConsoleLink(t.Context())
	check(t, err)
	b := s.browser()
	b.post(link.URL, nil)
	child := tokenInPage.FindString(b.post(TokensPath, url.Values{"days": {"365"}, "label": {"<b>ci"}}).has(http.StatusOK, "&lt;b&gt;ci").text)
	grandchild, err := s.client(child).NewToken(t.Context(), api.NewToken{Seconds: 365 * 86400})
	if err != nil || !grandchild.Expires.Equal(root.Expires) {
		t.Errorf("got %+v, %v: want the end %s", grandchild, err, root.Expires)
	}
	if strings.Contains(b.get(TokensPath).text, child) {
		t.Error("the page shows a token a second time")
	}
	_, err = s.client(root.Secret).RevokeToken(t.Context(), api.RevokeToken{})
	check(t, err)
	b.is("401 revoked")
	s.is(grandchild.Secret, "401 revoked")
	if all, _ := s.Operator().Tokens(t.Context(), true); len(all.Tokens) != 0 {
		t.Errorf("dead tokens are listed: %+v", all)
	}
}

func TestIAM(t *testing.T) {
	s := newSite(t, people)
	const unlisted = "arn:aws:sts::111111111111:assumed-role/Admin/someone"
	s.is(awsutil.TokenPrefix+annsRole, ann+" [sre] true")
	s.is(awsutil.TokenPrefix+"arn:aws:iam::222222222222:user/ann", "401 does not know")
	s.is(awsutil.TokenPrefix+"expired", "401 expired")
	s.is(awsutil.TokenPrefix+"outage", "503 cannot check")

	anns, err := s.client(awsutil.TokenPrefix+annsRole).NewToken(t.Context(), api.NewToken{})
	check(t, err)
	roles, err := s.client(awsutil.TokenPrefix+unlisted).NewToken(t.Context(), api.NewToken{})
	check(t, err)
	s.is(roles.Secret, unlisted+" [] true")
	if anns.Lapses.IsZero() {
		t.Error("Ann is not told that the role's power will lapse")
	}
	s.Advance(deployment.DefaultSession)
	s.is(roles.Secret, "401 expired")
	s.is(anns.Secret, ann+" [sre] false")
	s.reconfigure(strings.Replace(people, "Admin/ann", "Other/ann", 1))
	s.is(anns.Secret, "401 does not know")
}

func TestAnOutageIsNoRefusal(t *testing.T) {
	s := newSite(t, people)
	token, b := s.token(ann), s.signedIn(ann)
	s.Intercept(func(pipelinetest.Op, func() error) error { return errors.New("table secret-name is down") })
	s.is(token.Secret, "503 cannot check")
	if page := b.get("/").has(http.StatusServiceUnavailable); strings.Contains(page.text, "secret-name") {
		t.Error("the page quotes the store's error")
	}
	b.post("/auth/logout", nil).has(http.StatusServiceUnavailable)
	s.Intercept(nil)
	b.is(ann + " [sre]")
}

func TestALinkWorksOnce(t *testing.T) {
	s := newSite(t, people)
	link, err := s.Operator().LinkFor(t.Context(), ann)
	check(t, err)
	scanner := s.browser()
	scanner.get(link.URL).has(http.StatusOK, ann)
	scanner.do(http.MethodHead, link.URL, nil).has(http.StatusOK)
	scanner.post(link.URL, nil, "Origin", "https://other.example").has(http.StatusForbidden)
	scanner.is("401 needs a token")
	s.is(link.URL[strings.LastIndex(link.URL, "/")+1:], "401 unknown")

	var won atomic.Int32
	var all sync.WaitGroup
	for range 20 {
		all.Go(func() { won.Add(int32(len(s.browser().stepping().post(link.URL, nil).Cookies()))) })
	}
	if all.Wait(); won.Load() != 1 {
		t.Errorf("%d browsers got a session", won.Load())
	}
	scanner.get(link.URL).has(http.StatusForbidden, "used already")
	scanner.post(link.URL+"A", nil).has(http.StatusForbidden, "not one of this deployment")
	link, err = s.Operator().LinkFor(t.Context(), ann)
	check(t, err)
	s.Advance(linkLife)
	scanner.post(link.URL, nil).has(http.StatusForbidden, "expired")
	if strings.Contains(s.Log(), "/auth/link/") {
		t.Errorf("the log has a link: %s", s.Log())
	}
}

func TestWhomTheOperatorsLinkSignsIn(t *testing.T) {
	for yaml, want := range map[string]string{
		people: boss + " [] true",
		repository + "people: [{email: ann@example.com, teams: [sre]}]":             ann + " [sre] true",
		repository + "people: [{email: ann@example.com}, {email: bob@example.com}]": access.Operator + " [] true",
		repository: access.Operator + " [] true",
	} {
		s := newSite(t, yaml)
		link, err := s.Operator().ConsoleLink(t.Context())
		check(t, err)
		b := s.browser()
		b.post(link.URL, nil)
		b.is(want)
	}
}

func TestASessionsCookie(t *testing.T) {
	s := newSite(t, people)
	link, err := s.Operator().LinkFor(t.Context(), ann)
	check(t, err)
	b := s.browser()
	cookie := b.stepping().post(link.URL, nil).Cookies()[0]
	if !strings.HasPrefix(cookie.Name, "__Host-") || !cookie.HttpOnly || !cookie.Secure || cookie.SameSite != http.SameSiteLaxMode || cookie.MaxAge != 12*3600 {
		t.Errorf("the cookie is %s", cookie)
	}
	for _, header := range [][]string{{"Origin", "https://other.example"}, {"Origin", "null"}, {"Sec-Fetch-Site", "same-site"}, {"Sec-Fetch-Site", "cross-site"}} {
		b.post("/api/v1/tokens", nil, header...).has(http.StatusUnauthorized, "another site")
		b.post(TokensPath, nil, header...).has(http.StatusForbidden, "another site")
		b.post("/auth/logout", nil, header...).has(http.StatusForbidden)
	}
	b.post("/api/v1/tokens", nil, "Origin", s.server.URL).has(http.StatusOK)
	b.do(http.MethodGet, "/api/v1/whoami", nil, "Authorization", "Bearer wrong").is("401 unknown")
	s.is(cookie.Value, "401 unknown")
	s.browser().do(http.MethodGet, "/api/v1/whoami", nil, "Cookie", sessionCookie+"="+cookie.Value).is("401 needs a token")

	b.post("/auth/logout", nil).has(http.StatusOK, "signed out")
	s.browser().do(http.MethodGet, "/api/v1/whoami", nil, "Cookie", cookie.Name+"="+cookie.Value).is("401 ended")

	b = s.signedIn(ann)
	s.Advance(deployment.DefaultSession)
	b.get("/runs").has(http.StatusUnauthorized, "session has expired", "stepform console")
}

func TestSigningOutEverywhere(t *testing.T) {
	s := newSite(t, people)
	token, b, bobs := s.token(ann), s.signedIn(ann), s.token(bob)
	if _, err := s.client(bobs.Secret).SignOut(t.Context(), api.SignOut{Name: ann}); err == nil {
		t.Error("Bob signed Ann out")
	}
	if out, err := s.client(s.token(boss).Secret).SignOut(t.Context(), api.SignOut{Name: "Ann@example.com"}); out.Ended != 2 {
		t.Errorf("got %+v, %v", out, err)
	}
	s.is(token.Secret, "401 revoked")
	b.is("401 ended")
	s.is(bobs.Secret, bob+" []")
}

func TestNextStaysOnTheSite(t *testing.T) {
	b := newSite(t, people).signedIn(ann).stepping()
	for next, want := range map[string]string{
		"/runs?kind=drift": "/runs?kind=drift", "": "/", "https://other.example": "/", "//other.example": "/", `/\other.example`: "/",
		"/\t/other.example": "/", `/a/../\other.example`: "/", "javascript:alert(1)": "/", "/" + strings.Repeat("a", longestNext): "/",
	} {
		if got := b.get(LoginPath + "?next=" + url.QueryEscape(next)).Header.Get("Location"); got != want {
			t.Errorf("%.40q leads to %q", next, got)
		}
	}
}

// code takes a browser through the page that `stepform login` opens.
func (b browser) code(verifier string) string {
	b.site.t.Helper()
	config := oauth2.Config{RedirectURL: "http://127.0.0.1:1/callback", Endpoint: oauth2.Endpoint{AuthURL: AuthorizePath}}
	address := config.AuthCodeURL("state", oauth2.S256ChallengeOption(verifier))
	if b.get(address).has(http.StatusOK, "Allow").Header.Get("Refresh") != "" {
		b.site.t.Error("a GET gave a code away")
	}
	back, err := url.Parse(strings.TrimPrefix(b.post(address, nil).has(http.StatusOK).Header.Get("Refresh"), "0; url="))
	if err != nil || back.Host != "127.0.0.1:1" || back.Query().Get("state") != "state" {
		b.site.t.Fatalf("the browser goes to %s, %v", back, err)
	}
	return back.Query().Get("code")
}

func (s *testSite) trade(code, verifier string) answer {
	s.t.Helper()
	return s.browser().post(ExchangePath, url.Values{"code": {code}, "code_verifier": {verifier}})
}

func TestTheCommandLinesCode(t *testing.T) {
	s := newSite(t, people)
	b, verifier := s.signedIn(ann), oauth2.GenerateVerifier()
	code := b.code(verifier)
	s.is(tokenInPage.FindString(s.trade(code, verifier).has(http.StatusOK).text), ann+" [sre] false")
	s.trade(code, verifier).has(http.StatusBadRequest, "invalid_grant")
	s.trade(b.code(verifier), oauth2.GenerateVerifier()).has(http.StatusBadRequest, "another program")
	code = b.code(verifier)
	s.Advance(codeLife)
	s.trade(code, verifier).has(http.StatusBadRequest, "expired")

	query := url.Values{"code_challenge_method": {"S256"}, "code_challenge": {oauth2.S256ChallengeFromVerifier(verifier)}}
	for _, back := range []string{"", "http://other.example/", "http://127.0.0.1.other.example/", "http://127.0.0.1@other.example/", "javascript://localhost/%0aalert(1)"} {
		query.Set("redirect_uri", back)
		b.post(AuthorizePath+"?"+query.Encode(), nil).has(http.StatusBadRequest, "your own machine")
	}
	b.post(AuthorizePath+"?redirect_uri=http://127.0.0.1:1/", nil).has(http.StatusBadRequest, "missing")
}

func partsOf(op pipelinetest.Op) (written string) {
	for _, part := range op.Parts {
		written += fmt.Sprintf("%v %s", part.Key, part.Value)
	}
	return written
}
