package approval

import (
	"cmp"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/flow"
)

// Rule is what the operator asks of a plan.
type Rule struct {
	// None and UnlessReviewed spare a routine plan the first stage.
	None, UnlessReviewed bool
	AskOnDestroy         bool
	// Stages has at least one.
	Stages []Stage
}

// Review is what a pull request's review says of a plan.
type Review struct {
	// Number is set when that pull request was approved and showed this very plan.
	Number string
	// Differences says why there is no such pull request.
	Differences []string
}

// Case is what a gate is made from.
type Case struct {
	Now    time.Time
	Digest string
	Rule   Rule
	Review Review
	// Flow has the gates that the repository adds.
	Flow []flow.Gate
	// Local is true without a deployment. Yes is who then said yes before the plan existed, if anyone.
	Local bool
	Yes   string
	// Cautions and Destroy have a person asked whatever the rule says. Unforeseen overrules Yes too.
	Unforeseen, Cautions []string
	Destroy              bool
	// Waivers are the teams that may waive a policy's denial, if there is one.
	Waivers []string
}

// Open puts a plan before its approvers: first whoever can waive a denial, then
// the operator's stages, then the flow's.
func Open(c Case) *Gate {
	gate := Gate{Opened: c.Now, Cautions: slices.Concat(c.Unforeseen, c.Cautions)}
	denied := len(c.Waivers) > 0
	routine := len(gate.Cautions) == 0 && !c.Destroy && !denied
	stages, first := slices.Clone(c.Rule.Stages), c.Rule.Stages[0]
	switch {
	case c.Rule.None && routine:
		stages[0].Needed = 0
	case c.Rule.UnlessReviewed && routine && c.Review.Number != "":
		stages[0].Needed, gate.Reviewed = 0, c.Review.Number
	case c.Rule.UnlessReviewed:
		gate.Unreviewed = c.Review.Differences
	}
	stages = c.addFlowStages(stages)
	if denied {
		stages = slices.Insert(stages, 0, Stage{Waiver: true, Teams: c.Waivers, Needed: 1, Timeout: first.Timeout, Reminder: first.Reminder, Authors: first.Authors})
	}
	yes := c.Yes != "" && len(c.Unforeseen) == 0
	for i, stage := range stages {
		if yes && !stage.Waiver {
			gate.Decisions = append(gate.Decisions, Decision{Actor: c.Yes, Approve: true, Digest: c.Digest, Stage: i, Comment: "--yes", Time: c.Now})
		}
	}
	gate.Stage, gate.Later, gate.Expires = stages[0], stages[1:], c.Now.Add(stages[0].Timeout)
	return gate.advance(c.Now)
}

// addFlowStages only ever tightens. Where one set of approvals can satisfy both
// the operator's last stage and the flow's first, nobody is asked twice.
func (c Case) addFlowStages(stages []Stage) []Stage {
	first := c.Rule.Stages[0]
	for i, gate := range c.Flow {
		if c.Local {
			// Without a deployment there are no teams, and only the caller.
			gate.Teams, gate.Count = nil, 1
		}
		last := &stages[len(stages)-1]
		within := len(gate.Teams) == 0 || !slices.ContainsFunc(last.Teams, func(team string) bool { return !slices.Contains(gate.Teams, team) })
		if i == 0 && gate.Check == nil && last.Needed > 0 && within {
			if len(last.Teams) == 0 {
				last.Teams = gate.Teams
			}
			last.Name, last.Needed, last.Timeout = gate.Name, max(last.Needed, gate.Count), min(last.Timeout, cmp.Or(gate.Timeout, last.Timeout))
			continue
		}
		stages = append(stages, Stage{
			Name: gate.Name, Added: true, Teams: gate.Teams, Needed: max(gate.Count, 1), Check: gate.Check,
			Timeout: min(cmp.Or(gate.Timeout, first.Timeout), MaxTimeout), Reminder: first.Reminder, Authors: first.Authors,
		})
	}
	return stages
}
