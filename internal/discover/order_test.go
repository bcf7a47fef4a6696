package discover

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/stack"
)

func TestStateKeysAndInferredEdges(t *testing.T) {
	t.Parallel()
	cases := map[string]struct{ settings, key string }{
		"s3":         {`bucket = "b", key = "k", workspace_key_prefix = "w"`, "s3:b/w/eu/k"},
		"gcs":        {`bucket = "b", prefix = "p/"`, "gcs:b/p/eu.tfstate"},
		"azurerm":    {`storage_account_name = "a", container_name = "c", key = "k"`, "azurerm:a/c/kenv:eu"},
		"consul":     {`address = "c.example.com", path = "p"`, "consul:c.example.com/p-env:eu"},
		"kubernetes": {`secret_suffix = "s"`, "kubernetes:default/tfstate-eu-s"},
		"oss":        {`bucket = "b"`, "oss:b/env:/eu/terraform.tfstate"},
		"cos":        {`bucket = "b", prefix = "p"`, "cos:b/p/eu/terraform.tfstate"},
		"oci":        {`namespace = "n", bucket = "b"`, "oci:n/b/tf-state-env/eu/terraform.tfstate"},
		"pg":         {`conn_str = "postgres://me:secret@db"`, "pg:" + concealed("postgres://me:secret@db") + "/terraform_remote_state/states/eu"},
		"local":      {`workspace_dir = "/srv/state"`, "local:/srv/state/eu/terraform.tfstate"},
	}
	content := files{"stepform.yaml": "stacks: [{match: 'up/*', workspaces: [default, eu]}]"}
	for kind, c := range cases {
		content["up/"+kind+"/m.tf"] = backend(kind, strings.Split(c.settings, ", ")...)
		content["eu/"+kind+"/m.tf"] = s3("eu"+kind) + reader(kind, c.settings, `workspace = "eu"`)
		content["default/"+kind+"/m.tf"] = s3("default"+kind) + reader(kind, c.settings+`, path = "p"`)
	}
	catalog := newFixture(t, content).catalog()
	for kind, c := range cases {
		up := must(catalog.Find("up/" + kind + "@eu"))
		same(t, fmt.Sprint(up.State, up.Workspace, up.Held), fmt.Sprint(stack.State{Backend: kind, Key: c.key, Address: must(catalog.Find(up.Dir)).State.Address}, "eu", ""))
		same(t, must(catalog.Find("eu/"+kind)).After, []string{up.Name})
		if kind != "local" {
			same(t, must(catalog.Find("default/"+kind)).After, []string{up.Dir})
		}
	}
}

func TestOrder(t *testing.T) {
	t.Parallel()
	cases := map[string]struct{ config, after string }{
		"literal":  {readsS3("net"), "net"},
		"foreign":  {reader("s3", `bucket = "other", key = "net"`), ""},
		"self":     {readsS3("self"), ""},
		"tfvars":   {readsS3("${var.up}"), "dns"},
		"module":   {call("../modules/read", `up = "dns"`), "dns"},
		"each":     {reader("s3", `bucket = "b", key = each.key`, `for_each = toset(["net", "dns"])`), "dns net"},
		"off":      {reader("s3", `bucket = "b", key = "net"`, "count = 1 == 2 ? 1 : 0"), ""},
		"nobucket": {reader("s3", `bucket = var.b, key = "net"`), "net"},
		"vague":    {readsS3("${x.y.z}"), ""},
		"filed":    {readsS3("from-file"), "partial"},
		"web":      {reader("http", `address = "https://example.com/s/"`), "http"},
		"declared": {"", "dns net"},
	}
	content := files{
		"stepform.yaml": "stacks:\n- {match: declared, depends_on: [./net/, '../d?s']}\n- {match: partial, backend_files: [b.hcl], backend_config: {bucket: b}}",
		"net/m.tf":      s3("net"), "dns/m.tf": s3("dns"), "partial/m.tf": backend("s3", `key = "x"`), "partial/b.hcl": "key = \"from-file\"\nbucket = \"x\"",
		"http/m.tf":  backend("http", `address = "https://me:secret@example.com/s"`),
		"open1/m.tf": backend("s3"), "open2/m.tf": backend("s3"),
		"tfvars/terraform.tfvars.json": `{"up": "dns"}`, "modules/read/m.tf": readsS3("${var.up}"),
	}
	for name, c := range cases {
		content[name+"/m.tf"] = s3(name) + c.config
	}
	catalog := newFixture(t, content).catalog()
	for name, c := range cases {
		same(t, name+": "+strings.Join(must(catalog.Find(name)).After, " "), name+": "+c.after)
	}
	same(t, must(catalog.Find("http")).State.Key, "http:https://example.com/s")
	same(t, must(catalog.Find("open1")).State.Key+must(catalog.Find("open1")).Held, "")
	same(t, len(catalog.Warnings), 1)
	says(t, catalog.Warnings, "vague/m.tf:7: cannot tell which state")
}

func TestKeptStates(t *testing.T) {
	t.Parallel()
	c := newFixture(t, files{
		"stepform.yaml": "stacks: [{match: w, workspaces: [eu, us]}]",
		"a/m.tf":        backend("local", `path = "../state/a.tfstate"`), "w/m.tf": backend("local"), "abs/m.tf": backend("local", `path = "/srv/x.tfstate"`),
		"b/m.tf": backend("local") + reader("local", `path = "${path.module}/../state/a.tfstate"`),
		"c/m.tf": backend("local") + reader("local", `path = abspath("../w/terraform.tfstate.d/us/terraform.tfstate")`),
		"d/m.tf": backend("local") + reader("local", `path = "/srv/x.tfstate"`),
	}).catalog()
	same(t, must(c.Find("b")).Reads, []stack.Read{{Stack: "a", Path: "state/a.tfstate"}})
	same(t, must(c.Find("c")).Reads, []stack.Read{{Stack: "w@us", Path: "w/terraform.tfstate.d/us/terraform.tfstate"}})
	d, eu := must(c.Find("d")), must(c.Find("w@eu"))
	same(t, fmt.Sprint(d.After, d.Reads, must(c.Find("abs")).State.Kept), "[abs] [] false")
	same(t, eu.State.Key+" "+eu.Workspace+eu.Held, "kept:w/terraform.tfstate.d/eu/terraform.tfstate eu")
}

func TestAComputedPathReadsTheKeptStatesOfDependsOn(t *testing.T) {
	t.Parallel()
	const computed = `path = "../${timestamp()}/terraform.tfstate"`
	c := newFixture(t, files{
		"stepform.yaml": "stacks: [{match: '*-reader', depends_on: [a, own]}]",
		"a/m.tf":        backend("local"), "other/m.tf": backend("local"), "own/m.tf": s3("own"),
		"local-reader/m.tf": backend("local") + reader("local", computed),
		"s3-reader/m.tf":    backend("local") + reader("s3", `key = timestamp()`),
	}).catalog()
	same(t, must(c.Find("local-reader")).Reads, []stack.Read{{Stack: "a", Path: "a/terraform.tfstate"}})
	same(t, len(must(c.Find("s3-reader")).Reads), 0)
}

func TestBackendSettingsThatNameAWorkspacesStateNeedEngineWorkspace(t *testing.T) {
	t.Parallel()
	c := newFixture(t, files{
		"stepform.yaml": `flows: {f: [{plan: {before_init: "true"}}, apply]}
stacks:
- {match: "*", workspaces: [default, dev]}
- {match: "{key,chosen,script}", backend_config: {key: "{workspace}"}}
- {match: chosen, engine_workspace: "{workspace}"}
- {match: script, flow: f}
- {match: file, backend_files: ["{workspace}.hcl"]}
- {match: literal@dev, backend_config: {bucket: dev}}
- {match: role, backend_config: {profile: "{workspace}"}}
- {match: "local*", backend_config: {path: "{workspace}.tfstate"}}
- {match: local2, engine_workspace: default}`,
		"key/m.tf": s3("x"), "chosen/m.tf": backend("s3", `bucket = "chosen"`), "literal/m.tf": s3("literal"), "role/m.tf": s3("role"),
		"file/m.tf": s3("x"), "file/default.hcl": `key = "one"`, "file/dev.hcl": `key = "two"`,
		"local1/m.tf": backend("local"), "local2/m.tf": backend("local"), "script/m.tf": backend("s3"),
	}).catalog()
	var held []string
	for _, s := range c.Stacks {
		if s.Held != "" {
			held = append(held, s.Name)
			says(t, s.Held, "engine_workspace: default")
		}
	}
	same(t, held, "[file@dev key@dev literal@dev local1@dev script@dev]")
	same(t, must(c.Find("local2@dev")).State.LocalPath, "local2/dev.tfstate")
}

func TestInferredCycleIsBroken(t *testing.T) {
	t.Parallel()
	f := newFixture(t, files{"a/m.tf": s3("a") + readsS3("b"), "b/m.tf": s3("b") + readsS3("a"), "c/m.tf": s3("c") + readsS3("a")})
	c := f.catalog()
	same(t, [][]string{c.Stacks[0].After, c.Stacks[1].After, c.Stacks[2].After}, "[[b] [] [a]]")
	says(t, c.Warnings, "cycle (b -> a -> b), so b does not wait for a")

	c = f.change(files{"stepform.yaml": "stacks: [{match: '**', depends_on: [a]}]"}).Head
	same(t, [][]string{c.Stacks[0].After, c.Stacks[1].After, c.Stacks[2].After}, "[[] [a] [a]]")
}

func TestGraph(t *testing.T) {
	const odd = "z \"<b>\x1b"
	c := stack.Catalog{Stacks: []stack.Stack{{Name: "end@eu", After: []string{odd}}, {Name: odd}}}
	for format, want := range map[string]string{
		"text": `z "<b>\x1b
end@eu
  after z "<b>\x1b
`,
		"mermaid": `flowchart LR
  s0["end#64;eu"]
  s1["z #34;#60;b#62;#92;x1b"]
  s1 --> s0
`,
		"dot": `digraph stacks {
  rankdir=LR;
  node [shape=box];
  "end@eu";
  "z \"<b>\\x1b" -> "end@eu";
  "z \"<b>\\x1b";
}
`,
	} {
		same(t, must(c.Graph(format)), want)
	}
	_, err := c.Graph("svg")
	says(t, err, "use text, mermaid or dot")
}
