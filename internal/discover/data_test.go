package discover

import (
	"fmt"
	"strings"
	"testing"
)

func TestPathsInDecodedData(t *testing.T) {
	t.Parallel()
	const yaml = `
base: &base {name: a, dir: ../d}
merged: {<<: *base, name: b}
list: [a, {path: ../d/c}]
items: {x: {name: a, off: yes}, z: {name: null}, w: {}}
number: 1
`
	const local = "locals {\nc = yamldecode(file(\"../data/c.yaml\"))\nj = jsondecode(file(\"../data/c.json\"))\n}\n"
	in := func(name string) string { return output(`file("../d/${` + name + `}")`) }
	each := func(name string) string { return block("for_each = local.c.items", `a = file("../d/${`+name+`}")`) }
	cases := map[string]struct{ config, want string }{
		"json":       {output("file(local.j.paths[1])"), "b"},
		"yaml":       {output(`file(local.c["list"][1].path)`), "c"},
		"merge-key":  {output(`file("${local.c.merged.dir}/${local.c.merged.name}")`), "b"},
		"number":     {in("local.c.number"), "1"},
		"boolean":    {in(`local.c.items.x.false ? "a" : "b"`), "a"},
		"loop":       {output("[for p in local.j.paths : file(p)]"), "a b"},
		"try":        {each(`try(lower(each.value.name), "c")`), "a c"},
		"try-absent": {in(`try(local.c.nope.name, "c")`), "c"},
		"lookup":     {each(`lookup(each.value, "name", "c")`), "a c"},
		"coalesce":   {each(`coalesce(each.value.name, "c")`), "a c"},
		"condition":  {each(`each.value.name == "a" ? "b" : "c"`), "b c"},
		"key":        {output(`[for k, v in local.c.items : file("../d/${try({x = "a"}[k], "b")}")]`), "a b"},
		"merge":      {in(`merge({name = "c"}, local.c.base).name`), "a"},
		"merge-each": {each(`merge({name = "c"}, each.value).name`), "a c"},
		"grouped":    {in(`{for v in [local.c.base] : "k" => v...}.k[0].name`), "a"},
		"archive":    {block("source_dir = local.c.base.dir"), "1 a b c"},
		"chained":    {output(`file(jsondecode(file(local.j.next)).p)`), "c"},
		"fileset":    {output(`[for f in fileset("../data/set", "*.yml") : file(yamldecode(file("../data/set/${f}")).p)]`), "a b"},
		"template":   {output(`file(yamldecode(templatefile("../data/t.tftpl", {n = "b", id = x.y.z})).p)`), "b"},
		"many-parts": {variable("v", `default = "b"`) + output(`file(yamldecode(templatefile("../data/m.tftpl", {n = var.v})).p)`), "1 a b c"},
		"optional":   {output(`file(jsondecode(fileexists("no.json") ? file("no.json") : "{\"p\": \"../d/a\"}").p)`), "a"},
		"module":     {call("../modules/m", "v = local.c.base"), "a"},
		"defaults":   {call("../modules/typed", "v = local.c.items"), "1 a b c"},
		"unreadable": {in(`yamldecode(file("../data/bad.yaml")).name`), "1 a b c"},
	}
	content := files{
		"data/c.yaml": "\ufeff" + strings.ReplaceAll(yaml, "\n", "\r\n"), "data/c.json": `{"paths": ["../d/a", "../d/b"], "next": "../data/n.json"}`,
		"data/n.json": `{"p": "../d/c"}`, "data/set/1.yml": "p: ../d/a", "data/set/2.yml": "p: ../d/b", "data/t.tftpl": "id: ${id}\np: ../d/${n}", "data/bad.yaml": "[",
		"data/m.tftpl":       strings.Repeat("# ${n}\n", 40) + "p: ../d/${n}",
		"modules/m/m.tf":     variable("v") + in("var.v.name"),
		"modules/typed/m.tf": variable("v", `type = map(object({name = optional(string, "b")}))`) + block("for_each = var.v", `a = file("../d/${each.value.name}")`),
		"d/1":                "", "d/a": "", "d/b": "", "d/c": "",
	}
	for name, c := range cases {
		content[name+"/m.tf"] = s3(name) + local + c.config
	}
	f := newFixture(t, content)
	because := map[string][]string{}
	for _, change := range f.change(files{"d/1": "x", "d/a": "x", "d/b": "x", "d/c": "x"}).Changes {
		because[change.Name] = change.Because
	}
	for name, c := range cases {
		same(t, name+": "+strings.ReplaceAll(strings.Join(because[name], " "), "d/", ""), name+": "+c.want)
	}
	same(t, summary(f.change(files{"data/n.json": `{"p": "../d/c", "q": 1}`})), "chained")
}

func TestDecodedDataOrdersStacks(t *testing.T) {
	t.Parallel()
	c := newFixture(t, files{
		"a/m.tf": s3("a") + readsS3(`${yamldecode(file("c.yaml")).up}`), "a/c.yaml": "up: b", "b/m.tf": s3("b"), "c/m.tf": s3("c"),
	}).catalog()
	same(t, fmt.Sprint(c.Stacks[0].After, c.Warnings), "[b] []")
}

func TestHostileDataIsCheap(t *testing.T) {
	t.Parallel()
	bomb := "l0: &l0 [../d]\n"
	for i := 1; i < 60; i++ {
		bomb += fmt.Sprintf("l%d: &l%[1]d [*l%d, *l%[2]d, *l%[2]d]\n", i, i-1)
	}
	f := newFixture(t, files{
		"a/m.tf": s3("a") + block(`source_dir = [for f in ["bomb", "deep", "self"] : [yamldecode(file(f)), jsondecode(file(f)), yamldecode(templatefile(f, {}))]]`),
		"a/bomb": bomb, "a/deep": strings.Repeat("[", 100000), "a/self": `${yamldecode(templatefile("self", {}))}`, "d/x": "",
	})
	same(t, summary(f.change(files{"d/x": "1"})), "a")
}

func TestPathsThatCouldLeadAnywhere(t *testing.T) {
	t.Parallel()
	content := files{
		"stepform.yaml": "stacks: [{path: watched, watch: [d]}, {path: given, variables: {v: x}}]", "d/c.json": `{"p": "x"}`,
		"modules/m/m.tf": "\n" + block("a = [", "filemd5(x.y.z)]"), "template/t": "\n\n${file(p)}",
		"json/j.tf.json": "{\n\"output\": {\"o\": {\"value\": [\n\"${file(x.y.z)}\"]}}}",
	}
	for name, config := range map[string]string{
		"unset": variable("v") + output("file(var.v)"), "caller": call("../modules/m"), "watched": call("../modules/m"), "json": "",
		"template": output(`templatefile("t", {p = x.y.z})`), "given": variable("v") + output("file(var.v)"),
		"default": variable("v", `default = "x"`) + output("file(var.v)"), "widened": output(`file("../d/${x.y.z}")`),
		"decoded": output(`file(jsondecode(file("../d/c.json")).p)`), "made": output("filemd5(data.archive_file.a.output_path)"),
		"listed": output(`[for f in fileset(".", "*.tf") : file(f)]`),
	} {
		content[name+"/m.tf"] = config + s3(name)
	}
	same(t, newFixture(t, content).catalog().UnknownPaths, "map[json/j.tf.json:3:[json] modules/m/m.tf:4:[caller] template/t:3:[template] unset/m.tf:4:[unset]]")
}
