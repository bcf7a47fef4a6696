package registry

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stepform/stepform/internal/archive"
)

func filesOf(texts map[string]string) archive.Module {
	files := archive.Module{}
	for name, text := range texts {
		files[name] = archive.ModuleFile{Content: []byte(text)}
	}
	return files
}

func TestDescribe(t *testing.T) {
	got, err := describe(filesOf(map[string]string{
		"readme.md":     "\ufeff# Hi",
		"a_override.tf": `variable "size" { default = 3 }`,
		"main.tf": "\ufeff" + strings.ReplaceAll(`variable "name" {
  type        = list(string)
  description = <<-EOT
    Its name.
  EOT
}
variable "size" { description = "How many" }
variable "key" {
  default   = "hunter2"
  sensitive = true
}
module "part" { source = "./part" }
`, "\n", "\r\n"),
		"more.tf.json":     `{"variable": {"tags": {"type": "map(string)", "default": {"a": 1}}}, "output": {"id": {"value": 1, "description": "The id", "sensitive": true}}}`,
		"part/main.tf":     `variable "inner" {}` + "\n" + `module "up" { source = "../" }`,
		"examples/main.tf": `module "elsewhere" { source = "../../other" }`,
	}))
	want := Manual{Readme: "# Hi", Outputs: []Output{{Name: "id", Description: "The id", Sensitive: true}}, Inputs: []Input{
		{Name: "key", Sensitive: true},
		{Name: "name", Type: "list(string)", Description: "Its name.", Required: true},
		{Name: "size", Description: "How many", Default: "3"},
		{Name: "tags", Type: "map(string)", Default: `{"a": 1}`},
	}}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestDescribeRefusesWhatNoEngineCouldLoad(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"README.md", "", "no .tf"},
		{"main.tf", "\nvariable {", "main.tf:2"},
		{"main.tf", `variable "a b" {}`, "not a valid name"},
		{"main.tf", `module "m" { source = "./a/../../common" }`, "outside the module"},
		{"main.tf", "a = " + strings.Repeat("(", 1000), "too deeply"},
		{"main.tf", "a = " + strings.Repeat("!", 10000), "too deeply"},
		{"main.tf", strings.Repeat("#", maxConfiguration+1), "512 KiB"},
		{"main.tf.json", strings.Repeat("[", 20000), "depth"},
	} {
		if _, err := describe(filesOf(map[string]string{c.name: c.text})); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40s: got %v, want %q", c.text, err, c.want)
		}
	}
}
