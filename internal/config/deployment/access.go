package deployment

import (
	"cmp"
	"maps"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/stack"
)

// Role is what someone may do with a stack. Each includes those before it.
type Role string

const (
	NoRole Role = ""
	// Viewer reads runs, plans and logs.
	Viewer Role = "viewer"
	// Planner starts, retries and cancels runs.
	Planner Role = "planner"
	// Approver decides on plans, where the rule's teams allow, and freezes.
	Approver Role = "approver"
	// Admin reads, replaces and unlocks state.
	Admin Role = "admin"
)

var ranks = []Role{NoRole, Viewer, Planner, Approver, Admin}

// Includes reports whether the role allows all that other does.
func (r Role) Includes(other Role) bool { return slices.Index(ranks, r) >= slices.Index(ranks, other) }

// Everyone is the team of all who have signed in.
const Everyone = "*"

// Grant gives teams their roles on the stacks that it matches. Grants add up.
type Grant struct {
	Repository string          `yaml:"repository" json:"repository,omitempty"`
	Match      string          `yaml:"match" json:"match"`
	Teams      map[string]Role `yaml:"teams" json:"teams"`
}

// RoleOf returns the role of someone who is not among the admins. An empty
// repository or stack stands for whichever gives the highest role.
func (c *Config) RoleOf(email string, teams []string, repository, stackName string) Role {
	best := 0
	raise := func(role Role) { best = max(best, slices.Index(ranks, role)) }
	inRepository := func(name string) bool { return repository == "" || cmp.Or(name, repository) == repository }
	if _, listed := c.Person(email); listed && len(c.Access) == 0 {
		raise(Approver)
	}
	for _, grant := range c.Access {
		if inRepository(grant.Repository) && (stackName == "" || stack.Match(grant.Match, stackName)) {
			raise(grant.Teams[Everyone])
			for _, team := range teams {
				raise(grant.Teams[team])
			}
		}
	}
	// A team that a rule asks for approval needs no grant to give it.
	for _, rule := range c.Rules {
		if !inRepository(rule.Repository) || stackName != "" && !stack.Match(rule.Match, stackName) {
			continue
		}
		if slices.ContainsFunc(rule.Approval.Gates(), func(gate Approval) bool { return approval.InAny(teams, gate.Deciders()) }) {
			raise(Approver)
		}
		if stackName != "" {
			break
		}
	}
	return ranks[best]
}

func checkGrant(c *Config, s section, g *Grant) {
	checkScope(c, s, "grant", g.Repository, &g.Match)
	if len(g.Teams) == 0 {
		s.refuse("this grant has no teams: write them as in teams: {developers: planner}")
	}
	for _, team := range slices.Sorted(maps.Keys(g.Teams)) {
		if role := g.Teams[team]; !slices.Contains(ranks[1:], role) {
			s.in("teams", team).refuse("unknown role %q: use viewer, planner, approver or admin", role)
		}
		if team != Everyone {
			checkTeam(c, s.in("teams", team), team)
		}
	}
}

// Untied lists the approvers who cannot be recognised as a change's author,
// for want of an account on a forge that the deployment uses.
func (c *Config) Untied() (names []string) {
	uses := func(provider string) bool {
		return slices.ContainsFunc(c.Repositories, func(r Repository) bool { return r.Provider == provider })
	}
	github, codeCommit := uses(ProviderGitHub), uses(ProviderCodeCommit)
	for _, p := range c.People {
		approves := c.IsAdmin(p.Email) || c.RoleOf(p.Email, p.Teams, "", "").Includes(Approver)
		if approves && (github && p.GitHub == "" || codeCommit && len(p.IAM) == 0) {
			names = append(names, p.Email)
		}
	}
	if (github || codeCommit) && c.HasGroups() {
		names = append(names, "anyone whom only the identity provider's groups make an approver")
	}
	return names
}

var identityARN = regexp.MustCompile(`^arn:(aws[a-z-]*):(iam|sts)::([^:]*):(root|(?:user|role|assumed-role)/[\w+=,.@*/-]+)$`)

// identity is an IAM principal, or a pattern of them. STS leaves a role's path
// out of its sessions' ARNs, and names are unique in an account, so paths are
// dropped. IAM's names ignore case.
type identity struct {
	partition, account, kind, name, session string
}

func parseIdentity(arn string) (identity, bool) {
	m := identityARN.FindStringSubmatch(arn)
	if m == nil {
		return identity{}, false
	}
	parts := strings.Split(strings.ToLower(m[4]), "/")
	id := identity{partition: m[1], account: m[3], kind: parts[0], name: parts[len(parts)-1], session: "*"}
	if id.kind == "assumed-role" {
		if len(parts) != 3 {
			return identity{}, false
		}
		id.kind, id.name, id.session = "role", parts[1], parts[2]
	}
	return id, id.name != "" && id.session != ""
}

func checkIdentity(s section, pattern *string) {
	*pattern = strings.TrimSpace(*pattern)
	switch id, ok := parseIdentity(*pattern); {
	case !ok:
		s.refuse("%q is not an IAM identity: write arn:aws:iam::ACCOUNT:role/NAME, arn:aws:iam::ACCOUNT:user/NAME or arn:aws:sts::ACCOUNT:assumed-role/NAME/SESSION", *pattern)
	case !accountShape.matches(id.account):
		s.refuse("%q needs an account's 12 digits, with no wildcard: anyone can create that name in an account of their own", *pattern)
	case strings.HasPrefix(id.name, "*"):
		s.refuse("%q is too wide: begin the user's or role's name with fixed text, as in role/AWSReservedSSO_Admin_*", *pattern)
	}
}

func matchesAny(patterns []string, arn string) bool {
	id, ok := parseIdentity(arn)
	return ok && slices.ContainsFunc(patterns, func(pattern string) bool {
		want, ok := parseIdentity(pattern)
		// identityARN admits no character but "*" that path.Match treats specially.
		name, _ := path.Match(want.name, id.name)
		session, _ := path.Match(want.session, id.session)
		return ok && want.partition == id.partition && want.account == id.account && want.kind == id.kind && name && session
	})
}

// Person finds someone by email, in any case.
func (c *Config) Person(email string) (Person, bool) {
	return lo.Find(c.People, func(p Person) bool { return strings.EqualFold(p.Email, email) })
}

// PersonByAccount finds someone by a forge's account: "github:LOGIN", an IAM ARN, or an email.
func (c *Config) PersonByAccount(account string) (Person, bool) {
	if strings.HasPrefix(account, "arn:") {
		return c.PersonByARN(account)
	}
	login, ok := strings.CutPrefix(account, "github:")
	if !ok {
		return c.Person(account)
	}
	return lo.Find(c.People, func(p Person) bool { return login != "" && strings.EqualFold(p.GitHub, login) })
}

// PersonByARN finds the person whose patterns match a caller's ARN. One that
// several people's patterns match is nobody's, or it could vote as either.
func (c *Config) PersonByARN(arn string) (Person, bool) {
	found := lo.Filter(c.People, func(p Person, _ int) bool { return matchesAny(p.IAM, arn) })
	if len(found) != 1 {
		return Person{}, false
	}
	return found[0], true
}

// IsAdmin reports whether admins has the email, a pattern of the ARN, or the
// email of the person whose ARN it is.
func (c *Config) IsAdmin(emailOrARN string) bool {
	listed := func(email string) bool {
		return slices.ContainsFunc(c.Admins, func(admin string) bool { return strings.EqualFold(admin, email) })
	}
	if !strings.HasPrefix(emailOrARN, "arn:") {
		return listed(emailOrARN)
	}
	p, known := c.PersonByARN(emailOrARN)
	return matchesAny(c.Admins, emailOrARN) || known && listed(p.Email)
}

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
	// TrustedDomains are those whose addresses count though the provider has not verified them.
	TrustedDomains []string `yaml:"trusted_domains" json:"trusted_domains,omitempty"`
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
	checkDomains(s.in("domains"), p.Domains)
	checkDomains(s.in("trusted_domains"), p.TrustedDomains)
	if len(p.TrustedDomains) > 0 && p.Issuer == GoogleIssuer {
		s.in("trusted_domains").refuse("anyone can open a Google account under an address that is not theirs, and a Workspace's are verified: remove trusted_domains")
	}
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

func checkDomains(s section, domains []string) {
	for i, domain := range domains {
		domains[i] = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(domain)), "@")
	}
	s.each(domains, domainShape)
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
