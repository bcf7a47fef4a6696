package discover

import (
	"fmt"
	"testing"
)

func variable(name string, lines ...string) string {
	text := fmt.Sprintf("variable %q {\n", name)
	for _, line := range lines {
		text += line + "\n"
	}
	return text + "}\n"
}

func TestVariablesDecideTheOrderByTheEnginesPrecedence(t *testing.T) {
	t.Parallel()
	plain := variable("env", `default = "dev"`) + readsS3("net/${var.env}")
	cases := map[string]struct{ config, settings, tfvars, after string }{
		"default":  {plain, "", "", "[net/dev]"},
		"given":    {plain, "variables: {env: prod}", "", "[net/prod]"},
		"var-file": {plain, "variables: {env: prod}", `env = "1"`, "[net/1]"},
		"null":     {plain, "variables: {env: prod}", `env = null`, "[net/dev]"},
		"input":    {plain, "inputs: {env: {stack: net/1, output: o}}", "", "[net/1]"},
		"number":   {variable("env", "type = number") + readsS3("net/${var.env}"), `variables: {env: "01"}`, "", "[net/1]"},
		"object":   {variable("env", "type = map(string)") + readsS3("net/${var.env.k}"), `variables: {env: '{k = "prod"} # Live'}`, "", "[net/prod]"},
		"any":      {variable("env", "type = any") + readsS3("net/${var.env}"), `variables: {env: '"prod"'}`, "", "[net/prod]"},
		"untyped":  {plain, `variables: {env: '"prod"'}`, "", "[]"},
		"list": {
			variable("env", "type = set(string)") + reader("s3", `bucket = "b", key = "net/${each.key}"`, "for_each = var.env"),
			`variables: {env: '["1", "prod"]'}`, "", "[net/1 net/prod]",
		},
	}
	content := files{"stepform.yaml": "stacks:\n", "net/dev/m.tf": s3("net/dev"), "net/prod/m.tf": s3("net/prod"), "net/1/m.tf": s3("net/1") + output("1")}
	for name, c := range cases {
		content[name+"/m.tf"], content[name+"/terraform.tfvars"] = s3(name)+c.config, c.tfvars
		content["stepform.yaml"] += fmt.Sprintf("- {path: %q, %s}\n", name, c.settings)
	}
	catalog := newFixture(t, content).catalog()
	for name, c := range cases {
		s := must(catalog.Find(name))
		same(t, fmt.Sprint(name, s.After, s.Error), name+c.after)
	}
}

func TestVariablesNameFilesModulesAndStates(t *testing.T) {
	t.Parallel()
	f := newFixture(t, files{
		"stepform.yaml": "engine: opentofu\nstacks: [{path: a, workspaces: [eu, us], engine_workspace: default, variables: {v: '{workspace}', p: '../d/{workspace}'}}]",
		"a/m.tf":        s3("a/${var.v}") + variable("v", `default = "eu"`) + variable("p") + output("file(var.p)") + call("../lib/${var.v}"),
		"lib/eu/m.tf":   s3("eu"), "lib/us/m.tf": s3("us"), "d/eu": "", "d/us": "",
	})
	c := f.catalog()
	same(t, names(c), "a@eu a@us")
	same(t, c.Stacks[1].State.Key+c.Stacks[1].Held, "s3:b/a/us")
	same(t, summary(f.change(files{"d/us": "1", "lib/us/x.tf": ""})), "a@us")
}

func TestOnlyTestsAndExamplesLeaveARootAStack(t *testing.T) {
	t.Parallel()
	up := call("../..")
	c := newFixture(t, files{
		"stepform.yaml": "stacks: [{path: added/examples/live}]",
		"app/m.tf":      s3("app"), "app/examples/a/m.tf": up, "app/tests/a/m.tf": up, "test/fixtures/app/m.tf": call("../../../app"),
		"plain/m.tf": resource, "plain/examples/a/m.tf": up,
		"added/m.tf": s3("added"), "added/examples/live/m.tf": up,
		"common/m.tf": s3("common"), "common/examples/a/m.tf": up, "user/m.tf": s3("user") + call("../common/examples/a"),
		"lib/m.tf": s3("lib"), "envs/test/m.tf": s3("test") + call("../../lib"),
	}).catalog()
	same(t, names(c), "added/examples/live app envs/test user")
}
