package report_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/report"
	"github.com/stepform/stepform/internal/run"
)

func TestADeployThatWaitsShowsEveryCaution(t *testing.T) {
	var stacks []run.Stack
	for i := range 500 {
		s := entry(fmt.Sprintf("stack-%03d", i), run.AwaitingApproval, plan.Counts{Add: 1})
		s.Gate = &approval.Gate{Stage: approval.Stage{Needed: 1}, Cautions: []string{"a first apply"}}
		stacks = append(stacks, s)
	}
	last := stacks[len(stacks)-1].Gate
	for i := range 7 {
		last.Cautions = append(last.Cautions, fmt.Sprint(strings.Repeat("x", 70*i), " oddity ", i))
	}
	render := func() string {
		return sample(func(c *report.Comment) { c.Style, c.Deploy = codeCommit, section(run.Waiting, stacks...) }).Body()
	}
	body := render()
	for _, caution := range append(last.Cautions, "`stack-002` and 497 more: `a first apply`") {
		if !strings.Contains(body, caution) {
			t.Errorf("no %q in:\n%s", caution, body)
		}
	}
	for _, s := range stacks {
		s.Gate.Cautions = []string{"about " + s.Name()}
	}
	if body := render(); len(body) > codeCommit.Limit || !strings.Contains(body, "Before you approve, read ") {
		t.Errorf("past the forge's limit, %d bytes:\n%s", len(body), body)
	}
}
