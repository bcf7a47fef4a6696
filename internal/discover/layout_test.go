package discover

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/stack"
)

func TestWhatIsLeftOutAndWhy(t *testing.T) {
	t.Parallel()
	c := newFixture(t, files{
		"stepform.yaml":  "exclude: [sandbox, 'old/*', ws@us]\nstacks: [{path: ./examples/live/}, {path: ws, workspaces: [default, eu, us]}, {match: envs/prdo}]",
		"envs/prod/m.tf": s3("prod") + call("../../lib"), "envs/test/m.tf": s3("test"), "envs/test/a.tftest.hcl": "", "ws/m.tf": s3("ws"),
		"api/test/m.tf": s3("api-test"), "lib/m.tf": s3("lib"), "modules/idle/m.tf": resource, "templates/new/m.tf": s3("prod"),
		"examples/live/m.tf": resource, "examples/demo/m.tf": s3("demo"), "x/fixtures/y/m.tf": resource, "scratch/m.tf": resource,
		"envs/prod/tests/setup/m.tf": resource, "db/test/m.tf": s3("db"), "db/test/db_test.go": "",
		"sandbox/a/b/m.tf": s3("sandbox"), "old/a/m.tf": s3("old"), "hidden/.m.tf": s3("hidden"), "envs/tests/m.tf": s3("tests"),
	}).catalog()
	same(t, names(c), "api/test envs/prod envs/test envs/tests examples/live ws ws@eu")
	for name, want := range map[string]string{
		"lib": "envs/prod/m.tf calls it as a module", "modules/idle": "named modules", "templates/new": "named templates",
		"examples/demo": "named examples", "x/fixtures/y": "named fixtures", "scratch": "no backend, and other directories do",
		"envs/prod/tests/setup": "test harness", "db/test": "test harness", "sandbox/a/b": `excludes "sandbox"`, "old/a": `excludes "old/*"`,
		"ws@us": `excludes "ws@us"`, "ws@asia": "are ws, ws@eu", "envs/prdo": `did you mean "envs/prod"?`, "prod": `did you mean "envs/prod"?`,
		"hidden": `unknown stack "hidden"`,
	} {
		_, err := c.Find(name)
		says(t, err, want)
	}
	for typed, want := range map[string]string{"./envs/prod/": "envs/prod", ` envs\prod`: "envs/prod", "ws/@eu": "ws@eu", "ws@default": "ws"} {
		same(t, must(c.Find(typed)).Name, want)
	}
	says(t, c.Warnings, `stepform.yaml:2: "envs/prdo" names no stack: did you mean "envs/prod"?`)
}

func TestRepositoryWithoutBackends(t *testing.T) {
	t.Parallel()
	c := newFixture(t, files{
		"m.tf": resource, "envs/test/m.tf": call("../../lib"), "lib/m.tf": resource, "out/m.tf": output("1"), "vars/m.tf": `variable "x" {}`,
		"test/setup/m.tf": resource, "svc/test/m.tf": resource, "svc/prod/m.tf": resource, "examples/a/m.tf": s3("a"),
		"out/a.tftest.hcl": "", "out/testing/setup/m.tf": resource, "svc/testing/m.tf": resource,
	}).catalog()
	same(t, names(c), ". envs/test out svc/prod svc/test svc/testing")
	same(t, c.Stacks[0].State, stack.State{Key: "kept:terraform.tfstate", Kept: true, LocalPath: "terraform.tfstate"})
}

func TestHeldAndFailed(t *testing.T) {
	t.Parallel()
	type outcome struct{ config, held, fault string }
	cases := map[string]outcome{
		"fine":       {config: s3("fine")},
		"workspace":  {config: s3("ws") + call("../modules/ws"), held: "modules/ws/m.tf reads terraform.workspace: list"},
		"configured": {config: s3("configured") + output("terraform.workspace")},
		"kept":       {config: backend("local") + output("terraform.workspace")},
		"odd\x1b":    {config: s3("odd"), held: "cannot be shown"},
		"cloud":      {config: "terraform {\ncloud {}\n}", held: "cloud backend"},
		"remote":     {config: backend("remote"), held: "remote backend"},
		"twin1":      {config: s3("env:/eu/configured2"), held: "same state as configured2@eu"},
		"away":       {config: backend("local", `path = "../../x.tfstate"`), held: "leaves the repository"},
		"outside":    {config: s3("outside") + call("../../m"), held: `outside/m.tf:8: module "m" is outside the repository`},
		"linked":     {config: s3("linked"), held: "linked/x.tf, which a symlink leads out of the repository"},
		"lfs":        {config: s3("lfs") + output(`filemd5("f.zip")`), held: "lfs/f.zip, which is in Git LFS"},
		"missing":    {config: s3("missing") + call("../nope"), fault: `missing/m.tf:8: module "m": the directory nope is not in`},
		"loop":       {config: s3("loop") + call("../modules/loop"), fault: "leads back here"},
		"deep":       {config: s3("deep") + call("../modules/d0"), fault: "deeper than the limit of 64"},
		"wide":       {config: s3("wide") + call("../modules/w0"), fault: "more module calls than the limit"},
		"large":      {config: strings.Repeat("#\n", stack.MaxFileSize/2+1), fault: "large/m.tf:1: the file is larger than the limit of 8 MiB"},
		"nested":     {config: output(strings.Repeat("(", 9000)), fault: "brackets nest"},
		"syntax":     {config: "\n\nlocals {\n  a = \n" + s3("syntax") + call("../lib"), fault: "syntax/m.tf:4: Invalid expression"},
		"caller":     {config: s3("caller") + call("../modules/bad"), fault: "modules/bad/m.tf.json:2: "},
		"vars":       {config: s3("vars"), fault: "vars/terraform.tfvars:1: "},
		"novars":     {config: s3("novars"), fault: "var file novars/all.tfvars is not in the repository: for a path from the repository's root, write /all.tfvars"},
		"dangling":   {config: s3("dangling"), fault: "dangling/x.tf is a symlink to nope.tf"},
		"circular":   {config: s3("circular"), fault: "circular/x.tf is a symlink"},
		"utf16":      {config: "\xff\xfe#\x00", fault: "utf16/m.tf:1: the file is UTF-16"},
		"typo":       {config: s3("typo"), fault: `stepform.yaml:5: depends_on: "fnie" names no stack: did you mean "fine"?`},
	}
	content := files{
		"stepform.yaml": `stacks:
- {match: configured, workspaces: [default]}
- {match: configured2, workspaces: [eu, us]}
- {match: novars, var_files: [all.tfvars]}
- {match: typo, depends_on: [fnie]}`,
		"configured2/m.tf": s3("configured2"), "modules/ws/m.tf": output(`"x-${terraform.workspace}"`), "modules/loop/m.tf": call("./"),
		"modules/bad/m.tf.json": "{\n\"a\" 1}", "lib/m.tf": s3("lib"), "vars/terraform.tfvars": "a = ", "all.tfvars": "",
		"linked/x.tf": "-> ../../x.tf", "dangling/x.tf": "-> ../nope.tf", "circular/x.tf": "-> x.tf",
		".gitattributes": "*.zip filter=lfs -text", "lfs/f.zip": "pointer",
	}
	for name, c := range cases {
		content[name+"/m.tf"] = c.config
	}
	for i := range MaxModuleDepth + 1 {
		next := call(fmt.Sprintf("../w%d", min(i+1, 16)))
		content[fmt.Sprintf("modules/d%d/m.tf", i)] = call(fmt.Sprintf("../d%d", i+1))
		content[fmt.Sprintf("modules/w%d/m.tf", i)] = next + strings.Replace(next, `"m"`, `"n"`, 1)
	}
	content["modules/w16/m.tf"] = resource
	catalog := newFixture(t, content).catalog()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			s := must(catalog.Find(name))
			says(t, s.Held, c.held)
			says(t, s.Error, c.fault)
		})
	}
	says(t, must(catalog.Find("configured2@eu")).Held, "same state as twin1")
	says(t, must(catalog.Find("configured2@us")).Held, "")
	says(t, catalog.LeftOut, "syntax/m.tf calls it as a module")
}

func TestTerragrunt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, files{"live/terragrunt.hcl": "inputs = {}", "live/a/terragrunt.hcl": "include {}\nterraform {\nsource = get_env(\"CI\") ? \"git::x\" : \"../..//lib\"\n}", "lib/m.tf": resource, "idle/m.tf": resource})
	got := f.change(files{"lib/data/x.json": "1", "live/terragrunt.hcl": ""})
	same(t, names(got.Head), "live/a")
	same(t, summary(got), "live/a")
	same(t, got.Changes[0].Because, "[lib/data/x.json live/terragrunt.hcl]")
	says(t, got.Changes[0].Held, "Terragrunt unit")
	same(t, got.Head.Stacks[0].State, stack.State{})
}

func TestSubmodule(t *testing.T) {
	t.Parallel()
	f := newFixture(t, files{"a/m.tf": s3("a") + call("../sub/m"), "b/m.tf": s3("b") + output(`file("../sub/x")`), "c/m.tf": s3("c"), "sub/s/m.tf": s3("s")})
	f.Git("rm", "-rq", "sub")
	f.Git("update-index", "--add", "--cacheinfo", "160000,"+f.Git("rev-parse", "HEAD")+",sub")
	f.Git("commit", "-qm", "Use a submodule")
	got := must(Compare(t.Context(), f.git, "HEAD^", "HEAD"))
	same(t, summary(got), "a b")
	for _, change := range got.Changes {
		says(t, change.Held, "needs the Git submodule sub")
	}
	says(t, got.Head.Warnings, "sub/s is no longer a stack")
}

func TestErrorsOfTheWhole(t *testing.T) {
	var many []string
	for i := range stack.MaxStacks {
		many = append(many, fmt.Sprint("w", i))
	}
	for want, edit := range map[string]files{
		`stepform.yaml:1: unknown key "exlude": did you mean "exclude"?`: {"stepform.yaml": "exlude: []"},
		"depends_on has a cycle: b -> c -> b":                            {"stepform.yaml": "stacks: [{match: '[ac]', depends_on: [b]}, {match: b, depends_on: [c]}]"},
		"depends_on has a cycle: a -> a":                                 {"stepform.yaml": "stacks: [{match: a, depends_on: [a]}]"},
		"has 10002 stacks, and the limit is 10000":                       {"stepform.yaml": "stacks: [{match: a, workspaces: [" + strings.Join(many, ",") + "]}]"},
		"rename it to stepform.yaml":                                     {"stepform.yml": ""},
	} {
		f := newFixture(t, files{"a/m.tf": resource, "b/m.tf": resource, "c/m.tf": resource})
		good, bad := f.Git("rev-parse", "HEAD"), f.commit(edit)
		_, err := Compare(t.Context(), f.git, good, bad)
		says(t, err, want)
		if _, err := Compare(t.Context(), f.git, bad, good); err != nil {
			t.Errorf("the change that mends it failed: %v", err)
		}
	}
}

func TestEngine(t *testing.T) {
	t.Parallel()
	requires := func(v string) string { return "terraform {\nrequired_version = \"" + v + "\"\n}\n" + resource }
	c := newFixture(t, files{
		"stepform.yaml": "stacks: [{match: pin/set, engine_version: 1.8.0}, {match: 'dual/t*', engine: terraform}, {match: dual/o, engine: opentofu}]",
		"plain/m.tf":    requires(">= 1.5") + call("../modules/a"), "modules/a/m.tf": requires("< 2, >= 1.5"), "modules/a/m.tofu": requires(">= 1.7"),
		"pin/.terraform-version": "\ufeffv1.9.8\r\n", "pin/a/m.tf": requires(">= 1"), "pin/set/m.tf": resource,
		"pin/b/.opentofu-version": "latest:^1.8\n", "pin/b/m.tf": resource, "pin/c/m.tofu": resource,
		"pin/d/.terraform-version": "latest", "pin/d/m.tf": requires("1.0.0"), "pin/d/override.tf": requires("1.1.0"),
		"tofu/m.tf": call("../modules/o"), "modules/o/m.tofu": requires(">= 1.8"),
		"dual/t/m.tf": call("../../modules/a"), "dual/o/m.tf": call("../../modules/a"), "dual/t2/m.tofu": resource,
		"both/m.tf": resource, "both/.terraform-version": "1.5.7", "both/.opentofu-version": "1.8.0",
		"bad/m.tf": resource, "bad/.terraform-version": "# Pinned\nnewest",
	}).catalog()
	for name, want := range map[string]string{
		"plain": "|>= 1.5, < 2", "pin/a": "terraform|1.9.8, >= 1", "pin/set": "terraform|1.8.0", "pin/b": "opentofu|~> 1.8.0", "pin/c": "opentofu|",
		"pin/d": "terraform|1.1.0", "tofu": "opentofu|>= 1.8", "dual/t": "terraform|< 2, >= 1.5", "dual/o": "opentofu|>= 1.7",
	} {
		s := must(c.Find(name))
		same(t, name+" "+s.Engine+"|"+s.Version+s.Held+s.Error, name+" "+want)
	}
	says(t, must(c.Find("both")).Held, "both both/.terraform-version and both/.opentofu-version")
	says(t, must(c.Find("bad")).Error, `bad/.terraform-version:2: "newest" is not a version`)
	says(t, must(c.Find("dual/t2")).Held, "only .tofu files")
}

func TestSeriesOfAVersionFile(t *testing.T) {
	for expression, want := range map[string]string{`^1\.5\.[0-9]+$`: "~> 1.5.0", "^1.8.*": "~> 1.8.0", "^1": "~> 1.0", "^0.1[0-9]": "~> 0.0"} {
		same(t, seriesOf(expression), want)
	}
}

func TestARootStaysAStackWhateverItsOwnTrialsAreCalled(t *testing.T) {
	t.Parallel()
	f := newFixture(t, files{
		"a/m.tf": s3("a"), "a/example/m.tf": call(".."), "b/m.tf": s3("b"), "b/e2e/basic/m.tf": call("../.."),
		"shared/m.tf": s3("shared"), "shared/demo/m.tf": s3("demo") + call(".."),
	})
	same(t, names(must(Outside{}.Stacks(t.Context(), f.git, "HEAD"))), "a b shared/demo")
}
