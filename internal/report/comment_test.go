package report_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/follow"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/report"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
)

var update = flag.Bool("update", false, "rewrite the golden files")

const (
	runID  = "20260105-101500-000abcd"
	head   = "1f0c9a2b7d3e4f5061728394a5b6c7d8e9f00112"
	secret = "hunter2"
)

var github, codeCommit = forge.Style{Limit: 65536, HTML: true}, forge.Style{Limit: 10240}

func entry(name string, status run.StackStatus, counts plan.Counts, because ...string) run.Stack {
	s := run.Stack{Ref: run.Ref{Run: runID}, Source: run.Source{Spec: stack.Stack{Name: name}}, Status: status, Because: because}
	if status == run.Unchanged || counts != (plan.Counts{}) {
		s.Plan = &run.Plan{Digest: "d", Facts: plan.Facts{Counts: counts, Changes: status != run.Unchanged}}
	}
	return s
}

func section(status run.Status, stacks ...run.Stack) *report.Section {
	return &report.Section{Run: run.Run{ID: runID, Commit: head, Base: "9e8d7c6b5a4f3e2d1c0b"}, Status: status, Stacks: stacks}
}

var summaries = map[string]plan.Summary{
	"envs/prod": {Resources: []plan.Resource{
		{Address: "aws_db_instance.main", Action: "replace", Attributes: []plan.Attribute{
			{Path: "password", Before: `"old"`, After: `"` + secret + `"`}, {Path: "engine", Before: `"mysql"`, After: `"postgres"`, ForcesReplace: true},
		}},
		{Address: "aws_sqs_queue.old", Action: "delete", Attributes: []plan.Attribute{{Path: "name", Before: `"old"`}}},
	}},
	"envs/dev": {
		Resources: []plan.Resource{{Address: `aws_s3_bucket.logs["eu"]`, MovedFrom: "aws_s3_bucket.logs", Action: "update", Attributes: []plan.Attribute{
			{Path: "tags." + secret, After: `"a"`}, {Path: "tags.team", After: `"b"`},
		}}},
		Outputs: []plan.Attribute{{Path: "url", After: `"` + secret + `"`}},
	},
}

func sample(change func(*report.Comment)) report.Comment {
	v := report.Comment{
		Name: "stepform", URL: "https://stepform.example.com", Style: github,
		Record: follow.Record{Pull: forge.Pull{Number: "7", State: forge.Open, Head: head, Branch: "main"}},
		Preview: section(run.Succeeded,
			entry("envs/dev", run.Planned, plan.Counts{Change: 1, Move: 1, Outputs: 1}, "a.tf", "b.tf", "c.tf", "d.tf"),
			entry("envs/prod", run.Planned, plan.Counts{Add: 1, Destroy: 2}, "modules/db/main.tf"),
			entry("common", run.Unchanged, plan.Counts{}, "common/README.tf"),
		),
		Summary: func(s run.Stack) (plan.Summary, bool) {
			summary, ok := summaries[s.Name()]
			summary.Facts = s.Plan.Facts
			return summary, ok
		},
	}
	change(&v)
	return v
}

func failed(v *report.Comment) {
	broken := entry("envs/test", run.Failed, plan.Counts{}, "envs/test/main.tf")
	broken.Detail = "terraform plan failed: Invalid value (main.tf:12)\n\n  var.password is \"" + secret + "\""
	v.Preview.Status, v.Preview.Stacks = run.RunFailed, append(v.Preview.Stacks[1:], broken)
}

func deployed(v *report.Comment) {
	applied, waiting := entry("envs/dev", run.Applied, plan.Counts{Change: 1}), entry("envs/prod", run.AwaitingApproval, plan.Counts{Add: 1, Destroy: 2})
	applied.Gate = &approval.Gate{Stage: approval.Stage{Needed: 1}, Decisions: []approval.Decision{{Actor: "ann@example.com", Approve: true, Digest: "d"}}}
	waiting.Gate = &approval.Gate{Stage: approval.Stage{Needed: 1, Teams: []string{"sre"}}}
	v.Deploy = section(run.Waiting, applied, waiting)
}

func TestGolden(t *testing.T) {
	for name, change := range map[string]func(*report.Comment){
		"planned":    func(*report.Comment) {},
		"failed":     failed,
		"deploy":     deployed,
		"full-diff":  func(v *report.Comment) { failed(v); v.FullDiff = true },
		"codecommit": func(v *report.Comment) { v.Style, v.URL = codeCommit, "" },
		"no-stacks":  func(v *report.Comment) { v.Preview = section(run.Succeeded) },
		"conflict": func(v *report.Comment) {
			v.Preview = section(run.RunFailed)
			v.Preview.Run.Base, v.Preview.Run.Error = "", "the pull request conflicts with main in envs/prod/main.tf"
		},
		"fork": func(v *report.Comment) {
			v.Preview, v.Record.Hold, v.Record.Pull.Fork = nil, follow.Untrusted, true
			v.Record.Reply = follow.Reply{Refusal: follow.NotAllowed, To: "github:stranger"}
		},
		"odd-names": func(v *report.Comment) {
			v.Record.Pull.Branch = "@acme/everyone"
			v.Preview = section(run.Succeeded, entry("`a|b`</details>\n# [x](y)", run.Planned, plan.Counts{Add: 1}, `#1 \| &amp;`, "\x1b[2J\u202e"))
		},
	} {
		got, path := sample(change).Body(), filepath.Join("testdata", name+".md")
		if *update {
			if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if want, err := os.ReadFile(path); err != nil || got != string(want) {
			t.Errorf("%s differs, which -update accepts:\n%s", path, got)
		}
	}
}

func large(stacks, resources int, style forge.Style) report.Comment {
	return sample(func(v *report.Comment) {
		deployed(v)
		v.Style, v.Preview.Stacks = style, nil
		for i := range stacks {
			counts := plan.Counts{Add: resources, Destroy: (i + 1) / stacks}
			v.Preview.Stacks = append(v.Preview.Stacks, entry(fmt.Sprintf("services/``%03d`/é", i), run.Planned, counts, "modules/service/main.tf"))
		}
		v.Summary = func(run.Stack) (summary plan.Summary, ok bool) {
			for i := range resources {
				summary.Resources = append(summary.Resources, plan.Resource{Action: "create", Address: fmt.Sprintf("aws_route53_record.all[\"```%d\"]", i)})
			}
			return summary, true
		}
	})
}
