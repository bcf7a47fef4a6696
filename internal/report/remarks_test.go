package report

import (
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/run"
)

func TestFindingsAndNotesStayTextAndWithinTheLimit(t *testing.T) {
	finding := policy.Finding{Level: policy.Deny, Rule: "deny", Message: "@all `x`\n# uses orders", Public: "@all `x`\n# uses (value)"}
	denied := run.Stack{Kind: run.Preview, Policy: &run.Policy{Denials: 90, Findings: slices.Repeat([]policy.Finding{finding}, run.MaxFindings), Waivers: []string{"security"}}}
	denied.End(run.Blocked, denied.Policy.Reason())
	noted := run.Stack{Status: run.Queued, Detail: "waits for the signal ready", Notes: []job.Note{{Script: "cost", Text: "```\n</details>"}}}
	denied.Source.Spec.Name, noted.Source.Spec.Name = "db", "app"

	v := Comment{Style: forge.Style{Limit: 10000}, Preview: &Section{Status: run.RunFailed, Stacks: []run.Stack{noted, denied}}}
	body := v.Body()
	for _, want := range []string{
		"### Plan blocked by policy for 1 of 2 stacks", "Policies on `db`: 90 denials.", "Someone in `security` can waive this",
		"- **deny** ``@all `x`\\n# uses (value)`` (`deny`)\n", "- and 65 more findings",
		"`app` queued: `waits for the signal ready`", "Note on `app` from `cost`:\n\n````text\n```\n</details>\n````\n",
	} {
		if !strings.Contains(body, want) || strings.Contains(body, "orders") {
			t.Errorf("want %q and no value in:\n%s", want, body)
		}
	}
	v.FullDiff, v.Preview.Stacks = true, slices.Repeat(v.Preview.Stacks, 100)
	if body = v.Body(); len(body) > v.Style.Limit || !strings.Contains(body, "uses orders") || !strings.Contains(body, "The findings and notes of") {
		t.Errorf("got %d bytes:\n%s", len(body), body)
	}
}

func TestAWarningIsCountedAndLocatedAndNeverQuoted(t *testing.T) {
	warnings := plan.Diagnostics{List: []plan.Diagnostic{
		{Summary: "Deprecated hunter2"},
		{Summary: "Check block assertion failed", Detail: "It is hunter2", Address: "check.health", File: "app/main.tf", Line: 7},
	}}
	for _, changes := range []bool{true, false} {
		s := run.Stack{Status: run.Unchanged, Plan: &run.Plan{Facts: plan.Facts{Changes: changes}, Warnings: warnings}}
		s.Source.Spec.Name = "app"
		body := Comment{
			Style: forge.Style{Limit: 10000}, FullDiff: true, Preview: &Section{Status: run.Succeeded, Stacks: []run.Stack{s}},
			Summary: func(run.Stack) (plan.Summary, bool) { return plan.Summary{Warnings: warnings}, true },
		}.Body()
		if !strings.Contains(body, "`app` has 1 failed check and 1 warning: see `check.health (app/main.tf:7)`.") || strings.Contains(body, "hunter2") {
			t.Error(body)
		}
	}
}
