package deployment

import (
	"cmp"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
)

// How long a sign-in lasts.
const (
	DefaultSession  = 12 * time.Hour
	shortestSession = 5 * time.Minute
	longestSession  = 7 * 24 * time.Hour
)

// GoogleIssuer is the one issuer whose accounts anyone can open under any address.
const GoogleIssuer = "https://accounts.google.com"

var (
	domainShape = shape{`([a-z0-9-]+\.)+[a-z0-9-]+`, "a domain such as example.com"}
	scopeShape  = shape{`[!#-\[\]-~]+`, "one scope such as groups"}
)

// IdentityProvider is an OpenID Connect provider.
type IdentityProvider struct {
	Issuer   string `yaml:"issuer" json:"issuer" jsonschema:"required"`
	ClientID string `yaml:"client_id" json:"client_id" jsonschema:"required"`
	// ClientSecret is absent for a public client.
	ClientSecret Secret `yaml:"client_secret" json:"client_secret,omitempty"`
	// Domains lets in everyone with an address there, and nobody else who is not in People.
	Domains []string `yaml:"domains" json:"domains,omitempty"`
	// GroupsClaim names the claim that lists someone's groups.
	GroupsClaim string `yaml:"groups_claim" json:"groups_claim,omitempty"`
	// Groups gives the team of each group that counts. Without it, a group is the team of its name.
	Groups map[string]string `yaml:"groups" json:"groups,omitempty"`
	// Scopes are asked for besides openid and email.
	Scopes []string `yaml:"scopes" json:"scopes,omitempty"`
	// Session is how long a sign-in, and the groups that came with it, last.
	Session time.Duration `yaml:"session" json:"session,omitempty"`
}

// HasGroups reports whether the identity provider may put anyone in a team.
func (c *Config) HasGroups() bool { return c.Provider != nil && c.Provider.GroupsClaim != "" }

func (c *Config) signInSecrets() []Secret { return []Secret{lo.FromPtr(c.Provider).ClientSecret} }

// SessionLife is how long a sign-in lasts, by any means.
func (c *Config) SessionLife() time.Duration {
	return cmp.Or(lo.FromPtr(c.Provider).Session, DefaultSession)
}

// TeamsOf returns the teams that a provider's groups stand for, leaving out
// those to which the deployment gives nothing.
func (c *Config) TeamsOf(groups []string) (teams []string) {
	if !c.HasGroups() {
		return nil
	}
	for _, team := range groups {
		if len(c.Provider.Groups) > 0 {
			team = c.Provider.Groups[team]
		}
		if team != Everyone && c.namesTeam(team) {
			teams = append(teams, team)
		}
	}
	return distinct(teams)
}

func (c *Config) namesTeam(team string) bool {
	asks := func(gate Approval) bool { return slices.Contains(gate.Deciders(), team) }
	return slices.ContainsFunc(c.Access, func(g Grant) bool { return g.Teams[team] != NoRole }) ||
		slices.ContainsFunc(c.Registry, func(m Module) bool { return slices.Contains(m.Read, team) || slices.Contains(m.Publish, team) }) ||
		slices.ContainsFunc(c.Rules, func(r Rule) bool { return slices.ContainsFunc(r.Approval.Gates(), asks) })
}

// KnowsIAM reports whether any IAM identity could sign in.
func (c *Config) KnowsIAM() bool {
	return slices.ContainsFunc(c.Admins, func(admin string) bool { return strings.HasPrefix(admin, "arn:") }) ||
		slices.ContainsFunc(c.People, func(p Person) bool { return len(p.IAM) > 0 })
}

// Loopback reports whether a host's name or address is this machine's.
func Loopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

func checkSignIn(c *Config, s section) {
	p := c.Provider
	if p == nil {
		return
	}
	s = s.in("sign_in")
	checkIssuer(s.in("issuer"), &p.Issuer)
	if p.ClientID = strings.TrimSpace(p.ClientID); p.ClientID == "" {
		s.refuse("sign_in needs the client_id that the provider gave this deployment")
	}
	checkSecret(s, "client_secret", &p.ClientSecret)
	for i, domain := range p.Domains {
		p.Domains[i] = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(domain)), "@")
	}
	s.in("domains").each(p.Domains, domainShape)
	s.in("scopes").each(p.Scopes, scopeShape)
	for _, group := range slices.Sorted(maps.Keys(p.Groups)) {
		s.in("groups", group).require(p.Groups[group], teamShape)
	}
	switch p.GroupsClaim = strings.TrimSpace(p.GroupsClaim); {
	case p.GroupsClaim == "" && len(p.Groups) > 0:
		s.in("groups").refuse("groups needs groups_claim, the claim that lists them, as in groups_claim: groups")
	case p.GroupsClaim != "" && p.Issuer == GoogleIssuer:
		s.in("groups_claim").refuse("Google sends no groups: give teams in people, or sign in through Dex")
	}
	if p.Session = cmp.Or(p.Session, DefaultSession); p.Session < shortestSession || p.Session > longestSession {
		s.in("session").refuse("session must be from 5m to 7d")
	}
}

// checkIssuer keeps a final slash, which is part of some issuers' names.
func checkIssuer(s section, issuer *string) {
	*issuer = strings.TrimSuffix(strings.TrimSpace(*issuer), "/.well-known/openid-configuration")
	if strings.TrimRight(*issuer, "/") == GoogleIssuer {
		*issuer = GoogleIssuer
	}
	plain := *issuer
	checkURL(s, &plain)
	u, err := url.Parse(plain)
	if err != nil {
		return
	}
	tenant, _, _ := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
	switch {
	case plain == "":
		s.refuse("sign_in needs the provider's issuer, such as %s", GoogleIssuer)
	case u.Scheme == "http" && !Loopback(u.Hostname()):
		s.refuse("the issuer must use https")
	case strings.HasPrefix(u.Hostname(), "login.microsoftonline.") && slices.Contains([]string{"common", "organizations", "consumers"}, tenant):
		s.refuse("anyone can open a tenant that this issuer covers: put your tenant's id in place of %q", tenant)
	}
}
