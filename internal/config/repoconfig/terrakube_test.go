package repoconfig

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const full = `flow:
  - {type: terraformApply, step: 300, ignoreError: true, commands: [{runtime: BASH, after: true, script: tell}]}
  - {type: approval, step: 200, name: "Sign  off", team: SRE}
  - {type: approval, step: 210, team: TERRAFORM_CLI}
  - {type: customScripts, step: 150, commands: [{runtime: BASH, script: scan, verbose: true}], onFailure: [{runtime: BASH, script: alas}]}
  - type: terraformPlan
    step: 100
    commands:
      - {runtime: BASH, priority: 20, before: true, after: true, script: both}
      - {runtime: GROOVY, priority: 10, before: true, script: overwritten}
      - {runtime: BASH, priority: 10, before: true, script: first}
      - {runtime: BASH, priority: 10, beforeInit: true, before: true, script: early}
      - {runtime: GROOVY, priority: 5, script: never}
`

func bash(texts ...string) (all Scripts) {
	for _, text := range texts {
		all = append(all, Script{Shell: "bash", Run: text})
	}
	return all
}

func TestFlowRunsWhatTerrakubeWould(t *testing.T) {
	want := Flow{
		{Plan: &Plan{Hooks: Hooks{BeforeInit: bash("early"), Before: bash("first", "both"), After: bash("both")}}},
		{Script: &ScriptStep{Command: Command{Shell: "bash -v", Run: "scan"}, OnFailure: bash("alas")}},
		{Approval: &Approval{Name: "Sign off", Team: Names{"SRE"}}},
		{Approval: &Approval{}},
		{Apply: &Hooks{After: bash("tell"), OnFailure: bash("tell")}},
	}
	packed := base64.StdEncoding.EncodeToString([]byte(full))
	for _, text := range []string{full, "\ufeff" + strings.ReplaceAll(full, "\n", "\r\n"), packed, "\ufeff" + packed[:76] + "\r\n" + packed[76:] + "\n", `"` + packed + `"`} {
		c, err := ConvertTerrakube("t.yaml", []byte(text), "")
		if diff := cmp.Diff(want, c.Flow); err != nil || diff != "" || len(c.Refused) > 0 {
			t.Fatal(err, diff, c.Refused)
		}
		for _, note := range []string{"t.yaml:10: a later command also has the priority 10", "t.yaml:13: this command has none", "t.yaml:3: the members of SRE"} {
			if !strings.Contains(c.Notes.String(), note) {
				t.Errorf("want %q in:\n%s", note, c.Notes)
			}
		}
	}
}

const plan = "flow:\n  - {type: terraformPlan, step: 1}\n"

func script(runtime, text string) string {
	return plan + fmt.Sprintf("  - {type: customScripts, step: 2, commands: [{runtime: %s, script: %q}]}", runtime, text)
}

var refusals = map[string]string{
	script("GROOVY", "import Opa"):                                    "t:3: GROOVY does not run here, nor its helper Opa: list",
	script("GROOVY", "println 1"):                                     "t:3: GROOVY does not run here: write the command in BASH",
	script("BASH", "curl $terrakubeApi"):                              "t:3: $terrakubeApi has no equivalent",
	script("BASH", "cat .terrakube/toolsRepository/x"):                "t:3: .terrakube/toolsRepository is not cloned",
	script("PYTHON", "x"):                                             "t:3: a command needs a runtime",
	"flow: [{type: terraformApply}]":                                  "t:1: terraformApply has no plan before it",
	"flow: [{type: terraformDestroy}]":                                "use terraformPlanDestroy and then terraformApply",
	"flow: [{type: approval}]":                                        "no plan to approve",
	"flow: [{type: customScripts}]":                                   "the template has no plan",
	"flow: [{type: terraformplan}]":                                   `did you mean "terraformPlan"?`,
	plan + "  - {type: approval, step: 2}":                            "approval with no apply",
	plan + "  - {type: approval, step: 1}":                            "t:3: two steps have the number 1",
	plan + "  - {type: terraformPlan, step: 2}":                       "t:3: terraformPlan follows a plan",
	plan + "  - {type: disableWorkspace, step: 2}":                    "t:3: disableWorkspace has no equivalent",
	plan + "  - {type: scheduleTemplates, step: 2}":                   "drift schedule",
	plan + "  - {type: approval, step: 2, onReject: [{script: x}]}":   "t:3: onReject has no equivalent",
	plan + "  - {type: terraformApply, step: 2, approval: true}":      `t:3: unknown key "approval"`,
	"flow: [{type: terraformPlan, importComands: {folder: a}}]":       "importComands runs code from another repository",
	"flow: [{type: terraformPlan, importCommands: {folder: ../a}}]":   "leaves its repository",
	"flow: [{type: terraformPlan, inputsEnv: {A: \"$B; rm -rf x\"}}]": "must name a global variable",
	"":            `t:1: a template needs "flow"`,
	"not base64!": "neither a template's YAML nor its base64",
}

func TestTerrakubeRefusals(t *testing.T) {
	for text, want := range refusals {
		if _, err := TerrakubeFlow("t", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %q", text, err, want)
		}
	}
	if _, err := TerrakubeFlow("t", make([]byte, MaxTemplateSize+1)); err == nil || !strings.Contains(err.Error(), "limit of 1 MiB") {
		t.Errorf("a large template gave %v", err)
	}
}

func FuzzTerrakubeFlow(f *testing.F) {
	f.Add([]byte(full))
	f.Add([]byte(base64.StdEncoding.EncodeToString([]byte(full))))
	for text := range refusals {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		steps, err := TerrakubeFlow("t", data)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "t:") {
				t.Errorf("no place in %q", err)
			}
		} else if _, err := steps.Compile("t"); err != nil {
			t.Errorf("a loaded flow does not compile: %v", err)
		}
	})
}
