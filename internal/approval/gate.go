// Package approval holds the gate between a plan and its apply: who must say
// yes, and who has. A gate belongs to one plan and goes with it. It does no I/O.
package approval

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/flow"
)

// MaxTimeout bounds the time that a stage may wait.
const MaxTimeout = 30 * 24 * time.Hour

// Gate is what stands between a plan and its apply: one stage, or several in turn.
type Gate struct {
	Stage
	// Passed counts the stages before this one, and Later has those after it.
	Passed    int        `json:"passed,omitempty"`
	Later     []Stage    `json:"later,omitempty"`
	Opened    time.Time  `json:"opened"`
	Expires   time.Time  `json:"expires"`
	Cautions  []string   `json:"cautions,omitempty"`
	Decisions []Decision `json:"decisions,omitempty"`
	// Reviewed is the pull request whose review passed the first stage, and
	// Unreviewed says why none did, where the rule would have allowed it.
	Reviewed   string   `json:"reviewed,omitempty"`
	Unreviewed []string `json:"unreviewed,omitempty"`
}

// Stage says who must approve.
type Stage struct {
	Teams []string `json:"teams,omitempty"`
	// Needed is the number of people who must approve.
	Needed   int           `json:"needed"`
	Timeout  time.Duration `json:"timeout"`
	Reminder time.Duration `json:"reminder,omitempty"`
	// Authors may reject, and not approve.
	Authors []string `json:"authors,omitempty"`
	// Several is true when the gate has other stages, which need other people.
	Several bool `json:"several,omitempty"`
	// Waiver is true for the stage at which a policy's denial must be waived.
	Waiver bool `json:"waiver,omitempty"`
	// Name is what the flow calls the stage. Added is true for one that only the
	// flow asks for, where those who approved an earlier stage count again.
	Name  string `json:"name,omitempty"`
	Added bool   `json:"added,omitempty"`
	// Check has the scripts that must succeed before the stage opens, until they have.
	Check *flow.Hooks `json:"check,omitempty"`
}

// Decision is one person's answer to one plan.
type Decision struct {
	Actor   string `json:"actor"`
	Approve bool   `json:"approve"`
	// Waiver is true when what is approved is a policy's denial, and Comment says why.
	Waiver bool   `json:"waiver,omitempty"`
	Digest string `json:"digest"`
	// Stage counts the stages that the gate had passed.
	Stage   int       `json:"stage,omitempty"`
	Channel string    `json:"channel,omitempty"`
	Comment string    `json:"comment,omitempty"`
	Time    time.Time `json:"time"`
}

// Verb says what the person did: Approved, Waived or Rejected.
func (d Decision) Verb() string {
	switch {
	case d.Waiver:
		return "Waived"
	case d.Approve:
		return "Approved"
	}
	return "Rejected"
}

func (g *Gate) approvals() []Decision {
	if g == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(g.Decisions), func(d Decision) bool { return !d.Approve })
}

// Approvers lists who has approved, at any stage. g may be nil.
func (g *Gate) Approvers() (names []string) {
	for _, d := range g.approvals() {
		if !d.Waiver && !slices.Contains(names, d.Actor) {
			names = append(names, d.Actor)
		}
	}
	return names
}

// Waived returns the decision that waived the plan's denial, or nil. g may be nil.
func (g *Gate) Waived() *Decision {
	for _, d := range g.approvals() {
		if d.Waiver {
			return &d
		}
	}
	return nil
}

// HasApproved reports whether a further approval by that person would not count now. g may be nil.
func (g *Gate) HasApproved(name string) bool { return g != nil && g.Counted(name, g.Stage) }

// Counted is HasApproved for any of the gate's stages.
func (g *Gate) Counted(name string, stage Stage) bool {
	if stage.Added || stage.Waiver {
		return slices.ContainsFunc(g.approvals(), func(d Decision) bool { return d.Actor == name && d.Stage == g.Passed })
	}
	return slices.Contains(g.Approvers(), name)
}

// Warned reports whether the gate has shown all of those cautions.
func (g *Gate) Warned(cautions []string) bool { return lo.Every(g.Cautions, cautions) }

// Checking reports whether scripts must still succeed before the stage opens. g may be nil.
func (g *Gate) Checking() bool { return g != nil && g.Check != nil }

func (g *Gate) stageMet() bool {
	here := slices.DeleteFunc(g.approvals(), func(d Decision) bool { return d.Stage != g.Passed })
	return len(here) >= g.Needed && !g.Checking()
}

// Approved reports whether the plan has passed every stage. g may be nil.
func (g *Gate) Approved() bool { return g != nil && len(g.Later) == 0 && g.stageMet() }

// advance moves on from each stage that has its approvals.
func (g Gate) advance(now time.Time) *Gate {
	for g.stageMet() && !g.Approved() {
		g.Stage, g.Later, g.Passed = g.Later[0], g.Later[1:], g.Passed+1
		g.Opened, g.Expires = now, now.Add(g.Timeout)
	}
	return &g
}

// With returns the gate as it is after a decision.
func (g Gate) With(d Decision) *Gate {
	g.Decisions = append(slices.Clip(g.Decisions), d)
	return g.advance(d.Time)
}

// Checked returns the gate as it is once its stage's scripts have succeeded.
func (g Gate) Checked(now time.Time) *Gate {
	g.Check, g.Opened, g.Expires = nil, now, now.Add(g.Timeout)
	return g.advance(now)
}

// Admits says why someone may not decide at the stage.
func (s Stage) Admits(name string, teams []string, approve bool) error {
	switch {
	case len(s.Teams) > 0 && !InAny(teams, s.Teams):
		return fmt.Errorf("%s is not in the team %s", name, strings.Join(s.Teams, " or "))
	case approve && s.wrote(name):
		if s.Waiver {
			return fmt.Errorf("%s wrote this change, so someone else must waive its denial", name)
		}
		return fmt.Errorf("%s wrote this change, so someone else must approve it", name)
	case approve && (s.Needed > 1 || s.Several) && strings.HasPrefix(name, "arn:"):
		// Whoever assumes a role names the session, and so could count twice.
		return fmt.Errorf("at least %d different people must approve, and %s is not among the people of deployment.yaml", max(s.Needed, 2), name)
	}
	return nil
}

// wrote also knows an IAM session that is named after an author's address, as single sign-on's are.
func (s Stage) wrote(name string) bool {
	session := name[strings.LastIndex(name, "/")+1:]
	return slices.ContainsFunc(s.Authors, func(author string) bool {
		return strings.EqualFold(author, name) || strings.HasPrefix(name, "arn:") && strings.EqualFold(author, session)
	})
}

// OfTeams continues a sentence about people with the stage's teams, if it has any.
func (s Stage) OfTeams() string {
	if len(s.Teams) == 0 {
		return ""
	}
	return " of " + strings.Join(s.Teams, " or ")
}

// InAny reports whether any of the teams is wanted.
func InAny(teams, wanted []string) bool {
	return slices.ContainsFunc(teams, func(team string) bool { return slices.Contains(wanted, team) })
}

// DecisionsSince lists those that the gate did not have earlier. Either may be nil.
func (g *Gate) DecisionsSince(earlier *Gate) []Decision {
	if g == nil {
		return nil
	} else if earlier == nil {
		return g.Decisions
	}
	return g.Decisions[len(earlier.Decisions):]
}
