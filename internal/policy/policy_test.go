package policy

import (
	"context"
	"fmt"
	"strings"
	"testing"
)

func TestJudgeListsEveryRuleAndNoSecret(t *testing.T) {
	found := []Finding{{Level: Warn, Rule: "warn", Message: "mind"}}
	for i := range 100 {
		found = append(found, Finding{Level: Deny, Rule: "deny_noisy", Message: fmt.Sprint("mind ", i)})
	}
	found = append(found, Finding{Level: Deny, Rule: "deny_quiet", Message: strings.Repeat(".", MaxMessage-18) + " orders hunter2hunter2hunter2"})
	evaluate := func(context.Context, Case) ([]Finding, error) { return found, nil }
	sets := []Set{{Files: []File{{Name: "p.rego", Text: "mind"}, {Name: "p_test.rego", Text: "orders"}}}}
	v := Judge(t.Context(), evaluate, Case{Plan: []byte("{}"), Secrets: []string{"hunter2hunter2hunter2"}, Sets: sets}, 3)
	if v.Tally() != "101 denials, 1 warning" || len(v.Findings) != 3 || v.Unlisted(3) != 99 || v.Findings[0].Text(false) != "mind 0" {
		t.Fatalf("got %+v", v)
	}
	if last := v.Findings[2]; !strings.Contains(last.Text(true), "orders") || strings.Contains(last.Text(true), "hunter") || strings.Contains(last.Text(false), "orders") {
		t.Errorf("got %+v", last)
	}
}
