package cli_test

import (
	"testing"

	"github.com/stepform/stepform/internal/api"
)

func TestWarningsAreShownWithAndWithoutChangesAndAPlanIsSearched(t *testing.T) {
	u := newUser(t, map[string]string{"a/terraform.tfvars": `sise = "large"`, "a/main.tf": `variable "size" { default = "small" }
resource "terraform_data" "dir" { input = "C:\\temp" }
resource "terraform_data" "size" { input = var.size }
check "capacity" {
  assert {
    condition     = var.size == "large"
    error_message = "Too small for production."
  }
}`})
	warnings := []string{"at check.capacity (a/main.tf:6)", "Too small for production.", `"sise"`}
	u.run(3, "run").has(warnings...)
	u.run(0, "show", "last", "--search", `C:\temp`).has("terraform_data.dir", "1 of 4 match").lacks("terraform_data.size")
	u.run(1, "show", "last", "--search", "x", "--json").has("cannot be used together")
	u.run(0, "run", "--yes").has(warnings...)

	u.run(0, "drift").has(warnings...)
	u.run(0, "show", "last").has(warnings...).has("No changes.")
	if got := document[api.Run](u.run(0, "show", "last", "--json")).Stacks[0].Warnings; got.Count() != 2 {
		t.Errorf("the warnings are %+v", got)
	}
	u.run(0, "drift", "--status").has("clean", "1 failed check and 1 warning: check.capacity")
}
