package discover

import (
	"strings"
	"testing"
)

func TestToolFilesChooseTheEngine(t *testing.T) {
	t.Parallel()
	mise := func(line string) files { return files{"mise.toml": "[tools]\nnode = '22'\n" + line} }
	const both = "terraform 1.5.7\nopentofu 1.8.0"
	cases := map[string]struct {
		content     files
		want, fault string
	}{
		"above":    {nil, "terraform|1.6.0", ""},
		"others":   {files{toolVersions: "nodejs 22\nterraform-docs 0.1.0", "mise.toml": "[broken"}, "terraform|1.6.0", ""},
		"asdf":     {files{toolVersions: "\ufeff# Tools\r\nopentofu\t1.8.1 1.7.0 # New\r\n"}, "opentofu|1.8.1", ""},
		"system":   {files{toolVersions: "opentofu system"}, "opentofu|", ""},
		"series":   {mise(`terraform = "1.9"`), "terraform|~> 1.9.0", ""},
		"list":     {mise(`opentofu = [{version = "prefix:1"}, "1.7.0"]`), "opentofu|~> 1.0", ""},
		"backend":  {mise("[tools.'aqua:opentofu/opentofu']\nversion = 'v1.8.2'"), "opentofu|1.8.2", ""},
		"nested":   {files{".config/mise.toml": "tools.opentofu = 'latest'"}, "opentofu|", ""},
		"drop-in":  {files{".mise/conf.d/a.toml": "tools.terraform = '1.7.1'", ".mise/conf.d/b.toml": "tools.terraform = '1.7.2'"}, "terraform|1.7.2", ""},
		"mise-1st": {files{toolVersions: "terraform 1.7.1", ".mise.toml": "tools.terraform = '1.7.2'"}, "terraform|1.7.2", ""},
		"own-1st":  {files{toolVersions: both, ".opentofu-version": "1.9.0"}, "opentofu|1.9.0", ""},
		"decided":  {files{toolVersions: both, "x.tofu": ""}, "opentofu|1.8.0", ""},
		"set":      {files{toolVersions: both}, "terraform|1.5.7", ""},
		"pinned":   {files{toolVersions: "opentofu ref:main"}, "opentofu|1.8.5", ""},
		"both":     {files{toolVersions: both}, "|", "both terraform (both/.tool-versions:1) and opentofu (both/.tool-versions:2)"},
		"built":    {mise(`terraform = "ref:main"`), "terraform|", `built/mise.toml:3: "ref:main" does not name a release`},
		"number":   {mise(`terraform = 1.9`), "terraform|", "number/mise.toml:3: terraform needs a version"},
		"typo":     {files{toolVersions: "\nterraform 1.x"}, "terraform|", `typo/.tool-versions:2: "1.x" is not a version`},
		"broken":   {mise(`terraform = "1.9`), "|", "broken/mise.toml:3: "},
	}
	content := files{toolVersions: "terraform 1.6.0", "stepform.yaml": "stacks: [{path: set, engine: terraform}, {path: pinned, engine_version: 1.8.5}]"}
	for name, c := range cases {
		content[name+"/m.tf"] = resource
		for file, text := range c.content {
			content[name+"/"+file] = text
		}
	}
	catalog := newFixture(t, content).catalog()
	for name, c := range cases {
		s := must(catalog.Find(name))
		same(t, name+" "+s.Engine+"|"+s.Version, name+" "+c.want)
		says(t, s.Held+s.Error, c.fault)
	}
}

func TestOnlyTheEngineInAToolFileSelects(t *testing.T) {
	t.Parallel()
	const asdf, mise = "nodejs 20\nterraform 1.9.0\n", "[tools]\nnode = '20'\nopentofu = '1.9.0'\n"
	f := newFixture(t, files{toolVersions: asdf, "a/m.tf": resource, "b/m.tf": resource, "b/mise.toml": mise})
	edit := func(old, new string) *Comparison {
		return f.change(files{toolVersions: strings.Replace(asdf, old, new, 1), "b/mise.toml": strings.Replace(mise, old, new, 1)})
	}
	same(t, summary(edit("20", "22")), "")
	got := edit("1.9.0", "1.9.1")
	same(t, summary(got), "a b")
	same(t, append(got.Changes[0].Because, got.Changes[1].Because...), "[.tool-versions b/mise.toml]")
}
