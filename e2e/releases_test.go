package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/text"
)

func TestEachReleaseOfTerraformGoesThroughARun(t *testing.T) {
	t.Parallel()
	for release, program := range testkit.Terraforms(t) {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			s, states := h.New(t, h.NoEngine), t.TempDir()
			check(t, os.Symlink(program, filepath.Join(s.Bin, "terraform")))
			s.Commit(h.Files{
				"stepform.yaml": `stacks:
  - {path: net, var_files: [big.tfvars], variables: {tags: '{team = "sre"}'}}
  - {path: app, workspaces: [eu], inputs: {net: {stack: net, output: value}}}
`,
				"net/terraform.tfvars": "size = 1\n",
				"net/big.tfvars":       "size = 3\n",
				"net/main.tf": `variable "size" { type = number }
variable "zones" { type = list(string) }
variable "tags" { type = map(string) }
variable "password" { sensitive = true }
resource "null_resource" "net" { triggers = { name = join("-", concat([var.size, var.tags.team], var.zones)), password = var.password } }
output "value" { value = null_resource.net.triggers.name }
`,
				"app/main.tf": fmt.Sprintf(`terraform {
  backend "local" { workspace_dir = %q }
}
variable "net" { type = string }
resource "null_resource" "app" { triggers = { name = "${var.net}-${terraform.workspace}" } }
output "value" { value = null_resource.app.triggers.name }
`, states),
			})
			shell := s.With(`TF_VAR_zones=["a", "b"]`, "TF_VAR_password=hunter2-pw")
			r := shell.Run(t, h.Waiting, "run")
			same(t, "the engine", r.Stack(t, "net").Engine, "terraform "+release)
			shown := s.Text(t, h.Done, "show", r.ID, "net").Output()
			h.Contains(t, shown, "3-sre-a-b", plan.Sensitive)
			shell.Run(t, h.Waiting, "approve", r.ID).Want(t, h.Stacks{"net": run.Applied, "app@eu": run.AwaitingApproval})
			// The first approval creates the workspace, which then gets a plan of its own.
			shell.Run(t, h.Waiting, "approve", r.ID)
			shell.Run(t, h.Done, "approve", r.ID).Want(t, all(run.Applied, "net", "app@eu"))
			parseState(t, readFile(t, filepath.Join(states, "eu", "terraform.tfstate"))).wantValue(t, "3-sre-a-b-eu")
			h.Lacks(t, shown+s.Log(t, r.ID), "hunter2-pw")
			shell.Run(t, h.Done, "drift").Want(t, all(run.Unchanged, "net", "app@eu"))
		})
	}
}

// posingAs is a site whose Terraform gives another version, and marks nothing in its JSON plan.
func posingAs(t *testing.T, release string) *h.Site {
	s := h.New(t, h.Terraform)
	s.WrapEngine(t, fmt.Sprintf(`ENGINE=%s
case $1 in
version) "$ENGINE" "$@" | sed 's/1\.3\.9/%s/' ;;
show) "$ENGINE" "$@" | sed -e 's/"terraform_version":"1\.3\.9"/"terraform_version":"%[2]s"/g' -e 's/sensitive/dropped/g' ;;
*) exec "$ENGINE" "$@" ;;
esac`, text.ShellQuote(testkit.Terraforms(t)["1.3.9"]), release))
	return s
}

func TestASecretThatTerraformLeavesUnmarkedIsHidden(t *testing.T) {
	t.Parallel()
	s := posingAs(t, "1.3.7")
	s.Commit(h.Files{
		"stepform.yaml": "policies: [policy]\n",
		"policy/main.rego": `package main
warn contains sprintf("%s has %s for %s", [r.address, r.change.after.triggers.user, r.change.after.triggers.password]) if { some r in input.resource_changes }
`,
		"db/main.tf": `variable "password" { sensitive = true }
resource "null_resource" "db" { triggers = { password = var.password, user = "admin" } }
`,
	})
	planned := s.With("TF_VAR_password=hunter2-pw").Text(t, h.Waiting, "run").Output()
	h.Contains(t, planned, "null_resource.db has "+plan.Withheld+" for "+plan.Sensitive, "Every value is hidden, because Terraform before 1.3.8")
	r := s.Run(t, h.Done, "approve", "last").Want(t, all(run.Applied, "db"))
	h.Lacks(t, planned+s.Text(t, h.Done, "show", r.ID, "--json").Output()+s.Log(t, r.ID), "hunter2-pw")
	h.Contains(t, s.Log(t, r.ID), "the engine's own diff follows", `"admin"`)
}

func TestATerraformThatIsTooOldIsRefused(t *testing.T) {
	t.Parallel()
	s := posingAs(t, "0.15.5")
	s.Commit(h.Files{"app/main.tf": `terraform { required_version = ">= 0.13" }` + "\n" + `output "a" { value = 1 }`})
	h.Contains(t, s.Text(t, h.Failed, "doctor").Output(), "is Terraform 0.15.5")
	h.Contains(t, s.Run(t, h.Failed, "run", "--yes").Stack(t, "app").Error, "is Terraform 0.15.5, and the oldest that Stepform runs is 1.0.0")

	s.Commit(h.Files{
		"stepform.yaml": "stacks: [{path: app, engine_version: 0.15.5}]\n",
		"file/main.tf":  `output "a" { value = 1 }`, "file/.terraform-version": "\ufeff0.14.11\r\n",
		"tool/main.tf": `output "a" { value = 1 }`, "tool/.tool-versions": "terraform 0.13\n",
		"own/main.tf": "output \"a\" { value = 1 }\nterraform { required_version = \">= 0.12, < 1.0\" }\n",
	})
	const why = " allows only Terraform before 1.0.0"
	h.Contains(t, s.Text(t, h.Failed, "validate").Output(), "found 4 errors",
		`stepform.yaml:1: "0.15.5"`+why, `file/.terraform-version:1: "0.14.11"`+why, `tool/.tool-versions:1: "~> 0.13.0"`+why, `own/main.tf:2: "< 1.0"`+why)
}
