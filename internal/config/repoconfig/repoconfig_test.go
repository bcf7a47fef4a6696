package repoconfig

import (
	"reflect"
	"strings"
	"testing"
)

func TestParseCleansWhatPeopleType(t *testing.T) {
	got, err := Parse(FileName, []byte("\ufeff"+strings.ReplaceAll(`version: 1
engine: Tofu
engine_version: 1.10
exclude: [./sandbox/]
policies: [policy/]
stacks:
  - path: ./envs/prod/
    workspaces: [eu, default]
    depends_on: ['envs\network', ../dns/, ./shared/@eu]
    watch: [/config/**]
    var_files: ["./{workspace}.tfvars", /common//all.tfvars]
    backend_config: {encrypt: true}
`, "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	want := &Config{
		Version: 1, Tooling: Tooling{OpenTofu, "1.10"}, Exclude: []string{"sandbox"}, Policies: []string{"policy"}, top: got.top,
		Stacks: []Entry{{
			Path: "envs/prod", Workspaces: []string{"eu", "default"}, DependsOn: []string{"envs/network", "../dns", "shared@eu"},
			Watch: []string{"config/**"}, VarFiles: []string{"{workspace}.tfvars", "/common/all.tfvars"},
			BackendConfig: map[string]string{"encrypt": "true"},
		}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestParseErrors(t *testing.T) {
	const entry = "stacks:\n- match: a\n  "
	for text, want := range map[string]string{
		"version: 2":                         "1: version 2 is not supported",
		"engine: terrafrom":                  `1: unknown engine "terrafrom": did you mean "terraform"?`,
		"engine: pulumi":                     `1: unknown engine "pulumi": use terraform or opentofu`,
		"engine_version: newest":             `1: "newest" is not a version`,
		"exclude:\n- a\n- '[b'":              `3: exclude: "[b" is not a valid pattern`,
		"exclude: ['!a']":                    `1: exclude: "!a": a pattern cannot be negated`,
		"exclude: ['']":                      "1: exclude: an item is empty",
		"policies: [a/../..]":                `1: policies: "a/../.." is outside the repository`,
		"stacks:\n- watch: [a]":              "2: an entry needs either",
		"stacks:\n- path: a/*":               "2: path names one directory",
		entry + "path: a":                    "2: an entry needs either",
		entry + "depend_on: [b]":             `3: unknown key "depend_on": did you mean "depends_on"?`,
		entry + "workspaces: []":             "3: workspaces is empty",
		entry + "workspaces: [a, a]":         `3: workspaces: "a" is listed twice`,
		entry + "workspaces: [a/b]":          `3: workspaces: "a/b" is not a workspace's name`,
		entry + "var_files: [/../a]":         `3: var_files: "/../a" is outside`,
		entry + "backend_config: {'a=b': c}": `3: "a=b" is not the name of a backend setting`,
	} {
		if _, err := Parse(FileName, []byte(text)); err == nil || !strings.HasPrefix(err.Error(), "stepform.yaml:"+want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
