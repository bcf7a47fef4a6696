package report

import (
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/run"
)

func TestAValueThatAProviderQuotesNeedsTheFullDiff(t *testing.T) {
	s := run.Stack{Status: run.Failed, Detail: "terraform apply failed: creating RDS Instance (orders): hunter2 is invalid (db/main.tf:4)"}
	for _, full := range []bool{false, true} {
		text := Comment{FullDiff: full}.trouble(s, 1000)
		if strings.Contains(text, "hunter2") != full || !strings.Contains(text, "creating RDS Instance") || !strings.Contains(text, "db/main.tf:4") {
			t.Errorf("full diff %t: %s", full, text)
		}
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
