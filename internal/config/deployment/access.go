package deployment

import (
	"cmp"
	"maps"
	"slices"

	"github.com/stepform/stepform/internal/stack"
)

// Role is what someone may do with a stack. Each includes those before it.
type Role string

// The roles.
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
	best := NoRole
	raise := func(role Role) {
		if role.Includes(best) {
			best = role
		}
	}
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
		if slices.ContainsFunc(rule.Approval.Gates(), func(gate Approval) bool { return InAny(teams, gate.Deciders()) }) {
			raise(Approver)
		}
		if stackName != "" {
			break
		}
	}
	return best
}

func (c checker) checkGrant(s section, g *Grant) {
	c.checkScope(s, "grant", g.Repository, &g.Match)
	if len(g.Teams) == 0 {
		s.refuse("this grant has no teams: write them as in teams: {developers: planner}")
	}
	for _, team := range slices.Sorted(maps.Keys(g.Teams)) {
		if role := g.Teams[team]; !slices.Contains(ranks[1:], role) {
			s.in("teams", team).refuse("unknown role %q: use viewer, planner, approver or admin", role)
		}
		if team != Everyone {
			c.checkTeam(s.in("teams", team), team)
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
