package run

import (
	"slices"

	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/text"
)

// MaxFindings keeps a stack's record small.
const MaxFindings = 25

// Policy is what the policies said of a stack's current plan.
type Policy struct {
	// Denials counts the findings that block the plan, and Warnings those that do not.
	Denials  int `json:"denials,omitempty"`
	Warnings int `json:"warnings,omitempty"`
	// Findings has at most MaxFindings, with denials first.
	Findings []policy.Finding `json:"findings,omitempty"`
	// Error says why there is no verdict. It blocks, and nobody can waive it.
	Error string `json:"error,omitempty"`
	// Waivers are the teams that may waive the denials. With none, they are final.
	Waivers []string `json:"waivers,omitempty"`
}

// PolicyOf records a verdict.
func PolicyOf(v policy.Verdict) *Policy {
	return &Policy{Denials: v.Denials, Warnings: v.Warnings, Findings: v.Findings, Error: v.Error}
}

// Verdict returns what the check found. p may be nil.
func (p *Policy) Verdict() policy.Verdict {
	if p == nil {
		return policy.Verdict{}
	}
	return policy.Verdict{Denials: p.Denials, Warnings: p.Warnings, Findings: p.Findings, Error: p.Error}
}

// Blocks reports whether the plan may not go on as it is. p may be nil.
func (p *Policy) Blocks() bool { return p != nil && (p.Denials > 0 || p.Error != "") }

// Reason says why the plan is blocked. It holds no value of the plan.
func (p *Policy) Reason() string {
	if p.Error != "" {
		return p.Error
	}
	reason := "denied by policy (" + p.Verdict().Tally() + ")"
	if len(p.Findings) > 0 {
		reason += ": " + text.Safe(p.Findings[0].Text(false))
	}
	return reason
}

// SameDenials reports whether two checks denied their plans in the same words, as far as those are kept.
func (p *Policy) SameDenials(other *Policy) bool {
	n := min(p.Denials, len(p.Findings), len(other.Findings))
	return p.Error == other.Error && p.Denials == other.Denials && slices.Equal(p.Findings[:n], other.Findings[:n])
}

// AwaitsWaiver reports whether the stack's plan cannot be approved before its denial is waived.
func (s Stack) AwaitsWaiver() bool {
	return s.Status == AwaitingApproval && s.Gate != nil && s.Gate.Waiver
}

// Denied reports whether the policies' findings are all that the stack's Detail has to say.
func (s Stack) Denied() bool { return s.Policy.Blocks() && s.Detail == s.Policy.Reason() }
