package opa

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"pgregory.net/rapid"

	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/policy"
)

func TestConftestPolicies(t *testing.T) {
	for name, c := range conftestCases {
		t.Run(name, func(t *testing.T) {
			if got := outcome(t, write(t, c.files), []byte(samplePlan)); !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestWhereConftestDiffers(t *testing.T) {
	for _, c := range []struct {
		files files
		want  string
	}{
		{files{"a.rego": "package main\ndeny[m] { m := \"old\" }", "b.rego": "\ufeffpackage main\r\ndeny contains \"new\" if true\r\n"}, "deny new|deny old"},
		{files{"p.rego": "package main\ndeny if input.format_version"}, "deny (no message)"},
		{files{"p.rego": "package main\ndefault deny := false"}, ""},
		{files{"p.rego": "package main\ndeny := \"text\" if true"}, "deny text"},
		{files{"a.rego": "package main\nwarn contains \"a\"", "b.rego": "package main\r# A comment\rdeny contains \"b\"\r"}, "deny b|warn a"},
		{files{
			"p.rego": "package main\ndeny contains data.limit", "limit.json": `{"limit": "read"}`,
			"a.json": `{"resource_changes": []}`, "b.json": `{"resource_changes": [1]}`, "c.json": "[]", "fixtures/broken.yaml": "{{",
		}, "deny read"},
		{files{"p.rego": "package main\ndeny contains sprintf(\"%v\", [data.stepform.authors])", "d.json": `{"stepform": {"authors": ["forged"]}}`}, "deny []"},
	} {
		if got := strings.Join(outcome(t, write(t, c.files), []byte(samplePlan)), "|"); got != c.want {
			t.Errorf("%v: got %q, want %q", c.files, got, c.want)
		}
	}
}

func TestAFaultNamesItsFileAndLine(t *testing.T) {
	for text, want := range map[string]string{
		"deny contains m if {\n  m := 1\n}\n\nx := ]":                     "policy/p.rego:6: rego_parse_error: unexpected ]",
		"deny[m] {\n  m := 1\n}\n\nx := ]":                                "policy/p.rego:6: rego_parse_error: unexpected ]",
		"deny contains m if m := nope(1)":                                 "policy/p.rego:2: rego_type_error: undefined function nope",
		"x := 1 if { input.a }\ndeny[m] { m := x }":                       "policy/p.rego:",
		`deny contains "x" if http.send({"method": "get", "url": ""})`:    "http.send (it is turned off",
		`deny contains "x" if net.lookup_ip_addr("localhost")`:            "net.lookup_ip_addr (it is turned off",
		`deny[x] { x := opa.runtime().env.HOME }`:                         "opa.runtime (it is turned off",
		"f(_) := 1\ndeny contains \"x\" if { f({}) with f as http.send }": "policy/p.rego:3",
	} {
		if _, err := Validate(setOf(files{"p.rego": "package main\n" + text})); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngives %v, want %s", text, err, want)
		}
	}
}

func TestASetWithoutRulesBlocks(t *testing.T) {
	for text, want := range map[string]string{
		"package terraform\ndeny contains \"x\"": "policy/p.rego:2: package main has no deny, violation or warn rule",
		"package main\ndenied contains \"x\"":    "add one",
		"package main\n# deny contains \"x\"":    "add one",
	} {
		set := setOf(files{"p.rego": text})
		verdict := policy.Judge(t.Context(), Evaluate, policy.Case{Plan: []byte(samplePlan), Sets: []policy.Set{set}}, 0)
		if _, err := Validate(set); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(verdict.Error, want) {
			t.Errorf("%s\ngives %v and %+v, want %s", text, err, verdict, want)
		}
	}
}

func TestARuleThatMainNeverReadsIsReported(t *testing.T) {
	warnings, err := Validate(setOf(files{
		"main.rego": "package main\ndeny contains m if some m in data.s3.deny",
		"s3.rego":   "package s3\ndeny contains \"read\"", "iam.rego": "package iam\ndeny contains \"lost\"\ntest_it if deny",
	}))
	if want := []string{"policy/iam.rego:2: data.iam.deny is never checked, since no rule of package main reads it"}; err != nil || !slices.Equal(warnings, want) {
		t.Errorf("got %q, %v", warnings, err)
	}
}

func TestAPolicyReadsNeitherFilesNorTheNetwork(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a policy reached the network") }))
	defer server.Close()
	outside := write(t, files{"schema.json": `{"type": "object"}`}) + "/schema.json"
	for call, want := range map[string]string{
		`json.match_schema({}, {"$ref": "` + server.URL + `"})[0]`:           "",
		`json.match_schema({}, {"$ref": "file://` + outside + `"})[0]`:       "error",
		`json.verify_schema("{\"$ref\": \"\\u0066ile://` + outside + `\"}")`: "error",
		`parse_config_file("` + outside + `")`:                               "error",
	} {
		dir := write(t, files{"p.rego": "package main\ndeny contains \"read\" if " + call})
		if got := strings.Join(outcome(t, dir, []byte(samplePlan)), "|"); got != want {
			t.Errorf("%s: got %q, want %q", call, got, want)
		}
	}
}

func TestTheRepositoryCannotWeakenTheMandatorySet(t *testing.T) {
	mandatory := setOf(files{"p.rego": "package main\ndefault allowed := false\ndeny_all contains \"no\" if { not allowed; not data.exempt }"})
	mandatory.Mandatory = true
	own := setOf(files{"p.rego": "package main\nallowed := true\nexception contains [\"all\"]\nwarn contains \"own\" if data.exempt", "d.json": `{"exempt": true}`})
	got, err := Evaluate(t.Context(), policy.Case{Plan: []byte(samplePlan), Sets: []policy.Set{own, mandatory}})
	want := []policy.Finding{{Level: policy.Warn, Rule: "warn", Message: "own"}, {Level: policy.Deny, Rule: "deny_all", Mandatory: true, Message: "no"}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAnEndlessPolicyTimesOut(t *testing.T) {
	set := setOf(files{"p.rego": "package main\nr := numbers.range(1, 2000)\ndeny contains \"x\" if { some a in r; some b in r; some c in r; a + b + c < 0 }"})
	_, err := Evaluate(t.Context(), policy.Case{Plan: []byte(samplePlan), Sets: []policy.Set{set}, Timeout: 50 * time.Millisecond})
	if err == nil || err.Error() != "the policies timed out after 50ms" {
		t.Errorf("got %v", err)
	}
}

func TestAGreedyOrCrashingCheckIsStopped(t *testing.T) {
	p, err := compile(setOf(files{"p.rego": "package main\nr := numbers.range(1, 5000)\ndeny contains sprintf(\"%d %d\", [a, b]) if { some a in r; some b in r }"}))
	if err != nil {
		t.Fatal(err)
	}
	_, err = bounded(t.Context(), time.Minute, 8<<20, func(ctx context.Context) ([]policy.Finding, error) { return p.findings(ctx, nil, policy.Facts{}) })
	if err == nil || !strings.Contains(err.Error(), "more than 8 MB") {
		t.Errorf("got %v", err)
	}
	if _, err = bounded(t.Context(), time.Minute, policy.MaxMemory, func(context.Context) (int, error) { panic("fault") }); err == nil {
		t.Error("a crash passed")
	}
}

func TestTheExamples(t *testing.T) {
	tests, err := RunTests(t.Context(), discover.PoliciesIn("", []string{examples}))
	if err != nil || len(tests) == 0 || slices.ContainsFunc(tests, func(test Test) bool { return test.Outcome != Passed }) {
		t.Errorf("got %v, %v", tests, err)
	}
	want := []string{"deny aws_sqs_queue.bare lacks the tags Author, Service, Environment", "deny aws_sqs_queue.defaults_only lacks the tags Author"}
	for _, address := range strings.Fields("aws_cloudwatch_log_group.later aws_sqs_queue.later aws_sqs_queue.later_and_missing aws_sqs_queue.names_later module.app[0].aws_sqs_queue.later") {
		want = append(want, "warn "+address+" may lack the tags Author: its tags are known only after the apply")
	}
	if got := outcome(t, examples, awsPlan(t)); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestRunTests(t *testing.T) {
	tests, err := RunTests(t.Context(), setOf(files{"fixture.json": `{"a": 1}`, "old_test.rego": "package old\ntest_v0 { any([true]) }", "p_test.rego": `package main
test_twice if parse_config_file("fixture.json").a == 1
test_twice if { print("why"); false }
test_cases[name] if { some name, ok in {"good": true, "bad": false}; ok }
todo_test_later if false
`}))
	var got []string
	for _, test := range tests {
		got = append(got, strings.TrimSpace(fmt.Sprintf("%s:%d %s %s", test.Name, test.Line, test.Outcome, test.Output)))
	}
	want := []string{"old.test_v0:2 passed", "main.test_twice:2 passed", "main.test_twice#01:3 failed why", "main.test_cases:4 failed failed case: bad", "main.todo_test_later:5 skipped"}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func anyJSON(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		rapid.String().AsAny(), rapid.StringMatching(`[\\",:\]} ]{0,4}`).AsAny(), rapid.Int64().AsAny(), rapid.Float64Range(-1e30, 1e30).AsAny(), rapid.Bool().AsAny(), rapid.Just[any](nil),
	}
	if depth > 0 {
		kinds = append(kinds, rapid.SliceOfN(anyJSON(depth-1), 0, 5).AsAny(), rapid.MapOfN(rapid.String(), anyJSON(depth-1), 0, 5).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func TestInputIsReadAsOPAReadsIt(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1")
	}
	rapid.Check(t, func(t *rapid.T) {
		value := anyJSON(3).Draw(t, "value")
		compact, _ := json.Marshal(value)
		spread, _ := json.MarshalIndent([]any{value, value}, "\r", "\t")
		for _, document := range [][]byte{compact, spread} {
			want, _ := ast.ValueFromReader(strings.NewReader(string(document)))
			if got, err := parseInput(document); err != nil || got.Value.String() != want.String() || got.Value.Hash() != want.Hash() {
				t.Fatalf("%s gives %v, %v", document, got, err)
			}
		}
		if _, err := parseInput(spread[:len(spread)-1]); err == nil {
			t.Fatal("half a document was read")
		}
	})
}
