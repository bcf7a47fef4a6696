package deployment

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func parseSignIn(keys, rest string) (*Config, error) {
	return Parse("deployment.yaml", []byte("version: 1\nsign_in: {"+keys+"}\n"+rest))
}

func TestSignInIsCleaned(t *testing.T) {
	c, err := parseSignIn(`issuer: " https://accounts.google.com/ ", client_id: " id ", client_secret: "env: OIDC", domains: ["@Example.com"]`, "")
	if err != nil {
		t.Fatal(err)
	}
	if p := c.Provider; p.Issuer != GoogleIssuer || p.ClientID != "id" || p.Domains[0] != "example.com" || c.HasGroups() || c.SessionLife() != DefaultSession {
		t.Errorf("got %+v", p)
	}
	if !slices.Equal(c.Secrets(), []Secret{"env:OIDC"}) {
		t.Errorf("the secrets are %v", c.Secrets())
	}
	for given, want := range map[string]string{
		"https://id.example.com/":                                 "https://id.example.com/",
		"https://id.example.com/.well-known/openid-configuration": "https://id.example.com",
		"http://127.0.0.1:5556/dex":                               "http://127.0.0.1:5556/dex",
	} {
		if c, err := parseSignIn("client_id: id, session: 2d, issuer: '"+given+"'", ""); err != nil || c.Provider.Issuer != want || c.SessionLife() != 48*time.Hour {
			t.Errorf("%s: got %+v, %v", given, c, err)
		}
	}
}

func TestSignInFaults(t *testing.T) {
	const good = "issuer: 'https://id.example.com', client_id: id, "
	for keys, want := range map[string]string{
		"client_id: id":                                                          "needs the provider's issuer",
		"issuer: 'https://id.example.com'":                                       "needs the client_id",
		"client_id: id, issuer: id.example.com":                                  "plain web address",
		"client_id: id, issuer: 'http://id.example.com'":                         "must use https",
		"client_id: id, issuer: 'https://login.microsoftonline.com/common/v2.0'": "your tenant's id",
		"client_id: id, issuer: 'https://accounts.google.com', groups_claim: g":  "Google sends no groups",
		good + "client_secret: hunter2":                                          "must name a secret",
		good + "domains: ['*']":                                                  "a domain such as",
		good + "scopes: [openid groups]":                                         "one scope",
		good + "groups: {a: sre}":                                                "needs groups_claim",
		good + "groups_claim: g, groups: {a: '*'}":                               "a team's name",
		good + "session: 8d":                                                     "from 5m to 7d",
	} {
		if _, err := parseSignIn(keys, ""); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "deployment.yaml:2") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}

func TestTeamsOfGroups(t *testing.T) {
	const rest = `repositories: [{name: infra, provider: git, url: /srv/git/infra}]
access: [{match: "**", teams: {"*": viewer, dev: planner}}]
rules: [{match: "**", approval: {team: sre}}]
`
	groups := []string{"sre", "dev", "chess", "*", "", "0a1b"}
	for keys, want := range map[string][]string{
		"groups_claim: groups":                      {"dev", "sre"},
		"groups_claim: groups, groups: {0a1b: sre}": {"sre"},
	} {
		c, err := parseSignIn("issuer: 'https://id.example.com', client_id: id, "+keys, rest)
		if err != nil {
			t.Fatal(err)
		}
		if got := c.TeamsOf(groups); !slices.Equal(got, want) {
			t.Errorf("%s: got %q", keys, got)
		}
	}
}
