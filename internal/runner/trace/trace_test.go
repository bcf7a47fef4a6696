package trace

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/plan"
)

func configured(t *testing.T, facts Facts, files map[string]string) *Tracer {
	dir := t.TempDir()
	for name, text := range files {
		file := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return New(dir, facts)
}

var sample = map[string]string{
	".terraform/modules/modules.json": `{"Modules": [{"Key": "", "Dir": "."}, {"Key": "one", "Dir": "child"}, {"Key": "many", "Dir": "child"}]}`,
	"child/main.tf": `
variable "a" {}
variable "b" { default = "plain" }
output "a" { value = var.a }
output "b" { value = var.b }`,
	"json.tf.json": `{"locals": {"json": {"secret": "${upper(var.token)}", "plain": 1}},
"resource": {"cloud_app": {"json": {"dynamic": {"env": {"for_each": "${local.users}", "content": {"name": "${env.key}", "value": "${env.value.password}"}}}}}}}`,
	"main.tf": `
variable "marked" { sensitive = true }
variable "token" {}
variable "plain" {}
variable "copied" {}
locals {
  users = { ana = { password = var.token, role = "admin" } }
}
resource "terraform_data" "box" { input = { secret = var.marked, plain = 1 } }
resource "cloud_db" "main" {
  name     = "db"
  password = var.copied
}
resource "cloud_app" "kept" {
  name = "a"
  lifecycle { ignore_changes = [name] }
}
resource "cloud_app" "keyed" { for_each = toset([var.token]) }
resource "cloud_app" "users" {
  for_each = local.users
  role     = each.value.role
  dynamic "login" {
    for_each = [each.value]
    iterator = it
    content { password = it.value.password }
  }
}
data "terraform_remote_state" "db" {}
provider "sky" {
  project = lower(var.marked)
  region  = var.marked
  default_tags { tags = { pin = "cc${var.marked}", team = "a" } }
}
resource "sky_queue" "q" { region = "north" }
module "one" {
  a = var.token
}
module "many" {
  count = 2
  a     = module.one.b
  b     = module.one.a
}
`,
}

var sampleFacts = Facts{
	Variables: []string{"token"}, Remote: map[string][]string{"data.terraform_remote_state.db": {"password"}},
	Marks: map[string]plan.Origin{"cloud_db.main": {Keys: map[string]plan.Origin{"password": {Source: plan.Marked}}}},
}

func TestOrigins(t *testing.T) {
	for want, expressions := range map[plan.Source][]string{
		plan.Public: {
			`"web-${var.plain}"`, `local.users.ana.role`, `keys(local.users)`, `[for name, user in local.users : "${name} ${user.role}"]`,
			`merge(local.users.ana, { team = "a" }).role`, `lookup(local.users[var.plain], "role", "none")`, `var.token != "" ? "on" : "off"`,
			`terraform_data.box.output.plain`, `terraform_data.box.id`, `cloud_db.main.name`, `cloud_app.users["ana"].role`, `module.one.b`, `module.many[0].a`,
			`[for user in flatten([for n in [1] : values(local.users)]) : user.role]`, `local.json.plain`, `sky_queue.q.region`, `cloud_app.json.env[0].name`,
		},
		plan.Outside: {`sky_queue.q.tags_all.team`, `file("a")`, `cloud_app.kept.name`, `var.copied`, `data.terraform_remote_state.db.outputs.host`},
		plan.Near:    {`cloud_db.main.arn`, `nonsensitive(var.marked)`, `cloud_app.users["ana"].id`},
		plan.Marked:  {`var.marked`, `sensitive(var.plain)`, `cloud_db.main.password`, `terraform_data.box.input.secret`},
		plan.Unmarked: {
			`sky_queue.q.tags_all.pin`, `sky_queue.q.project`,
			`var.token`, `sha1(var.token)`, `var.token == "a" ? 1 : 2`, `{ a = 1 }[var.token]`, `"%{for user in local.users}${user.password}%{endfor}"`,
			`terraform_data.box.output.secret`, `terraform_data.box[*].output`, `values(local.users)[*].password`, `merge([local.users.ana]...).password`,
			`data.terraform_remote_state.db.outputs.password`, `data.terraform_remote_state.db.outputs[var.plain]`, `keys(cloud_app.keyed)`,
			`cloud_app.users["ana"].login[0].password`, `module.one.a`, `module.many[1].b`, `module.many[*].b`, `jsonencode(module.one)`,
			`local.json.secret`, `cloud_app.json.env[0].value`, `keys({ (var.token) = 1 })`,
		},
	} {
		files := map[string]string{}
		for name, text := range sample {
			files[name] = text
		}
		for i, expression := range expressions {
			files["outputs.tf"] += fmt.Sprintf("output \"o%d\" { value = %s }\n", i, expression)
		}
		tracer := configured(t, sampleFacts, files)
		for i, expression := range expressions {
			if got := tracer.Planned(fmt.Sprint("output.o", i)).Flat().Source; got != want {
				t.Errorf("%s has the source %d, want %d", expression, got, want)
			}
		}
	}
}

func TestSecretsAreRememberedWithoutTheConfiguration(t *testing.T) {
	tracer := configured(t, sampleFacts, sample)
	paths := tracer.Paths()
	if !slices.Contains(paths, "cloud_app.users\tlogin\t#\tpassword") || strings.Contains(fmt.Sprint(paths), "role") {
		t.Errorf("the paths are %q", paths)
	}
	later := configured(t, Facts{Stored: paths.Moved(`cloud_app.users["ana"]`, "cloud_app.ana")}, nil)
	if stored := later.Stored("cloud_app.ana"); !stored.At("login").Item().At("password").Secret() || stored.At("role").Secret() {
		t.Errorf("what is stored is %+v", stored)
	}
	for _, tracer := range []*Tracer{tracer, later} {
		if got := tracer.Address(`cloud_app.keyed["s"]`) + tracer.Address(`cloud_app.users["ana"]`); got != `cloud_app.keyed[(sensitive value)]cloud_app.users["ana"]` {
			t.Errorf("the addresses are %s", got)
		}
	}

	var many plan.SecretPaths
	for i := range 5000 {
		many = append(many, fmt.Sprintf("cloud_app.a\ttags\tkey%d", i))
	}
	if bounded := many.With(nil); len(bounded) != 1 || !bounded.Origins()("cloud_app.a").At("tags").At("key7").Secret() {
		t.Errorf("too many paths became %.200q", bounded)
	}
}

func FuzzAnyConfigurationIsRead(f *testing.F) {
	f.Add(sample["main.tf"], sample["json.tf.json"])
	f.Add("locals {\n a = local.b\n b = [local.a, resource, module.x[0], lookup()]\n}\nresource \"a\" {\n dynamic {\n}\n}\nvariable {\n}\noutput \"o\" { value = local.a", `{"resource": [1, {"a": null}]`)
	f.Fuzz(func(t *testing.T, native, json string) {
		tracer := configured(t, sampleFacts, map[string]string{"main.tf": native, "a.tf.json": json, "a.auto.tfvars": native})
		tracer.Values(map[string]string{"TF_VAR_token": native}, nil)
		for line := range 40 {
			tracer.At("main.tf", line, "").Of("local.a")
			tracer.At("a.tf.json", line, "")
		}
		if paths := tracer.Paths(); !slices.IsSorted(paths) {
			t.Errorf("the paths are %q", paths)
		}
	})
}
