package differential

import (
	"fmt"
	"path"
	"strings"
)

// features are offered to each root module in this order. add reports whether one fitted.
var features = []struct {
	name    string
	percent int
	add     func(*repository, *root) bool
}{
	{"own backend", 40, ownBackend},
	{"workspaces", 20, workspaces},
	{"variables", 55, variables},
	{"inputs", 55, inputs},
	{"remote state", 70, remoteState},
	{"modules", 35, modules},
	{"overrides", 35, overrides},
	{"providers", 25, providers},
	{"provisioner", 35, provisioner},
	{"own files", 35, ownFiles},
	{"all files", 15, allFiles},
	{"attributes", 35, attributes},
	{"links", 35, links},
	{"computed paths", 40, computedPaths},
	{"decoded paths", 35, decodedPaths},
	{"odd names", 25, oddNames},
}

// base gives a root module resources to remove and to reorder, and outputs for others to read.
func (r *repository) base(s *root) {
	r.editable(s.in("main.tf"), `resource "terraform_data" "first" {
  input = "%s"
}
output "plain" {
  value = { word = terraform_data.first.output, list = [1, true] }
}
output "secret" {
  value     = "made-up-secret-%s"
  sensitive = true
}
`)
	second := func(body string) func() {
		return func() { r.put(s.in("second.tf"), "resource \"terraform_data\" \"second\" {\n"+body+"}\n") }
	}
	second("")()
	r.later("add depends_on in "+s.Path, second("  depends_on = [terraform_data.first]\n"))
	r.later("add create_before_destroy in "+s.Path, second("  lifecycle {\n    create_before_destroy = true\n  }\n"))
	r.later("remove a resource from "+s.Path, func() { delete(r.files, s.in("second.tf")) })
}

func ownBackend(r *repository, s *root) bool {
	s.ownBackend = true
	state, workspaces := path.Join(r.states, s.id+".tfstate"), path.Join(r.states, s.id)
	settings := fmt.Sprintf("    path          = %q\n    workspace_dir = %q\n", state, workspaces)
	if r.sometimes() {
		s.BackendConfig, settings = map[string]string{"path": state, "workspace_dir": workspaces}, ""
	}
	r.put(s.in(pick(r, "backend.tf", "backend.tf", "zzz_backend_override.tf")), "terraform {\n  backend \"local\" {\n"+settings+"  }\n}\n")
	return true
}

func workspaces(r *repository, s *root) bool {
	s.Workspaces = []string{pick(r, "default", "us"), "eu"}
	s.VarFiles = append(s.VarFiles, "regions/{workspace}.tfvars")
	for _, workspace := range s.Workspaces {
		r.editable(s.in("regions/"+workspace+".tfvars"), "region = \"%s\"\n")
	}
	r.data(s.in("regions/" + s.Workspaces[0] + ".txt"))
	r.data(s.in("regions/eu.txt"))
	r.observe(s, "workspace", `[var.region, terraform.workspace, file("regions/${terraform.workspace}.txt")]`)
	r.appendTo(s.in("workspace.tf"), "variable \"region\" {}\n")
	return true
}

// variables sets each of three in some of the places that can. Each value names a file.
func variables(r *repository, s *root) bool {
	names := []string{s.id + "_a", s.id + "_b", s.id + "_c"}
	value := func() string {
		word := r.word()
		r.put("values/"+word+".txt", word+"\n")
		return word
	}
	var declarations string
	for _, name := range names {
		declarations += fmt.Sprintf("variable %q {\n  default = %q\n}\n", name, value())
		switch r.IntN(3) {
		case 0:
			if s.Variables == nil {
				s.Variables = map[string]string{}
			}
			s.Variables[name] = value()
			r.later("change "+name+" in stepform.yaml", func() { s.Variables[name] = value() })
			r.later("edit the file that "+name+" names", func() { r.appendTo("values/"+s.Variables[name]+".txt", "more\n") })
		case 1:
			r.environment[name] = value()
			r.later("change TF_VAR_"+name, func() { r.environment[name] = value() })
			r.later("unset TF_VAR_"+name, func() { delete(r.environment, name) })
		}
	}
	for _, place := range []string{"terraform.tfvars", "terraform.tfvars.json", "a.auto.tfvars", "z.auto.tfvars.json", "given.tfvars", "/vars/" + s.id + ".tfvars.json"} {
		name, variable := s.in(place), pick(r, names...)
		if place[0] == '/' {
			name = place[1:]
		}
		format := pick(r, "%s = %q\n", "# Saved on Windows.\r\n%s = %q\r\n")
		if strings.HasSuffix(name, ".json") {
			format = "{%q: %q}\n"
		}
		write := func() { r.put(name, fmt.Sprintf(format, variable, value())) }
		switch automatic := strings.HasPrefix(place, "terraform.") || strings.Contains(place, ".auto."); {
		case r.IntN(3) > 0:
			if automatic && r.IntN(4) == 0 {
				r.later("add "+name, write)
			}
		case automatic:
			write()
			r.later("edit "+name, write)
			r.later("delete "+name, func() { delete(r.files, name) })
		default:
			write()
			s.VarFiles = append(s.VarFiles, place)
			r.later("edit "+name, write)
		}
	}
	r.observe(s, "variables", fmt.Sprintf(`[var.%s, var.%s, file("%s/${var.%s}.txt")]`, names[0], names[1], s.to("values"), names[2]))
	r.appendTo(s.in("variables.tf"), declarations)
	return true
}

func inputs(r *repository, s *root) bool {
	upstream := r.stacks()[0]
	if upstream.root == s {
		return false
	}
	name := strings.TrimSuffix(upstream.Path+"@"+upstream.workspace, "@")
	s.Inputs = map[string]input{"given": {name, "plain"}, "password": {name, "secret"}}
	if r.sometimes() {
		r.environment["given"] = `"loses"`
	}
	r.observe(s, "inputs", "var.given")
	r.appendTo(s.in("inputs.tf"), `variable "given" {
  type = any
}
variable "password" {
  sensitive = true
}
output "password" {
  value     = sha1(var.password)
  sensitive = true
}
`)
	return true
}

func remoteState(r *repository, s *root) bool {
	upstream := r.roots[0]
	if _, moved := r.files[upstream.in(lastOverride)]; upstream == s || upstream.ownBackend || len(upstream.Workspaces) > 0 || moved {
		return false
	}
	s.reads = upstream
	r.observe(s, "remote", "data.terraform_remote_state.upstream.outputs.plain")
	r.appendTo(s.in("remote.tf"), fmt.Sprintf("data \"terraform_remote_state\" \"upstream\" {\n  backend   = \"local\"\n  workspace = \"default\"\n  config    = { path = %q }\n}\n",
		s.to(upstream.in("terraform.tfstate"))))
	return true
}

// modules calls one that all root modules share, and that calls another.
func modules(r *repository, s *root) bool {
	r.editable("modules/outer/main.tf", `variable "file" {}
module "inner" {
  source = "../inner"
}
resource "terraform_data" "outer" {
  input = ["%s", file(var.file), module.inner.text, path.module]
}
`)
	r.editable("modules/inner/main.tf", `output "text" {
  value = templatefile("${path.module}/templates/text.tftpl", { word = "%s", dir = path.module })
}
`)
	r.editable("modules/inner/templates/text.tftpl", "%s ${word} ${file(\"${dir}/../../snippets/footer.md\")}\n")
	r.data("snippets/footer.md")
	r.data(s.in("docs/for-module.md"))
	source := "modules/outer"
	if r.sometimes() {
		source = "modules/linked"
		r.link(source, "modules/outer")
	}
	call := func(more string) func() {
		return func() {
			r.put(s.in("modules.tf"), fmt.Sprintf("module \"outer\" {\n  source = %q\n  count  = 2\n  file   = \"${path.root}/docs/for-module.md\"\n%s}\n", "./"+s.to(source), more))
		}
	}
	call("")()
	r.later("add depends_on to a module in "+s.Path, call("  depends_on = [terraform_data.first]\n"))
	r.later("remove a module from "+s.Path, func() { delete(r.files, s.in("modules.tf")) })
	return true
}

// lastOverride sorts after any name that a tool is likely to give its own.
const lastOverride = "zzzz_override.tf"

func overrides(r *repository, s *root) bool {
	r.data(s.in("overridden/first.txt"))
	r.observe(s, "overridden", "file(local.overridden)")
	r.appendTo(s.in("overridden.tf"), "locals {\n  overridden = \"overridden/first.txt\"\n}\n")
	for _, name := range []string{"a_override.tf.json", "override.tf", "zz_stepform_override.tf.json", "~_override.tf"} {
		target := "overridden/" + r.word() + ".txt"
		text := fmt.Sprintf("locals {\n  overridden = %q\n}\n", target)
		if strings.HasSuffix(name, ".json") {
			text = fmt.Sprintf("{\"locals\": {\"overridden\": %q}}\n", target)
		}
		if r.sometimes() {
			r.data(s.in(target))
			r.put(s.in(name), text)
			r.later("delete "+s.in(name), func() { delete(r.files, s.in(name)) })
		}
	}
	if !s.ownBackend && r.sometimes() {
		r.put(s.in(lastOverride), "terraform {\n  backend \"local\" {\n    path = \"moved.tfstate\"\n  }\n}\n")
	}
	return true
}

// providers packs a directory during the plan, and reads the archive during the apply.
func providers(r *repository, s *root) bool {
	r.data(s.in("src/handler.py"))
	r.files[s.in("src/bootstrap")] = file{text: "#!/bin/sh\n", executable: true}
	r.later("chmod -x "+s.in("src/bootstrap"), func() { r.put(s.in("src/bootstrap"), "#!/bin/sh\n") })
	r.later("add a file to "+s.in("src"), func() { r.put(s.in("src/lib/.new"), "new\n") })
	source := "${path.module}/src"
	if r.IntN(3) == 0 && s.Path != "." && s.Path != "envs/prod" {
		source = "${path.module}"
	}
	if r.IntN(4) > 0 {
		r.put(s.in(".terraform.lock.hcl"), r.lockFile)
	}
	write := func(provider string) func() {
		return func() {
			r.put(s.in("providers.tf"), fmt.Sprintf(`provider "null" {}
provider "null" {
  alias = "other"
}
data "archive_file" "code" {
  type        = "zip"
  source_dir  = %q
  output_path = "${path.module}/.build/code.zip"
  excludes    = [".terraform", ".terraform/**", ".build", ".build/**", "**/*.tfstate"]
}
resource "null_resource" "code" {
  provider = %s
  triggers = { hash = data.archive_file.code.output_md5 }
  provisioner "local-exec" {
    command = "git hash-object --no-filters .build/code.zip >> \"$HOME/%s/%s-zip\""
  }
}
`, source, provider, witnessDir, s.id))
		}
	}
	write("null")()
	r.later("use another provider configuration in "+s.Path, write("null.other"))
	return true
}

// provisioner notes what a script sees of Git and of the files. It takes
// no lock in .git, which a fileset beside it could list and then fail to find.
func provisioner(r *repository, s *root) bool {
	script := "scripts/" + s.id + ".sh"
	r.editable(script, `#!/bin/sh
echo %s
git rev-parse HEAD --show-prefix --is-inside-work-tree
git log -1 --format='%an %at'
git --no-optional-locks status --porcelain
git -c diff.autoRefreshIndex=false diff --stat HEAD
[ main.tf -nt "$HOME/`+oldFile+`" ] && echo "it has the time of the checkout"
[ -x main.tf ] || echo "it is not executable"
`)
	r.files[script] = file{text: r.files[script].text, executable: true}
	r.put(s.in("provisioner.tf"), fmt.Sprintf(`resource "terraform_data" "script" {
  triggers_replace = filemd5(%q)
  provisioner "local-exec" {
    command = "./%[1]s >> \"$HOME/%s/%s-script\" 2>&1"
  }
}
`, s.to(script), witnessDir, s.id))
	return true
}

const heldPath = "held"

// heldRoot adds a root module that Stepform must refuse to run.
func (r *repository) heldRoot() {
	s := &root{Path: heldPath, id: "held"}
	r.roots = append(r.roots, s)
	if r.readsAll || r.sometimes() {
		s.held = "reads `terraform.workspace`"
		r.observe(s, "workspace", "terraform.workspace")
		r.put(s.in("backend.tf"), "terraform {\n  backend \"s3\" {}\n}\n")
		return
	}
	s.held = "filter"
	r.put(s.in(".gitattributes"), "*.key filter=crypt\n")
	r.data(s.in("db.key"))
	r.observe(s, "key", `file("db.key")`)
}
