package view

import (
	"strings"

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
	verdict, waiver := s.Policy.Verdict(), s.Gate.Waived()
	if waiver != nil {
		d.Findings = append(d.Findings, Finding{Text: Line("Waived by " + waiver.Actor + ": " + waiver.Comment)})
	}
	// Problem has the first fault.
	for _, fault := range strings.Split(verdict.Error, "\n")[1:] {
		d.Findings = append(d.Findings, Finding{Text: Line(fault), Stops: true})
	}
	d.Findings = text.First(d.Findings, mostNotes)
	for _, f := range text.First(verdict.Findings, mostNotes) {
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

// Approvable returns the summary without the stacks whose denial must be waived first.
func (sum Summary) Approvable() Summary { return sum.Only(func(s Stack) bool { return !s.Waiver }) }

// Question is a headline for stacks that all wait.
func (sum Summary) Question() string {
	switch approvable := len(sum.Approvable().Stacks); {
	case approvable == len(sum.Stacks):
		return "Approve " + sum.What() + "?"
	case approvable > 0:
		return "Approve or waive " + sum.What() + "?"
	}
	return "Waive the policy denial of " + sum.What() + "?"
}
