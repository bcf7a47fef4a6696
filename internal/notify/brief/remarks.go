package brief

import (
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

// Finding is a policy's message, without the plan's values.
type Finding struct {
	Text string
	// Stops is true for a denial that has not been waived, and for a fault in the policies.
	Stops bool
}

// remark adds what policies and scripts have said of the stack.
func (d *Stack) remark(s run.Stack) {
	verdict, waiver := s.Policy.Verdict(), s.Waiver()
	if waiver != nil {
		d.Findings = append(d.Findings, Finding{Text: Line("Waived by " + waiver.Actor + ": " + waiver.Comment)})
	}
	// Problem has the first fault.
	for _, fault := range strings.Split(verdict.Error, "\n")[1:] {
		d.Findings = append(d.Findings, Finding{Text: Line(fault), Stops: true})
	}
	d.Findings = d.Findings[:min(len(d.Findings), mostNotes)]
	for _, f := range verdict.Findings[:min(len(verdict.Findings), mostNotes)] {
		if label := map[policy.Level]string{policy.Deny: "Denied", policy.Warn: "Warning"}[f.Level]; label != "" {
			d.Findings = append(d.Findings, Finding{
				Text: Line(label + " (" + f.Origin() + "): " + f.Text(false)), Stops: f.Level == policy.Deny && waiver == nil,
			})
		}
	}
	if more := verdict.Unlisted(mostNotes); more > 0 {
		d.Findings = append(d.Findings, Finding{Text: "and " + text.Plural(more, "more finding")})
	}
	if verdict.Denials > 0 && s.Denied() && d.Problem != "" {
		d.Problem = "denied by policy: " + verdict.Tally()
	}
	for _, note := range s.Notes[max(0, len(s.Notes)-mostNotes):] {
		d.Notes = append(d.Notes, Line(strings.TrimPrefix(note.Script+": ", ": ")+strings.Join(strings.Fields(note.Text), " ")))
	}
}

// Approvable returns the brief without the stacks whose denial must be waived first.
func (b Brief) Approvable() Brief {
	b.Stacks = slices.DeleteFunc(slices.Clone(b.Stacks), func(s Stack) bool { return s.Waiver })
	b.Counts = plan.Counts{}
	for _, s := range b.Stacks {
		b.Counts = b.Counts.Plus(s.Counts)
	}
	return b
}

// Question is a headline for stacks that all wait.
func (b Brief) Question() string {
	switch approvable := len(b.Approvable().Stacks); {
	case approvable == len(b.Stacks):
		return "Approve " + b.What() + "?"
	case approvable > 0:
		return "Approve or waive " + b.What() + "?"
	}
	return "Waive the policy denial of " + b.What() + "?"
}
