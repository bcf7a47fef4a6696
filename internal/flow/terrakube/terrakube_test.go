package terrakube

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stepform/stepform/internal/config/repoconfig"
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

func bash(texts ...string) (all repoconfig.Scripts) {
	for _, text := range texts {
		all = append(all, repoconfig.Script{Shell: "bash", Run: text})
	}
	return all
}

func TestFlowRunsWhatTerrakubeWould(t *testing.T) {
	want := repoconfig.Flow{
		{Plan: &repoconfig.Plan{Hooks: repoconfig.Hooks{BeforeInit: bash("early"), Before: bash("first", "both"), After: bash("both")}}},
		{Script: &repoconfig.ScriptStep{Command: repoconfig.Command{Shell: "bash -v", Run: "scan"}, OnFailure: bash("alas")}},
		{Approval: &repoconfig.Approval{Name: "Sign off", Team: repoconfig.Names{"SRE"}}},
		{Approval: &repoconfig.Approval{}},
		{Apply: &repoconfig.Hooks{After: bash("tell"), OnFailure: bash("tell")}},
	}
	packed := base64.StdEncoding.EncodeToString([]byte(full))
	for _, text := range []string{full, "\ufeff" + strings.ReplaceAll(full, "\n", "\r\n"), packed, "\ufeff" + packed[:76] + "\r\n" + packed[76:] + "\n", `"` + packed + `"`} {
		c, err := Convert("t.yaml", []byte(text), "")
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

func TestRefusals(t *testing.T) {
	for text, want := range refusals {
		if _, err := Flow("t", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %q", text, err, want)
		}
	}
	if _, err := Flow("t", make([]byte, MaxSize+1)); err == nil || !strings.Contains(err.Error(), "limit of 1 MiB") {
		t.Errorf("a large template gave %v", err)
	}
}

func TestListsAndImportedCommands(t *testing.T) {
	dir := t.TempDir()
	tcl := base64.StdEncoding.EncodeToString([]byte("flow: [{type: terraformPlan, importCommands: {folder: \"/, other\"}, commands: [{runtime: GROOVY}]}]"))
	for name, text := range map[string]string{
		"commands.yaml": "commands: [{runtime: BASH, after: true, script: imported}]",
		"list.json":     fmt.Sprintf(`{"data": [{"attributes": {"name": "Plan/Apply", "tcl": %q}}, {"attributes": {"name": "plan apply", "tcl": %[1]q}}]}`, tcl),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	all, err := ReadFiles([]string{filepath.Join(dir, "list.json")})
	if err != nil || len(all) != 2 || all[0].Flow != "plan-apply" || all[1].Flow != "plan-apply-2" {
		t.Fatal(all, err)
	}
	c, err := Convert(all[0].Source, all[0].Data, dir)
	if err != nil || len(c.Refused) > 0 || !cmp.Equal(c.Flow[0].Plan.After, bash("imported")) {
		t.Fatal(c, err)
	}
}

func FuzzFlow(f *testing.F) {
	f.Add([]byte(full))
	f.Add([]byte(base64.StdEncoding.EncodeToString([]byte(full))))
	f.Add([]byte(`{"data": {"attributes": {"tcl": "Zmxvdzo="}}}`))
	for text := range refusals {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := list("t", data); err != nil && !strings.HasPrefix(err.Error(), "t:") {
			t.Errorf("no place in %q", err)
		}
		steps, err := Flow("t", data)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "t:") {
				t.Errorf("no place in %q", err)
			}
		} else if _, err := steps.Compile("t"); err != nil {
			t.Errorf("a loaded flow does not compile: %v", err)
		}
	})
}
