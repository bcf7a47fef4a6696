package signin

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/oauth2-proxy/mockoidc"
	"golang.org/x/oauth2"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/config/deployment"
)

const clientSecret = "s3cret"

type fields = map[string]any

// user has the provider send exactly these claims, over its own sub, aud, exp and nonce.
type user struct{ token, info fields }

func (u user) ID() string { return "account-1" }

func (u user) Userinfo([]string) ([]byte, error) {
	info := fields{"sub": u.ID()}
	maps.Copy(info, u.info)
	return json.Marshal(info)
}

func (u user) Claims(_ []string, base *mockoidc.IDTokenClaims) (jwt.Claims, error) {
	var all jwt.MapClaims
	raw, err := json.Marshal(base)
	if err == nil {
		err = json.Unmarshal(raw, &all)
	}
	maps.Copy(all, u.token)
	return all, err
}

func verified(email string, more fields) user {
	token := fields{"email": email, "email_verified": true}
	maps.Copy(token, more)
	return user{token: token}
}

type providedSite struct {
	*testSite
	provider *mockoidc.MockOIDC
	yaml     string
}

func withProvider(t *testing.T, keys string) providedSite {
	t.Helper()
	provider, err := mockoidc.NewServer(nil)
	check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	provider.ClientID, provider.ClientSecret = "stepform", clientSecret
	check(t, provider.Start(listener, nil))
	t.Cleanup(func() { provider.Server.Close() })
	yaml := fmt.Sprintf("%ssign_in: {issuer: %q, client_id: stepform, client_secret: 'env:OIDC', %s}\n", people, provider.Issuer(), keys)
	return providedSite{newSite(t, yaml), provider, yaml}
}

func (s providedSite) login(u user) (browser, answer) {
	s.t.Helper()
	s.provider.QueueUser(u)
	b := s.browser()
	return b, b.get(LoginPath + "?next=/api/v1/whoami")
}

func TestEachProvidersClaims(t *testing.T) {
	const newcomer, tenantGroup = "new@example.com", "8f2c0a1e-0000-4000-8000-000000000000"
	entra := "groups_claim: groups, groups: {" + tenantGroup + ": sre}"
	for name, c := range map[string]struct {
		keys string
		user user
		want string
	}{
		"teams from people":         {"", verified("Ann@Example.com", nil), ann + " [sre] false"},
		"an admin":                  {"", verified(boss, nil), boss + " [] true"},
		"a stranger":                {"", verified(newcomer, fields{"groups": []string{"sre"}}), "403 does not know"},
		"a stranger in the domain":  {"domains: [example.com]", verified(newcomer, nil), newcomer + " [] false"},
		"a lookalike domain":        {"domains: [example.com]", verified("new@notexample.com", nil), "403 does not know"},
		"a team outside the domain": {"domains: [example.org], groups_claim: groups", verified(newcomer, fields{"groups": []string{"sre"}}), "403 does not know"},
		"unverified":                {"", verified(ann, fields{"email_verified": false}), "403 has not verified"},
		"no email":                  {"", user{token: fields{"email_verified": true}}, "403 no plain email"},
		"an ARN for an email":       {"", verified(annsRole, nil), "403 no plain email"},
		"a Kelvin sign":             {"domains: [example.com]", verified("\u212aim@example.com", nil), "403 no plain email"},

		"Dex":                  {"groups_claim: groups", verified(newcomer, fields{"groups": []string{"chess", "sre"}}), newcomer + " [sre] false"},
		"Dex, no team of ours": {"groups_claim: groups", verified(newcomer, fields{"groups": []string{"chess", "*"}}), "403 does not know"},
		"Dex, Google Groups":   {"groups_claim: groups, groups: {sre@example.com: sre}", verified(bob, fields{"groups": []string{"sre@example.com"}}), bob + " [sre] false"},

		"Cognito":             {"groups_claim: 'cognito:groups'", verified(bob, fields{"email_verified": "true", "cognito:groups": []string{"sre"}}), bob + " [sre] false"},
		"Cognito, unverified": {"", verified(bob, fields{"email_verified": "false"}), "403 has not verified"},

		"Okta, a thin token": {
			"groups_claim: groups", user{fields{"email": bob}, fields{"email": bob, "email_verified": true, "groups": "sre"}}, bob + " [sre] false",
		},
		"Okta, from a directory":               {"trusted_domains: ['@Example.com']", verified(bob, fields{"email_verified": false}), bob + " [] false"},
		"a trusted domain lets nobody in":      {"trusted_domains: [example.com]", verified(newcomer, fields{"email_verified": false}), "403 does not know"},
		"below a trusted domain":               {"trusted_domains: [example.com], domains: [x.example.com]", verified("new@x.example.com", fields{"email_verified": false}), "403 has not verified"},
		"userinfo vouches for another address": {"", user{fields{"email": boss}, fields{"email": bob, "email_verified": true}}, bob + " [] false"},
		"userinfo about another account":       {"", user{fields{"email": bob}, fields{"sub": "other", "email": bob, "email_verified": true}}, "403 does not say"},

		"Entra":                    {entra, user{token: fields{"email": newcomer, "xms_edov": true, "groups": []string{tenantGroup}}}, newcomer + " [sre] false"},
		"Entra, an unmapped group": {entra, user{token: fields{"email": bob, "xms_edov": "1", "groups": []string{"sre"}}}, bob + " [] false"},
		"Entra, a typed address":   {entra, user{token: fields{"email": boss, "xms_edov": false}}, "403 has not verified"},
		"Entra, without the claim": {entra, user{fields{"email": boss, "preferred_username": boss}, fields{"email": boss}}, "403 xms_edov"},
		"Entra, too many groups": {entra, user{token: fields{
			"email": newcomer, "xms_edov": true,
			"_claim_names": fields{"groups": "src1"}, "_claim_sources": fields{"src1": fields{"endpoint": "http://127.0.0.1:1/groups"}},
		}}, "403 too many groups"},

		"another audience": {"", verified(ann, fields{"aud": "other"}), "403 expected audience"},
		"another party":    {"", verified(ann, fields{"aud": []string{"stepform", "other"}, "azp": "other"}), "403 another application"},
		"another issuer":   {"", verified(ann, fields{"iss": "https://other.example"}), "403 different provider"},
		"another nonce":    {"", verified(ann, fields{"nonce": "other"}), "403 another sign-in"},
		"no nonce":         {"", verified(ann, fields{"nonce": ""}), "403 another sign-in"},
		"an expired token": {"", verified(ann, fields{"exp": time.Now().Add(-time.Minute).Unix()}), "403 expired"},
		"no subject":       {"", verified(ann, fields{"sub": ""}), "403 who you are"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, answer := withProvider(t, c.keys).login(c.user)
			if answer.is(c.want); strings.HasPrefix(c.want, "403") {
				b.is("401 needs a token")
			}
		})
	}
}

// Google's rules go by its issuer's name, which no local server can have.
func TestGoogle(t *testing.T) {
	for said, want := range map[string]string{
		`"email": "ann@example.com", "hd": "example.com"`: "example.com",
		`"email": "ann@example.com", "hd": "other.org"`:   "other.org",
		`"email": "ann@gmail.com"`:                        "",
		`"email": "ann@example.com"`:                      "ann@example.com is a private Google account: choose the one that your organization manages",
	} {
		var c claims
		check(t, json.Unmarshal([]byte(`{"sub": "1", "email_verified": true, `+said+`}`), &c))
		account, err := c.account(&deployment.IdentityProvider{Issuer: deployment.GoogleIssuer})
		if err != nil {
			account.domain = err.Error()
		}
		if account.domain != want {
			t.Errorf("%s: got %q, want %q", said, account.domain, want)
		}
	}
}

func TestTheWayToTheProviderAndBack(t *testing.T) {
	s := withProvider(t, "groups_claim: groups")
	b := s.browser().stepping()
	b.get("/runs").has(http.StatusUnauthorized, LoginPath+"?next=%2Fruns")
	begin := func() (to, back *url.URL) {
		s.provider.QueueUser(verified(ann, nil))
		to, err := b.get(LoginPath + "?next=/approve/SECRET").Location()
		check(t, err)
		back, err = b.get(to.String()).Location()
		check(t, err)
		return to, back
	}
	to, first := begin()
	if q := to.Query(); q.Get("code_challenge_method") != "S256" || q.Get("scope") != "openid email groups" || strings.Contains(to.String(), "SECRET") {
		t.Errorf("the provider is asked %s", to)
	}
	_, second := begin()
	_, third := begin()

	s.browser().get(first.String()).has(http.StatusForbidden, "another browser")
	b.get(CallbackPath+"?state=wrong&code="+first.Query().Get("code")).has(http.StatusForbidden, "another browser")
	b.get(CallbackPath + "?code=" + first.Query().Get("code")).has(http.StatusForbidden)
	// The code of one attempt fails PKCE in another.
	b.get(CallbackPath+"?state="+second.Query().Get("state")+"&code="+third.Query().Get("code")).has(http.StatusForbidden, "no longer accepts")
	b.get(CallbackPath+"?error=access_denied&error_description=<i>no&state="+third.Query().Get("state")).has(http.StatusForbidden, "refused: &lt;i&gt;no")
	b.is("401 needs a token")

	if next := b.get(first.String()).Header.Get("Location"); next != "/approve/SECRET" {
		t.Errorf("the browser goes on to %q", next)
	}
	b.is(ann + " [sre]")
	b.get(first.String()).has(http.StatusOK, "You are signed in")
	events, err := audit.List(t.Context(), s.Rig.DB.Records, s.Operator().Actor, "", 10)
	if len(events) != 1 || events[0].Action != "sign-in" || events[0].Actor != ann {
		t.Errorf("the audit trail has %+v, %v", events, err)
	}
}

func TestAProviderThatIsDownIsAskedAgain(t *testing.T) {
	s := withProvider(t, "")
	s.provider.QueueError(&mockoidc.ServerError{Code: http.StatusBadGateway})
	s.is(s.token(ann).Secret, ann+" [sre]")
	s.browser().get(LoginPath + "?next=/approve/SECRET").has(http.StatusServiceUnavailable)
	if log := s.Log(); !strings.Contains(log, "discovering the identity provider") || strings.Contains(log, "SECRET") {
		t.Errorf("the log is %s", log)
	}
	_, answer := s.login(verified(ann, nil))
	answer.is(ann + " [sre]")
}

func TestAnAddressIsPinnedToItsAccount(t *testing.T) {
	s := withProvider(t, "")
	try := func(email, subject, want string) {
		t.Helper()
		_, answer := s.login(verified(email, fields{"sub": subject}))
		answer.is(want)
	}
	try(ann, "1", ann+" [sre]")
	try(ann, "2", "403 another account")
	try(bob, "1", "403 first signed in as "+ann)
	try(bob, "2", bob+" []")
	try(ann, "1", ann+" [sre]")
	if _, err := s.client(s.token(ann).Secret).SignOut(t.Context(), api.SignOut{Unpin: true}); err == nil {
		t.Error("Ann unpinned herself")
	}
	if out, err := s.client(s.token(boss).Secret).SignOut(t.Context(), api.SignOut{Name: ann, Unpin: true}); !out.Unpinned {
		t.Errorf("got %+v, %v", out, err)
	}
	try(ann, "3", ann+" [sre]")
	try(ann, "1", "403 another account")
}

func TestGroupsLapse(t *testing.T) {
	s := withProvider(t, "groups_claim: groups, session: 1h")
	makeToken := func(b browser) string { return tokenInPage.FindString(b.post(TokensPath, nil).text) }
	listed, _ := s.login(verified(bob, fields{"sub": "1", "groups": []string{"sre"}}))
	unlisted, _ := s.login(verified("new@example.com", fields{"sub": "2", "groups": []string{"sre"}}))
	verifier := oauth2.GenerateVerifier()
	bobs, newcomers, login := makeToken(listed), makeToken(unlisted), tokenInPage.FindString(s.trade(listed.code(verifier), verifier).text)
	listed.get(TokensPath).has(http.StatusOK, "Roles that came with your sign-in end")

	s.Advance(50 * time.Minute)
	renewed, err := s.client(bobs).NewToken(t.Context(), api.NewToken{})
	check(t, err)
	for _, token := range []string{bobs, login, renewed.Secret} {
		s.is(token, bob+" [sre]")
	}
	s.Advance(10 * time.Minute)
	s.is(bobs, bob+" []")
	s.is(renewed.Secret, bob+" []")
	for _, token := range []string{newcomers, login} {
		s.is(token, "401 expired")
	}
	listed.is("401 expired")
}

func TestSessionsFollowTheDeployment(t *testing.T) {
	s := withProvider(t, "domains: [example.com]")
	listed, _ := s.login(verified(bob, fields{"sub": "1"}))
	unlisted, _ := s.login(verified("new@example.com", fields{"sub": "2"}))
	s.reconfigure(strings.Replace(s.yaml, "  - {email: bob@example.com}\n", "", 1))
	listed.is("401 no longer among the people")
	unlisted.is("new@example.com []")
	s.reconfigure(strings.Replace(s.yaml, "/oidc", "/other", 1))
	unlisted.is("401 does not know")
}
