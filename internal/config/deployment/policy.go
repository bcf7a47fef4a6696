package deployment

import (
	"strings"
	"time"
)

// Policies holds the keys for policies.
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

func (c checker) checkPolicies(s section) {
	for i, dir := range c.Mandatory {
		if dir = strings.TrimSpace(dir); dir == "" {
			s.in("policies", i).refuse("name a directory of Rego, such as policy")
		}
		c.Mandatory[i] = c.resolve(dir)
	}
	if t := c.PolicyTimeout; t != 0 && (t < time.Second || t > maxPolicyTimeout) {
		s.in("policy_timeout").refuse("policy_timeout must be from 1s to %.0fm", maxPolicyTimeout.Minutes())
	}
	c.checkWaivers(s.in("waivers"), c.Waivers)
	for i, rule := range c.Rules {
		c.checkWaivers(s.in("rules", i, "waivers"), rule.Waivers)
	}
}

func (c checker) checkWaivers(s section, teams []string) {
	s.each(teams, teamShape)
	for i, team := range teams {
		c.checkTeam(s.in(i), team)
	}
}

// maxPolicyTimeout leaves the review function time to record that it ran out.
const maxPolicyTimeout = 4 * time.Minute
