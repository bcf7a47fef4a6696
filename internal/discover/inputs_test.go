package discover

import (
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/stack"
)

// inputs returns the files that the stack envs/a reads, but for its main file.
func inputs(t *testing.T, f *fixture) string {
	s := must(Outside{}.discover(t.Context(), newBlobs(f.git), "HEAD", nil))
	i := slices.IndexFunc(s.found, func(f *found) bool { return f.Name == "envs/a" })
	says(t, s.found[i].Error+s.found[i].Held, "")
	var paths []string
	for _, g := range s.found[i].inputs {
		for _, entry := range g.entries {
			if path := s.tree.Entries[entry].Path; path != "envs/a/m.tf" {
				paths = append(paths, strings.Replace(path, "envs/a/", "./", 1))
			}
		}
	}
	return strings.Join(sorted(paths), " ")
}

func block(lines ...string) string {
	return "resource \"x\" \"y\" {\n" + strings.Join(lines, "\n") + "\n}\n"
}

func TestInputs(t *testing.T) {
	const variable = "variable \"v\" {\ndefault = \"../../d/a.json\"\n}\n"
	const all = "d/README.md d/a.json d/b.json d/c.sh d/sub/e.json"
	for name, c := range map[string]struct {
		config string
		extra  files
		want   string
	}{
		"own files": {"", files{
			"envs/a/.terraform.lock.hcl": "", "envs/a/run.sh": "", "envs/a/terraform.tfvars": "", "envs/a/unused.tfvars": "", "envs/a/tflint.hcl": "", "envs/a/.gitignore": "",
			"envs/a/a.tftest.hcl": "", "envs/a/terraform.tfstate": "", "envs/a/notes.md": "", "envs/a/readme.tf": "", "envs/.terraform-version": "1.9.0",
		}, "./.terraform.lock.hcl ./readme.tf ./run.sh ./terraform.tfvars envs/.terraform-version"},
		"a README that is read":  {output(`file("README.md")`), nil, "./README.md"},
		"hash functions":         {output(`[filesha256("../../d/a.json"), core::fileexists("../../d/c.sh")]`), nil, "d/a.json d/c.sh"},
		"locals":                 {"locals {\nd = \"${path.root}/../../d\"\nn = upper(\"x\") == \"X\" ? \"a\" : \"b\"\n}\n" + output(`file("${local.d}/${local.n}.json")`), nil, "d/a.json"},
		"format and join":        {output(`[file(format("%s/../../d/%s", path.module, "c.sh")), file(join("/", [dirname(dirname(path.cwd)), "d", "a.json"]))]`), nil, "d/a.json d/c.sh"},
		"directory's name":       {output(`file("../../d/${basename(abspath(path.root))}.json")`), nil, "d/a.json"},
		"lookup":                 {output(`file(lookup({k = "../../d/a.json"}, "k", "../../d/c.sh"))`), nil, "d/a.json"},
		"committed state":        {reader("local", `path = "../../d/a.json"`), nil, "d/a.json"},
		"either branch":          {output(`file(x.y.z ? "../../d/a.json" : "../../d/c.sh")`), nil, "d/a.json d/c.sh"},
		"computed name":          {output(`file("../../d/${x.y.z}.json")`), nil, "d/a.json d/b.json d/sub/e.json"},
		"computed entirely":      {output(`file("../../d/${x.y.z}")`), nil, "d/a.json d/b.json d/c.sh d/sub/e.json"},
		"computed then up":       {output(`file("../../d/sub/${x.y.z}/../c.sh")`), nil, "d/c.sh"},
		"computed root":          {output(`file("${x.y.root}/d/c.sh")`), nil, "d/c.sh"},
		"variable's default":     {variable + output("file(var.v)"), nil, "./files/f d/a.json"},
		"variable's file":        {variable + output("file(var.v)"), files{"envs/a/x.auto.tfvars": `v = "../../d/c.sh"`}, "./files/f ./x.auto.tfvars d/c.sh"},
		"elsewhere":              {output(`[file("~/.ssh/id.pub"), file("/d/a.json"), file("../../../d/a.json")]`), nil, ""},
		"for expression":         {output(`[for n in ["a", "b"] : file("../../d/${n}.json")]`), nil, "d/a.json d/b.json"},
		"for_each":               {block(`for_each = {k = {f = "../../d/c.sh"}}`, "a = file(each.value.f)"), nil, "d/c.sh"},
		"dynamic block":          {block(`dynamic "b" {`, `for_each = ["../../d/c.sh"]`, "iterator = i", "content {", "a = file(i.value)", "}", "}"), nil, "d/c.sh"},
		"fileset":                {block(`for_each = fileset("../../d", "*.{sh,md}")`), nil, "d/README.md d/c.sh"},
		"fileset upwards":        {output(`fileset(path.module, "../../d/**/e.*")`), nil, "d/sub/e.json"},
		"archive":                {block(`source_dir = "${path.module}/../../d"`, `output_path = "${path.module}/files/f"`), nil, all},
		"archive of each":        {block(`source_dir = "../../d/${x.y.z}"`), nil, "d/a.json d/b.json d/c.sh d/sub/e.json"},
		"remote module's source": {call("x/lambda/aws", `source_path = [{path = "../../d/sub"}]`), nil, "d/sub/e.json"},
		"command":                {block(`provisioner "local-exec" {`, `command = "sh ${path.module}/../../d/c.sh --in=files/f && cd ../.. && ls ${path.module}"`, "}"), nil, "./files/f d/c.sh"},
		"working directory":      {block(`program = ["sh", "d/c.sh"]`, `working_dir = "../.."`), nil, "d/c.sh"},
		"chart":                  {block(`chart = "files"`), nil, "./files/f"},
		"path in any argument":   {"locals {\np = \"../../d/c.sh\"\n}\n" + block("anything = [local.p]", `name = "files"`), nil, "d/c.sh"},
		"template that reads":    {output(`templatefile("files/f", {d = "../../d"})`), files{"envs/a/files/f": `${file("${d}/c.sh")} ${templatefile("files/f", {})}`}, "./files/f d/c.sh"},
		"module's own path":      {call("../../modules/m"), files{"modules/m/m.tf": output(`[file("${path.module}/t/x"), file("files/f")]`), "modules/m/t/x": "", "modules/m/t/y": ""}, "./files/f modules/m/m.tf modules/m/t/x"},
		"module's argument":      {call("../../modules/m", `src = "${path.module}/../../d"`), files{"modules/m/m.tf": block("source_dir = var.src")}, all + " modules/m/m.tf"},
		"module's output":        {call("../../modules/m") + output("file(module.m.o)"), files{"modules/m/m.tf": output(`"${path.module}/../../d/c.sh"`)}, "d/c.sh modules/m/m.tf"},
		"linked module":          {call("./m"), files{"envs/a/m": "-> ../../modules/m", "modules/m/m.tf": call("../n"), "modules/n/m.tf": ""}, "./m modules/m/m.tf modules/n/m.tf"},
		"link in a directory":    {block(`source_dir = "files"`), files{"envs/a/files/l": "-> ../../../d/sub", "d/sub/back": "-> ../sub"}, "./files/f ./files/l d/sub/back d/sub/e.json"},
		"overridden source":      {call("../../modules/m"), files{"envs/a/a_override.tf": call("../../modules/n"), "modules/m/m.tf": "", "modules/n/m.tf": ""}, "./a_override.tf modules/n/m.tf"},
		"source from a local":    {"locals {\nv = \"m\"\n}\n" + call("../../modules/${local.v}"), files{"modules/m/m.tf": ""}, "modules/m/m.tf"},
		"computed source":        {call("../../modules/${var.v}"), files{"modules/m/m.tf": ""}, "modules/m/m.tf"},
		"either source":          {"module \"m\" {\nsource = var.v ? \"../../modules/m\" : \"../../modules/n\"\n}\n", files{"modules/m/m.tf": "", "modules/n/m.tf": "", "modules/o/m.tf": ""}, "modules/m/m.tf modules/n/m.tf"},
		"optional attribute":     {"variable \"v\" {\ntype = map(object({p = optional(string, \"../../d/c.sh\")}))\n}\n" + output("file(var.v.k.p)"), nil, "./files/f d/c.sh"},
		"computed var file":      {output(`file("../../v/${x.y.z}")`), files{"v/a.tfvars": ""}, "v/a.tfvars"},
		"documentation":          {"", files{"envs/a/Readme": "", "envs/a/a.jpeg": ""}, ""},
		"JSON syntax": {"", files{
			"envs/a/j.tf.json": `{"module": [{"m": {"source": "../../modules/m"}}], "resource": {"x": {"//": "${file(\"files/f\")}", "y": {"a": [{"b": "${file(\"../../d/c.sh\")}"}]}}}}`, "modules/m/m.tf": "",
		}, "./j.tf.json d/c.sh modules/m/m.tf"},
		"settings": {"", files{
			"stepform.yaml": "stacks: [{match: envs/a, watch: [./d/sub/, 'd/*.sh', ../a/fil*], var_files: [/v.tfvars], backend_files: [b.tfbackend]}]", "v.tfvars": "", "envs/a/b.tfbackend": "",
		}, "./b.tfbackend ./files/f d/c.sh d/sub/e.json v.tfvars"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			content := files{"envs/a/m.tf": s3("a") + c.config, "envs/a/README.md": "", "envs/a/files/f": "", "envs/a/nested/m.tf": s3("nested")}
			for _, name := range strings.Fields(all) {
				content[name] = ""
			}
			for name, text := range c.extra {
				content[name] = text
			}
			same(t, inputs(t, newFixture(t, content)), c.want)
		})
	}
}

func TestSettingsSelectOnlyTheirStacks(t *testing.T) {
	t.Parallel()
	const config = "stacks:\n- {path: a, workspaces: [eu, us], var_files: ['{workspace}.tfvars'], backend_files: ['{workspace}.hcl']}\n"
	f := newFixture(t, files{"stepform.yaml": config, "a/m.tf": s3("a"), "a/eu.tfvars": "", "a/us.tfvars": "", "a/eu.hcl": "", "a/us.hcl": "", "m.tf": s3("root")})
	same(t, summary(f.change(files{"a/eu.tfvars": "x = 1"})), "a@eu")
	same(t, summary(f.change(files{"a/us.hcl": "region = 1"})), "a@us")
	same(t, summary(f.change(files{"stepform.yaml": "\ufeff# Comment\r\n" + strings.Replace(config, "path: a", "path: ./a/", 1)})), "")
	got := f.change(files{"stepform.yaml": config + "- {match: a@us, engine: opentofu}"})
	same(t, summary(got), "a@us")
	same(t, got.Changes[0].Because, "[stepform.yaml]")
}

func TestRevertRestoresTheFingerprint(t *testing.T) {
	t.Parallel()
	f := newFixture(t, files{"a/m.tf": resource + output(`fileset("../d", "*")`)})
	before := f.catalog().Stacks[0].Fingerprint
	same(t, summary(f.change(files{"d/new": ""})), "a")
	same(t, f.change(files{"d/new": gone}).Head.Stacks[0].Fingerprint, before)
}

func TestEachBlobIsLoadedOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t, files{"a/m.tf": resource, "b/m.tf": resource, "c/m.tf": "-> ../a/m.tf"})
	b := newBlobs(f.git)
	must(Outside{}.discover(t.Context(), b, "HEAD", nil))
	misses := b.misses
	same(t, summary(must(Outside{}.compare(t.Context(), b, "HEAD^", f.commit(files{"b/m.tf": output("1")})))), "b")
	same(t, b.misses-misses, 1)
	same(t, len(b.loaded), 3)
}

func TestRemovalsAndMoves(t *testing.T) {
	const two = "stacks: [{match: a, workspaces: [eu, us]}]"
	partial := backend("s3", `key = "a"`)
	for name, c := range map[string]struct {
		before, edit files
		want         string
	}{
		"same state":          {files{"a/m.tf": s3("a")}, files{"a": gone, "x/b/m.tf": s3("a") + resource}, "x/b<a"},
		"another state":       {files{"a/m.tf": s3("a")}, files{"a": gone, "b/m.tf": s3("b")}, "-a +b"},
		"kept state":          {files{"a/m.tf": resource}, files{"a": gone, "b/m.tf": resource}, "b<a"},
		"kept and different":  {files{"a/m.tf": resource}, files{"a": gone, "b/m.tf": output("1")}, "-a +b"},
		"kept and copied":     {files{"a/m.tf": resource}, files{"a": gone, "b/m.tf": resource, "c/m.tf": resource}, "-a +b +c"},
		"kept and deeper":     {files{"a/m.tf": call("../modules/m"), "modules/m/m.tf": ""}, files{"a": gone, "x/a/m.tf": call("../../modules/m")}, "x/a<a"},
		"no bucket, edited":   {files{"a/m.tf": partial}, files{"a": gone, "b/m.tf": partial + resource}, "b<a"},
		"no bucket, shared":   {files{"a/m.tf": partial, "c/m.tf": partial}, files{"a": gone, "b/m.tf": partial + resource}, "-a +b"},
		"no bucket, renamed":  {files{"a/m.tf": partial}, files{"a": gone, "b/m.tf": backend("s3", `key = "b"`)}, "-a +b"},
		"another server":      {files{"a/m.tf": s3("a")}, files{"a": gone, "b/m.tf": backend("s3", `bucket = "b"`, `key = "a"`, `endpoint = "x"`)}, "-a +b"},
		"moved and broken":    {files{"a/m.tf": s3("a")}, files{"a": gone, "b/m.tf": s3("a") + "x {{"}, "b<a"},
		"moved and held":      {files{"a/m.tf": s3("a")}, files{"a": gone, "b/m.tf": s3("a") + output("terraform.workspace")}, "b<a"},
		"moved to excluded":   {files{"a/m.tf": s3("a"), "stepform.yaml": "exclude: [old]"}, files{"a": gone, "old/a/m.tf": s3("a")}, ""},
		"moved to left out":   {files{"a/m.tf": s3("a")}, files{"a": gone, "x/templates/m.tf": s3("a")}, ""},
		"workspace dropped":   {files{"a/m.tf": s3("a"), "stepform.yaml": two}, files{"stepform.yaml": "stacks: [{match: a, workspaces: [eu]}]"}, "-a@us"},
		"dropped, unreadable": {files{"a/m.tf": s3("a"), "stepform.yaml": two}, files{"a/m.tf": "{", "stepform.yaml": "stacks: [{match: a, workspaces: [eu]}]"}, "a@eu"},
		"workspace excluded":  {files{"a/m.tf": s3("a"), "stepform.yaml": two}, files{"stepform.yaml": two + "\nexclude: [a@us]"}, ""},
		"workspaces unlisted": {files{"a/m.tf": s3("a") + output("terraform.workspace"), "stepform.yaml": two}, files{"stepform.yaml": gone}, "+a"},
		"workspaces listed":   {files{"a/m.tf": s3("a") + output("terraform.workspace")}, files{"stepform.yaml": two}, "+a@eu +a@us"},
		"excluded":            {files{"a/m.tf": s3("a")}, files{"stepform.yaml": "exclude: [a]"}, ""},
		"excluded and gone":   {files{"a/m.tf": s3("a")}, files{"a": gone, "stepform.yaml": "exclude: [a]"}, ""},
		"became a module":     {files{"a/m.tf": resource}, files{"b/m.tf": call("../a")}, "+b"},
		"first backend":       {files{"a/m.tf": resource}, files{"b/m.tf": s3("b")}, "+b"},
		"unreadable":          {files{"a/m.tf": s3("a"), "b/m.tf": s3("b")}, files{"a/m.tf": "<<<<<<< HEAD"}, "a"},
		"only a README left":  {files{"a/m.tf": s3("a"), "a/README.md": ""}, files{"a/m.tf": gone}, "-a"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := newFixture(t, c.before).change(c.edit)
			if same(t, summary(got), c.want); c.want == "" {
				says(t, got.Head.Warnings, "is no longer a stack")
			}
		})
	}
}

func TestRemovingACopyDestroysNothing(t *testing.T) {
	t.Parallel()
	got := newFixture(t, files{"a/m.tf": s3("a"), "copy/m.tf": s3("a")}).change(files{"copy": gone})
	same(t, summary(got), "-copy")
	says(t, got.Changes[0].Held, "still used by a")
}

func TestAMoveThatLeavesItsSettingsBehindDestroysNothing(t *testing.T) {
	for settings, config := range map[string]string{"workspaces: [eu]": s3("a"), "backend_config: {bucket: b, key: a}": backend("s3")} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, files{"a/m.tf": config, "stepform.yaml": "stacks: [{match: a, " + settings + "}]"})
			got := f.change(files{"a": gone, "b/m.tf": config}).Changes[0]
			same(t, got.Kind, stack.Removed)
			says(t, got.Held, "seems to have moved to b")
		})
	}
}

func TestWarningsAboutState(t *testing.T) {
	t.Parallel()
	f := newFixture(t, files{"a/m.tf": s3("a"), "b/m.tf": s3("b") + "check \"c\" {\n" + readsS3("a") + "}\n", "c/m.tf": s3("c")})
	got := f.change(files{"a": gone, "c/m.tf": s3("d")})
	same(t, summary(got), "-a c")
	says(t, got.Changes[0].Held, "")
	says(t, got.Head.Warnings, "a is removed, and b still reads its state")
	says(t, got.Head.Warnings, "c now uses the state s3:b/d: it is blocked until s3:b/c is migrated there")
}
