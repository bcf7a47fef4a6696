package opa

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/policy"
)

type files = map[string]string

const samplePlan = `{"format_version": "1.2", "resource_changes": [
  {"address": "aws_db_instance.main", "mode": "managed", "type": "aws_db_instance", "change": {"actions": ["delete"], "before": {"size": 20}}},
  {"address": "aws_s3_bucket.logs[\"é\"]", "mode": "managed", "type": "aws_s3_bucket", "change": {"actions": ["create"], "after": {"acl": "public-read", "id": 123456789012}}}
]}`

// fails is what a case wants when there is no verdict.
var fails = []string{"error"}

// conftestCases have the same findings in Conftest, as TestAgreesWithConftest checks.
var conftestCases = map[string]struct {
	v0    bool
	files files
	want  []string
}{
	"every kind of rule": {files: files{"p.rego": `package main
deny contains sprintf("%s goes", [r.address]) if { some r in input.resource_changes; "delete" in r.change.actions }
deny contains "second body" if input.format_version
deny contains "never" if input.absent
deny_public_acl contains r.address if { some r in input.resource_changes; r.change.after.acl == "public-read" }
violation contains {"msg": "structured", "details": {"id": 1}} if true
violation_big2 contains sprintf("%v", [input.resource_changes[1].change.after.id])
warn contains "plain"
warn_more contains {"msg": "suffixed"}
deny_list := ["an array"]
denying contains "a helper"
deny_ contains "a helper"
warn_above := 10
deny_enabled := true
deny_limits := {"a": 1}
`}, want: []string{
		"deny 123456789012", "deny an array", "deny aws_db_instance.main goes", `deny aws_s3_bucket.logs["é"]`,
		"deny second body", "deny structured", "warn plain", "warn suffixed",
	}},
	"v0": {v0: true, files: files{"p.rego": `package main
import input as tfplan
deny[msg] { r := tfplan.resource_changes[_]; re_match("^aws_db", r.type); msg = r.address }
warn[{"msg": msg}] { any([true]); msg := "old" }
`}, want: []string{"deny aws_db_instance.main", "warn old"}},
	"v0 with future keywords": {v0: true, files: files{"p.rego": `package main
import future.keywords
deny contains r.address if { some r in input.resource_changes; re_match("^aws_db", r.type) }
`}, want: []string{"deny aws_db_instance.main"}},
	"v0 beside rego.v1": {v0: true, files: files{
		"a.rego": "package main\ndeny[msg] { msg := \"old\" }", "b.rego": "package main\nimport rego.v1\ndeny contains \"new\" if true",
	}, want: []string{"deny new", "deny old"}},
	"exceptions": {files: files{"p.rego": `package main
deny_a contains "a"
warn_a contains "also a"
deny_b contains "b"
deny contains "bare"
exception contains ["a"] if input.format_version
exception contains ["b"] if input.absent
`}, want: []string{"deny b", "deny bare", "exception", "exception"}},
	"an exception for the bare rule": {files: files{"p.rego": "package main\ndeny contains \"bare\"\nexception contains [\"\"]"}, want: []string{"exception"}},
	"libraries and data": {files: files{
		"p.rego": `package main
import data.lib.plan
deny contains r.address if { some r in plan.of(data.banned[_]) }
warn contains sprintf("%v %v", [data.teams.limits.most, data.conftest.file.name])
`,
		"lib/plan.rego":   "package lib.plan\nof(type) := [r | some r in input.resource_changes; r.type == type]\ndeny contains \"not in main\"",
		"any name.yaml":   "banned:\r\n  - aws_db_instance\r\n",
		"teams/data.json": `{"limits": {"most": 3}}`,
	}, want: []string{"deny aws_db_instance.main", "warn 3 plan.json"}},
	"annotations": {files: files{"p.rego": "package main\n\n# METADATA\n# title: Titled\ndeny contains rego.metadata.rule().title"}, want: []string{"deny Titled"}},
	"builtins and their errors": {files: files{"p.rego": `package main
deny contains parse_config("yaml", "a: parsed").a if print("noise")
deny contains "undefined" if to_number("x")
warn contains "schema" if json.match_schema({"a": 1}, {"type": "object"})[0]
`}, want: []string{"deny parsed", "warn schema"}},
	"a syntax error":          {files: files{"p.rego": "package main\ndeny contains msg if {"}, want: fails},
	"an unsafe variable":      {files: files{"p.rego": "package main\ndeny contains msg if true"}, want: fails},
	"a broken test":           {files: files{"p.rego": "package main\nwarn contains \"w\"", "p_test.rego": "package main\ntest_a if nope(1)"}, want: fails},
	"if without contains":     {files: files{"p.rego": "package main\ndeny[msg] if msg := \"lost\""}, want: fails},
	"an object with no msg":   {files: files{"p.rego": "package main\ndeny contains {\"message\": \"x\"}"}, want: fails},
	"a conflict in a helper":  {files: files{"p.rego": "package main\nx := r.type if some r in input.resource_changes\ndeny contains x"}, want: fails},
	"no Rego":                 {files: files{"data.json": "{}"}, want: fails},
	"data that is read twice": {files: files{"p.rego": "package main\ndeny contains data.a", "a.json": `{"a": "1"}`, "b.json": `{"a": "2"}`}, want: fails},
}

// write returns a new directory that has the files.
func write(t testing.TB, all files) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range all {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func setOf(all files) (set policy.Set) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		set.Files = append(set.Files, policy.File{Dir: "policy", Name: name, Text: all[name]})
	}
	return set
}

// outcome words the findings of a directory as the cases do.
func outcome(t *testing.T, dir string, plan []byte) (lines []string) {
	findings, err := Evaluate(t.Context(), policy.Case{Plan: plan, Sets: []policy.Set{discover.PoliciesIn("", []string{dir})}})
	if err != nil {
		t.Log(err)
		return fails
	}
	for _, f := range findings {
		if f.Level == policy.Excepted {
			lines = append(lines, string(f.Level))
		} else {
			lines = append(lines, string(f.Level)+" "+f.Message)
		}
	}
	slices.Sort(lines)
	return lines
}

const examples = "../../../examples/policies"

// awsPlan is Terraform's, with the real AWS provider.
func awsPlan(t *testing.T) []byte {
	plan, err := os.ReadFile("testdata/aws-plan.json")
	if err != nil {
		t.Fatal(err)
	}
	return plan
}
