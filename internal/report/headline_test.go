package report

import (
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

func TestAValueThatAProviderQuotesNeedsTheFullDiff(t *testing.T) {
	s := run.Stack{Status: run.Failed, Detail: "terraform apply failed: creating RDS Instance (orders): hunter2 is invalid (db/main.tf:4)"}
	for _, full := range []bool{false, true} {
		text := Comment{FullDiff: full}.trouble(s, 1000)
		if strings.Contains(text, "hunter2") != full || strings.Contains(text, "RDS") != full || !strings.Contains(text, "db/main.tf:4") {
			t.Errorf("full diff %t: %s", full, text)
		}
	}
}

func TestAnErrorIsLocatedAndLinkedAndABlockKeepsItsRemedy(t *testing.T) {
	failed := run.Stack{Ref: run.Ref{Run: "1"}, Status: run.Failed, Jobs: make([]run.JobRef, 1), Detail: "the state is locked\n\nterraform apply failed: hunter2"}
	failed.Errors.List = []plan.Diagnostic{{Summary: "hunter2", Address: "aws_db_instance.main", File: "db/main.tf", Line: 4}, {Summary: "hunter2", File: "db/dns.tf", Line: 9}}
	want := "`the state is locked. The engine failed at aws_db_instance.main (db/main.tf:4), db/dns.tf:9` [Log](https://example.com/runs/1?stack=#log)"
	if text := (Comment{URL: "https://example.com"}).trouble(failed, 1000); !strings.Contains(text, want) {
		t.Errorf("got %s", text)
	}
	if text := (Comment{ErrorText: true}).trouble(failed, 1000); !strings.Contains(text, "hunter2") {
		t.Errorf("with error_text: %s", text)
	}
	var blocked run.Stack
	run.Rival{Why: "a may have moved to b", Remedy: "stepform state move a b", Moved: true}.Block(&blocked, run.Run{})
	if text := (Comment{}).trouble(blocked, 1000); !strings.Contains(text, "a may have moved to b. If it has, `stepform state move a b`") {
		t.Errorf("got %s", text)
	}
}

func TestWhatAConditionSaidNeedsTheFullDiff(t *testing.T) {
	for detail, kept := range map[string]string{
		"it waits for the probe health (no answer from orders)":                                     "it waits for the probe health …",
		"waits for the ECS service web (orders has no service web)":                                 "waits for the ECS service web …",
		"the probe health was not ready within 1h0m0s (orders)":                                     "was not ready within 1h0m0s …",
		"checking the ECS service web: the plan role needs ecs:DescribeServices: not on arn:orders": "needs ecs:DescribeServices …",
		`checking the ECS service web: "orders" is not a region`:                                    "checking the ECS service web: …",
	} {
		s := run.Stack{Status: run.Skipped, Detail: detail}
		if text := (Comment{}).trouble(s, 1000); strings.Contains(text, "orders") || !strings.Contains(text, kept) {
			t.Errorf("want %q and no value in %s", kept, text)
		}
		if text := (Comment{FullDiff: true}).trouble(s, 1000); !strings.Contains(text, detail) {
			t.Errorf("with the full diff: %s", text)
		}
	}
}
