package discover

import (
	"archive/zip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestUncommittedFilesThatTheEngineWouldLoad(t *testing.T) {
	t.Parallel()
	const leftovers = ".terraform/modules/m/m.tf .terraform.lock.hcl terraform.tfstate terraform.tfstate.d/eu/terraform.tfstate.backup tfplan a.tfplan "
	cases := map[string]struct{ config, loaded, harmless string }{
		"values":    {"", "a.auto.tfvars.json terraform.tfvars", leftovers + "dev.tfvars m.tf~ #m.tf# .m.tf .m.tf.swp notes.txt sub/x.tf"},
		"config":    {"", "override.tf x.tf.json x.tofu", ""},
		"terraform": {"", "", "x.tofu"},
		"module":    {call("./m"), "m/x_override.tf", "m/terraform.tfvars"},
		"settings":  {"", "b.hcl v.tfvars", ""},
		"file":      {output(`[fileexists("a"), templatefile("t", {})]`), "a b", "c"},
		"set":       {output(`fileset(path.module, "p/*.json")`), "p/a.json", "p/a.txt p/q/a.json"},
		"computed":  {output(`fileset("p/${x.y.z}", "*.json")`), "p/q/a.json", "p/q/a.txt"},
		"variable":  {variable("v", `default = "a"`) + output(`file("p/${var.v}")`), "p/a", "p/b"},
		"shell":     {variable("s", `default = "a"`) + output(`try(file("p/${var.s}"), "")`), "p/q", "p/a"},
		"unknown":   {output(`try(file("p/${x.y.z}.local"), "")`), "p/q.local", "p/q.txt"},
		"git":       {output(`[file("../.git/HEAD"), fileset("../.git", "refs/**")]`), "", ""},
		"decoded":   {output(`file(jsondecode(file("t")).p)`), "a", "b"},
		"archive": {
			block("source_dir = path.module", `output_path = "${path.module}/out.zip"`, `excludes = ["cache", "**/*.pyc"]`) + output(`filemd5("out.zip")`),
			"src/a.py", leftovers + "out.zip cache/a src/a.pyc",
		},
		"generated": {"resource \"local_file\" \"f\" {\nfilename = \"made\"\n}\n" + output(`file("made")`), "", "made"},
	}
	content := files{
		".gitignore": "*.tfvars\n", "module/m/m.tf": "", "file/t": `${file("b")}`, "decoded/t": `{"p": "a"}`,
		"stepform.yaml": "stacks: [{path: terraform, engine: terraform}, {path: settings, var_files: [v.tfvars], backend_files: [b.hcl]}]",
	}
	for name, c := range cases {
		content[name+"/m.tf"] = s3(name) + c.config
	}
	f := newFixture(t, content)
	for name, c := range cases {
		for file := range strings.FieldsSeq(c.loaded + " " + c.harmless) {
			f.Write(files{name + "/" + file: ""})
		}
	}
	plan := must(os.Create(filepath.Join(f.Dir, "archive", "saved")))
	zipped := zip.NewWriter(plan)
	must(zipped.Create("tfplan"))
	same(t, []error{zipped.Close(), plan.Close()}, []error{nil, nil})

	outside := Outside{Shell: map[string]string{"s": "q"}}
	want := must(outside.Stacks(t.Context(), f.git, "HEAD"))
	outside.WorkingCopy.Dir = f.Dir
	got := must(outside.Stacks(t.Context(), f.git, "HEAD"))
	advice := got.Uncommitted
	// The search changes nothing else of the catalog.
	want.Uncommitted = advice
	same(t, got, want)
	for name, c := range cases {
		if c.loaded == "" {
			says(t, advice[name], "")
		} else {
			says(t, advice[name], "would load "+name+"/"+strings.ReplaceAll(c.loaded, " ", ", "+name+"/")+", which")
		}
	}
}

func TestALaterCommitsFilesAreCommitted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, files{"a/m.tf": resource})
	head := f.commit(files{"a/new.tf": ""})
	same(t, len(must(Outside{WorkingCopy: WorkingCopy{Dir: f.Dir, Head: head}}.Stacks(t.Context(), f.git, "HEAD^")).Uncommitted), 0)
}
