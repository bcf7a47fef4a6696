package deployment

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/approval"
)

// Approval is the gate before an apply, and those that follow it.
type Approval struct {
	// None applies without asking, unless the plan needs a person.
	None bool `yaml:"-" json:"none,omitempty"`
	// UnlessReviewed passes this gate for a plan that an approved pull request showed.
	UnlessReviewed bool `yaml:"unless_reviewed" json:"unless_reviewed,omitempty"`
	// Team and Teams limit who may decide. Without them, any approver may.
	Team    string        `yaml:"team" json:"team,omitempty"`
	Teams   []string      `yaml:"teams" json:"teams,omitempty"`
	Count   int           `yaml:"count" json:"count,omitempty"`
	Timeout time.Duration `yaml:"timeout" json:"timeout,omitempty"`
	// Reminder is how long a plan waits before its approvers are told again.
	Reminder time.Duration `yaml:"reminder" json:"reminder,omitempty"`
	// AllowSelf lets the author of a change approve it.
	AllowSelf bool `yaml:"allow_self" json:"allow_self,omitempty"`
	// Then has the later gates, when the file gives a list.
	Then []Approval `yaml:"-" json:"then,omitempty"`
}

func oneApprover() Approval { return Approval{Count: 1, Timeout: DefaultApprovalTimeout} }

// Deciders lists the teams whose members may decide.
func (a Approval) Deciders() []string { return distinct(append([]string{a.Team}, a.Teams...)) }

// Gates lists this gate and the later ones.
func (a Approval) Gates() []Approval {
	later := a.Then
	a.Then = nil
	return append([]Approval{a}, later...)
}

// UnmarshalYAML also reads "none", "unless_reviewed", and a list of gates.
func (a *Approval) UnmarshalYAML(node *yaml.Node) error {
	*a = oneApprover()
	switch node.Kind {
	case yaml.ScalarNode:
		a.None, a.UnlessReviewed = strings.EqualFold(node.Value, "none"), strings.EqualFold(node.Value, "unless_reviewed")
		if !a.None && !a.UnlessReviewed {
			return errors.New("approval is none, unless_reviewed, a mapping such as {team: sre, count: 1}, or a list of those mappings")
		}
		return nil
	case yaml.SequenceNode:
		return a.readGates(node)
	}
	type fields Approval
	if err := node.Decode((*fields)(a)); err != nil {
		return err
	}
	if a.Count < 1 {
		return errors.New("count must be at least 1: to apply without asking, write approval: none")
	}
	return nil
}

func (a *Approval) readGates(node *yaml.Node) error {
	var gates []Approval
	if err := node.Decode(&gates); err != nil {
		return err
	}
	if len(gates) == 0 || len(gates) != len(node.Content) || slices.ContainsFunc(gates, func(g Approval) bool { return g.None || g.Then != nil }) {
		return errors.New("each gate of the list is a mapping such as {team: sre}: to apply without asking, write approval: none")
	}
	if *a = gates[0]; len(gates) > 1 {
		a.Then = gates[1:]
	}
	return nil
}

func checkApproval(c *Config, s section, a *Approval) {
	if a.Count == 0 {
		*a = oneApprover()
	}
	var everyone []string
	needed := 0
	for i, gate := range a.Gates() {
		at := s
		if len(a.Then) > 0 {
			at = s.in(i)
		}
		if i > 0 && gate.UnlessReviewed {
			at.in("unless_reviewed").refuse("only the first gate can be passed by a review")
		}
		voters := checkGate(c, at, gate)
		everyone, needed = distinct(append(everyone, voters...)), needed+gate.Count
		if i > 0 && len(everyone) < needed && !c.HasGroups() {
			at.refuse("these gates need %d different people, and their teams have only %s", needed, persons(len(everyone)))
		}
	}
}

// checkGate returns the people who may decide at the gate.
func checkGate(c *Config, s section, a Approval) []string {
	if a.Timeout < time.Second || a.Timeout > approval.MaxTimeout {
		s.in("timeout").refuse("the timeout must be from 1s to 30d")
	}
	if a.Reminder != 0 && (a.Reminder < time.Second || a.Reminder >= a.Timeout) {
		s.in("reminder").refuse("the reminder must come before the timeout of %s", a.Timeout)
	}
	known := checkTeam(c, s.in("team"), a.Team)
	for i, team := range a.Teams {
		known = checkTeam(c, s.in("teams", i), team) && known
	}
	var voters []string
	for _, p := range c.People {
		if len(a.Deciders()) == 0 || approval.InAny(p.Teams, a.Deciders()) {
			voters = append(voters, p.Email)
		}
	}
	// One approval can always come from an admin, or the caller of a local run.
	if known && a.Count > max(len(voters), 1) && !c.HasGroups() {
		who := cmp.Or(strings.Join(a.Deciders(), " with "), "the deployment")
		s.in("count").refuse("%d approvals can never be given, since %s has only %s: lower count or add people", a.Count, who, persons(len(voters)))
	}
	return voters
}

// checkTeam accepts any name when an identity provider's groups may supply it.
func checkTeam(c *Config, s section, team string) bool {
	teams := lo.FlatMap(c.People, func(p Person, _ int) []string { return p.Teams })
	if team == "" || c.HasGroups() || slices.Contains(teams, team) {
		return true
	}
	s.refuse("nobody is in the team %q: %s", team, advice(team, distinct(teams), "add it to someone's teams in people"))
	return false
}

func persons(n int) string {
	if n == 1 {
		return "1 person"
	}
	return fmt.Sprintf("%d people", n)
}

type Policies struct {
	// Mandatory has directories of Rego that judge every repository's plans.
	Mandatory []string `yaml:"policies" json:"policies,omitempty"`
	// Waivers are the teams that may waive a denial, where a rule does not say.
	Waivers []string `yaml:"waivers" json:"waivers,omitempty"`
	// PolicyTimeout bounds the check of one plan.
	PolicyTimeout time.Duration `yaml:"policy_timeout" json:"policy_timeout,omitempty"`
}

// WaiversFor lists the teams that may waive a denial of a rule's stacks.
func (p Policies) WaiversFor(rule Rule) []string {
	if rule.Waivers != nil {
		return rule.Waivers
	}
	return p.Waivers
}

func checkPolicies(c *Config, s section) {
	for i, dir := range c.Mandatory {
		if dir = strings.TrimSpace(dir); dir == "" {
			s.in("policies", i).refuse("name a directory of Rego, such as policy")
		}
		c.Mandatory[i] = s.resolve(dir)
	}
	if t := c.PolicyTimeout; t != 0 && (t < time.Second || t > maxPolicyTimeout) {
		s.in("policy_timeout").refuse("policy_timeout must be from 1s to %.0fm", maxPolicyTimeout.Minutes())
	}
	checkWaivers(c, s.in("waivers"), c.Waivers)
}

func checkWaivers(c *Config, s section, teams []string) {
	s.each(teams, teamShape)
	for i, team := range teams {
		checkTeam(c, s.in(i), team)
	}
}

// maxPolicyTimeout leaves the review function time to record that it ran out.
const maxPolicyTimeout = 4 * time.Minute
