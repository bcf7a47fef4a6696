package runner

import (
	"reflect"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

func TestWarningsAndErrorsAreReportedAsData(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("terraform.tfvars", "sise = 1\n")
		r.write("main.tf", `variable "size" { default = 2 }
resource "terraform_data" "a" {
  provisioner "local-exec" { command = "exit 3" }
}
check "small" {
  assert {
    condition     = var.size < 2
    error_message = "It is too large."
  }
}
`)
		planned := r.plan()
		warnings := planned.Result().Warnings.List
		failedCheck := plan.Diagnostic{
			Severity: plan.SeverityWarning, Summary: "Check block assertion failed", Detail: "It is too large.",
			Address: "check.small", File: "envs/app/main.tf", Line: 7,
		}
		if len(warnings) != 2 || warnings[0].Summary != "Value for undeclared variable" || warnings[1] != failedCheck {
			r.Fatalf("the warnings are %+v", warnings)
		}
		r.has(string(planned.Object(job.ObjectSummary)), `"address":"check.small"`)

		errors := r.run(r.addApply(planned), job.Failed).Result().Errors
		want := plan.Diagnostics{List: []plan.Diagnostic{{
			Severity: plan.SeverityError, Summary: "local-exec provisioner error", Detail: "Error running command 'exit 3': exit status 3. Output:",
			Address: "terraform_data.a", File: "envs/app/main.tf", Line: 3,
		}}}
		if !reflect.DeepEqual(errors, want) {
			r.Errorf("the errors are %+v", errors)
		}
	})
}
