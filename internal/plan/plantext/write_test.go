package plantext

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/plan"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func printed(lines string) string { return plan.TextOpen + lines + plan.TextClose }

var everything = plan.Summary{
	Facts: plan.Facts{
		Changes: true, Unusual: []string{`unknown action "teleport"`},
		Counts: plan.Counts{Add: 2, Change: 1, Destroy: 2, Import: 2, Move: 1, Forget: 1, Outputs: 2, State: 1},
	},
	Resources: []plan.Resource{
		{Address: "aws_s3_bucket.logs", Action: "create", Attributes: []plan.Attribute{
			{Path: "arn", After: plan.Unknown}, {Path: "bucket", After: `"logs"`}, {Path: "readme", After: printed("One\n\nTwo\n")},
		}},
		{Address: "aws_sqs_queue.old", Action: "delete", Reason: "it is no longer in the configuration",
			Attributes: []plan.Attribute{{Path: "name", Before: `"old"`}}},
		{Address: "aws_db_instance.main", Action: "replace", Attributes: []plan.Attribute{
			{Path: "engine", Before: `"mysql"`, After: `"postgres"`, ForcesReplace: true},
			{Path: "password", Before: plan.Sensitive, After: plan.Sensitive},
		}},
		{Address: "aws_instance.web", Action: "update", Imported: true, Attributes: []plan.Attribute{
			{Path: `tags["Équipe"]`, Before: `"web"`},
			{Path: "user_data", Before: printed("1\n2\n3\n4\n5\n\told\n7\n8\n9\n10\n11\n"), After: printed("1\n2\n3\n4\n5\n\tnew\n7\n8\n9\n10\n11\n")},
		}},
		{Address: "aws_vpc.main", Action: "import", Imported: true},
		{Address: "module.dns.aws_route53_zone.main", Action: "move", MovedFrom: "aws_route53_zone.main"},
		{Address: "aws_iam_user.legacy", Action: "forget"},
		{Address: "data.aws_ami.latest", Action: "read"},
		{Address: plan.WholeState, Action: plan.ActionRecord, Reason: "it will be encrypted with method.aes_gcm.new"},
		{Address: "aws_thing.new", Action: "teleport"},
	},
	Outputs: []plan.Attribute{{Path: "bucket", After: `"logs"`}, {Path: "port", Before: "3306", After: "5432"}},
	Drift: []plan.Resource{
		{Address: "aws_instance.web", Action: "update", Attributes: []plan.Attribute{{Path: "monitoring", Before: "true", After: "false"}}},
		{Address: "aws_eip.web", Action: "delete"},
	},
}

func written(t *testing.T, s plan.Summary, color bool) string {
	t.Helper()
	var out strings.Builder
	if err := Write(&out, s, color); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestGolden(t *testing.T) {
	many := plan.Summary{Facts: plan.Facts{Changes: true, Counts: plan.Counts{Destroy: 12}}}
	for i := range 12 {
		many.Resources = append(many.Resources, plan.Resource{Address: fmt.Sprintf("x.a[%d]", i), Action: "delete"})
	}
	for name, got := range map[string]string{
		"plain":      written(t, everything, false),
		"color":      strings.ReplaceAll(written(t, everything, true), "\x1b", `\e`),
		"many":       written(t, many, false),
		"nothing":    written(t, plan.Summary{}, false),
		"incomplete": written(t, plan.Summary{Facts: plan.Facts{Changes: true, Unusual: []string{"the plan is incomplete"}}}, false),
	} {
		path := filepath.Join("testdata", name+".txt")
		if *update {
			if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if want, err := os.ReadFile(path); err != nil || got != string(want) {
			t.Errorf("%s differs (%v); if that is meant, run with -update:\n%s", path, err, got)
		}
	}
}

func TestColorAddsOnlyColor(t *testing.T) {
	stripped := regexp.MustCompile("\x1b\\[[0-9;]+m").ReplaceAllString(written(t, everything, true), "")
	if stripped != written(t, everything, false) {
		t.Errorf("without its colours:\n%s", stripped)
	}
}

func TestPlanTextStaysText(t *testing.T) {
	const bad = "\x1b[2J\r\u202e\nNo changes."
	rows := []plan.Attribute{{Path: bad, Before: bad, After: bad}, {Path: bad, After: printed(bad)}}
	resources := []plan.Resource{{Address: bad, Action: bad, MovedFrom: bad, Reason: bad, Attributes: rows}, {Address: bad, Action: "delete"}}
	got := written(t, plan.Summary{Facts: plan.Facts{Changes: true, Unusual: []string{bad}}, Resources: resources, Outputs: rows, Drift: resources}, false)
	if strings.ContainsAny(got, "\x1b\r\u202e") || strings.Contains(got, "\nNo changes.") {
		t.Errorf("%q", got)
	}
}

func TestWriteReportsAClosedPipe(t *testing.T) {
	r, w := io.Pipe()
	_ = r.Close()
	if err := Write(w, everything, false); !errors.Is(err, io.ErrClosedPipe) {
		t.Error(err)
	}
}

func TestAPlanOfFormat1OpensAndSaysWhatItCut(t *testing.T) {
	const stored = `{"counts": {"change": 2}, "changes": true, "outputs": [], "resources": [
		{"address": "a.text", "action": "update", "attributes": [{"path": "v",
			"before": "<<EOT\n(9 bytes cut) ...a\nold\nb... (7 bytes cut)\nEOT", "after": "<<EOT\n(9 bytes cut) ...a\nnew\nb... (7 bytes cut)\nEOT"}]},
		{"address": "a.map", "action": "update", "attributes": [{"path": "(cut)", "after": "(99 more values)"}]}]}`
	var s plan.Summary
	if err := json.Unmarshal([]byte(stored), &s); err != nil {
		t.Fatal(err)
	}
	if got := written(t, s, false); strings.Count(got, "an earlier release cut") != 2 || !strings.Contains(got, "+ new") {
		t.Error(got)
	}
}
