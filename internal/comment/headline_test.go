package comment

import (
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/run"
)

func TestAValueThatAProviderQuotesNeedsTheFullDiff(t *testing.T) {
	s := run.Stack{Status: run.Failed, Detail: "terraform apply failed: creating RDS Instance (orders): hunter2 is invalid (db/main.tf:4)"}
	for _, full := range []bool{false, true} {
		text := View{FullDiff: full}.trouble(s, 1000)
		if strings.Contains(text, "hunter2") != full || !strings.Contains(text, "creating RDS Instance") || !strings.Contains(text, "db/main.tf:4") {
			t.Errorf("full diff %t: %s", full, text)
		}
	}
}
