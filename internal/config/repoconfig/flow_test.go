package repoconfig

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/flow"
)

const everyStep = `flows:
  full:
    - script: first
    - plan:
        targets:
          - module.db
        before_init:
          - generate
        on_failure:
          - page
    - script: scan
    - approval:
        name: Security
        team: sec
        count: 2
        timeout: 48h
    - script:
        name: Cost
        run: |
          cost
          report
        shell: bash
        env:
          timeout: 1m0s
        timeout: 1h30m
        on_failure:
          - complain
    - approval
    - script: backup
    - apply:
        before:
          - drain
    - script: smoke
    - destroy_plan
stacks:
  - match: '**'
    inputs:
      id:
        stack: net
        output: vpc
    flow: full
    wait_for:
      - signal: go
        timeout: 10m
      - probe: check
        interval: 30s
`

func scripts(texts ...string) (all []flow.Script) {
	for _, text := range texts {
		all = append(all, flow.Script{Name: text, Run: text})
	}
	return all
}

func TestScriptStepsJoinTheNearestJob(t *testing.T) {
	c, err := Parse(FileName, []byte("\ufeff"+strings.ReplaceAll(everyStep, "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	got, err := c.CompileFlow("full", nil)
	cost := flow.Script{
		Name: "Cost", Run: "cost\nreport\n", Shell: "bash", Env: map[string]string{"timeout": "1m0s"},
		Timeout: 90 * time.Minute, OnFailure: scripts("complain"),
	}
	want := flow.Flow{Name: "full", Rounds: []flow.Round{{
		Targets: []string{"module.db"},
		Plan:    flow.Hooks{BeforeInit: scripts("first", "generate"), After: scripts("scan"), OnFailure: scripts("page")},
		Gates: []flow.Gate{
			{Name: "Security", Teams: []string{"sec"}, Count: 2, Timeout: 48 * time.Hour},
			{Count: 1, Check: &flow.Hooks{After: []flow.Script{cost}}},
		},
		Apply: &flow.Hooks{Before: scripts("backup", "drain"), After: scripts("smoke")},
	}, {Destroy: true}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestWithoutAnApprovalAScriptBeforeTheApplyHasThePlanRole(t *testing.T) {
	c, err := Parse(FileName, []byte("flows:\n  f:\n  - plan:\n  - script: scan\n  - apply: {before: drain}"))
	if err != nil {
		t.Fatal(err)
	}
	got, err := c.Flows["f"].Compile("f")
	want := []flow.Round{{Plan: flow.Hooks{After: scripts("scan")}, Apply: &flow.Hooks{Before: scripts("drain")}}}
	if err != nil || !reflect.DeepEqual(got.Rounds, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAConfigIsWrittenAsPeopleWriteIt(t *testing.T) {
	c, err := Parse(FileName, []byte(everyStep))
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(c); err != nil || out.String() != everyStep {
		t.Errorf("got %v:\n%s", err, &out)
	}
}

func TestInvalidFlowsAndConditionsHaveALine(t *testing.T) {
	const f, entry, wait = "flows:\n f:\n ", "stacks:\n- match: a\n  ", "stacks:\n- match: a\n  wait_for:\n  - "
	for text, want := range map[string]string{
		f + "- script: x\n - apply":      "4: this apply has no plan before it",
		f + "- plan\n - apply\n - apply": "5: this apply has no plan before it",
		f + "- approval\n - plan":        "3: an approval is of a saved plan",
		f + "- plan\n - approval":        "2: the flow f has an approval with no apply",
		f + "- plan\n - destroy_plan":    "4: the plan before this one is never applied",
		f + "- script: x":                "2: the flow f has no plan step",
		f + " []":                        "2: the flow f has no plan step",
		f + "- aply":                     `3: unknown step: did you mean "apply"?`,
		f + "- ./check.sh":               "3: unknown step: use plan",
		f + "- plan:\n   apply:":         "3: a step is exactly one of",
		f + "- plan:\n     befor: x":     `4: unknown key "befor": did you mean "before"?`,
		f + "- plan:\n     after:\n     - run: x\n       tim: 1": `6: unknown key "tim"`,
		f + "- plan:\n     after: {run: x}":                      `4: "after" must be a list`,
		f + "- plan: {targets: [-lock]}":                         `3: "-lock" is not an address`,
		f + "- plan\n - script:":                                 "4: this script has nothing to run",
		f + "- plan\n - script:\n     run: x\n     timeout: 1d":  "6: timeout must be between 1s and 8h",
		f + "- plan\n - script: {run: x, timeout: 5}":            `4: "timeout" must be a duration`,
		f + "- plan\n - script: {run: x, name: \"a\\eb\"}":       "4: a name must be one short line",
		f + "- script: {run: x, env: {STEPFORM_PLAN: y}}":        `3: a script cannot set "STEPFORM_PLAN"`,
		f + "- plan\n - approval: {count: -1}\n - apply":         "4: count must be at least 1",
		f + "- plan\n - approval: {team: ''}\n - apply":          "4: team must name teams",
		f + "- plan" + strings.Repeat("\n - script: x", 50):      "2: the flow f has 51 steps",
		f + "- plan\n - script: " + strings.Repeat("x", 50<<10):  "2: the flow f is larger than",
		"flows:\n plain: [plan]":                                 "2: the name plain stands for the default",
		"flows:\n a b: [plan]":                                   `2: "a b" is not a flow's name`,
		"flows: {safe: [plan]}\n" + entry + "flow: save":         `4: unknown flow "save": did you mean "safe"?`,
		entry + "env: {TF_CLI_ARGS_apply: x}":                    "3: TF_CLI_ARGS_apply is reserved",
		entry + "env: {AWS_SECRET_ACCESS_KEY: x}":                "3: AWS_SECRET_ACCESS_KEY is reserved",
		entry + "env: {TF_VAR_a: x}":                             "3: TF_VAR_a is reserved: put it under variables",
		entry + "env: {a-b: x}":                                  `3: "a-b" is not an environment variable's name`,
		entry + "variables: {1a: x}":                             `3: "1a" is not a variable's name`,
		entry + "inputs: {a: {output: b}}":                       "3: an input needs the stack",
		entry + "inputs: {a: {stack: 'b/*'}}":                    "3: an input comes from one stack",
		entry + "inputs: {a: {stack: b, output: c.d}}":           `3: "c.d" is not an output's name`,
		entry + "variables: {a: x}\n  inputs: {a: {stack: b}}":   "4: a is both an input and one of variables",
		entry + "engine_workspace: a/b":                          `3: engine_workspace: "a/b" is not a workspace's name`,
		wait + "timeout: 1h":                                     "4: a condition is exactly one of",
		wait + "signal: a\n    probe: b":                         "4: a condition is exactly one of",
		wait + "signal: a b":                                     `4: "a b" is not a signal's name`,
		wait + "signal: a\n    interval: 1m":                     "5: a signal is not polled",
		wait + "probe: a\n    timeout: 31d":                      "5: timeout must be between 1s and 720h",
		wait + "probe: a\n    interval: 1ms":                     "5: interval must be between 1s and 1h",
		wait + "probe: {run: a, continue_on_error: true}":        "4: a probe cannot continue on error",
		wait + "ecs_service: {cluster: a}":                       "4: ecs_service needs both cluster and service",
	} {
		if _, err := Parse(FileName, []byte(text)); err == nil || !strings.HasPrefix(err.Error(), FileName+":"+want) {
			t.Errorf("%.200s\ngot  %v\nwant %s", text, err, want)
		}
	}
}
