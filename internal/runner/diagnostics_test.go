package runner

import (
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync/atomic"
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

const secretVariable = `variable "password" {
  sensitive = true
  default   = "canary-password"
}
`

func TestAnErrorThatQuotesNoSecretIsShownBesideOne(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("child/main.tf", strings.Repeat("resource \"terraform_data\" \"a\" {}\n", 2))
		r.write("main.tf", secretVariable+`module "child" { source = "./child" }`)
		r.has(r.keepsSecrets(r.run(r.add(job.Preview), job.Failed)), "Error: Duplicate resource", `2: resource "terraform_data" "a" {}`, "already declared")

		r.write("lacks.tpl", "${password} ${host}")
		r.write("quotes.tpl", "${cidrhost(upper(password), 1)}")
		r.write("main.tf", secretVariable+`
resource "terraform_data" "lacks" { input = templatefile("lacks.tpl", { password = var.password }) }
resource "terraform_data" "absent" { input = templatefile("absent.tpl", { password = var.password }) }
`)
		r.has(r.keepsSecrets(r.run(r.add(job.Preview), job.Failed)), `does not contain key "host", referenced at lacks.tpl:1`, "no file exists")

		r.write("main.tf", secretVariable+`
resource "terraform_data" "quotes" { input = templatefile("quotes.tpl", { password = var.password }) }
resource "terraform_data" "decoded" { input = jsondecode(var.password) }
`)
		r.has(r.keepsSecrets(r.run(r.add(job.Preview), job.Failed)), `"templatefile" failed: quotes.tpl:1`, `"jsondecode" failed. `+withheldDetail)
	})
}

func TestAFailedPlanShowsWhatItHadPlanned(t *testing.T) {
	eachEngine(t, func(r *rig) {
		config := secretVariable + `resource "terraform_data" "a" {
  input            = upper(var.password)
  triggers_replace = "one"
  lifecycle { prevent_destroy = true }
}`
		r.write("main.tf", config)
		r.run(r.addApply(r.plan()), job.Succeeded)
		r.write("main.tf", strings.Replace(config, "one", "two", 1))
		r.has(r.keepsSecrets(r.run(r.add(job.Preview), job.Failed)), "prevent_destroy set", `"one" -> "two"`, "planning failed")
	})
}

func TestAProvidersErrorIsShownBesideAFieldOfAJSONSecret(t *testing.T) {
	r := oneEngine(t)
	r.write("main.tf", `variable "login" {
  sensitive = true
  default   = "{\"user\": \"Zq~\", \"pin\": 48213}"
}
locals { login = jsondecode(var.login) }
data "terraform_remote_state" "a" { backend = "${local.login.user}/${local.login.pin}" }
`)
	r.has(r.keepsSecrets(r.run(r.add(job.Preview), job.Failed)), `There is no backend type named "***/***"`)
}

func TestATargetedPlanLeavesAloneTheStatesThatItDoesNotRead(t *testing.T) {
	eachEngine(t, func(r *rig) {
		var requests atomic.Int32
		backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			_, _ = io.WriteString(w, `{"version": 4, "serial": 1, "lineage": "l", "outputs": {"a": {"value": "canary", "type": "string", "sensitive": true}}}`)
		}))
		defer backend.Close()
		r.write("main.tf", `
data "terraform_remote_state" "db" {
  backend = "http"
  config  = { address = "`+backend.URL+`" }
}
resource "terraform_data" "reads" { input = data.terraform_remote_state.db.outputs.a }
resource "terraform_data" "other" {}
`)
		r.run(r.addApply(r.plan()), job.Succeeded)
		requests.Store(0)
		r.work.Targets = []string{"terraform_data.other"}
		if r.keepsSecrets(r.plan()); requests.Load() > 0 {
			r.Errorf("the other backend got %d requests", requests.Load())
		}
		r.write("main_override.tf", `resource "terraform_data" "reads" { input = upper(data.terraform_remote_state.db.outputs.a) }`)
		r.work.Targets = []string{"terraform_data.reads"}
		r.has(r.keepsSecrets(r.plan()), "terraform_data.reads")
	})
}

// A provider may have made an id from another resource's secret, which the plan has yet to learn.
func TestOnlyAnApplysProgressHasIDs(t *testing.T) {
	r := oneEngine(t)
	r.write("main.tf", `resource "terraform_data" "a" {}`)
	r.has(r.run(r.addApply(r.plan()), job.Succeeded).Log(), "[id=")
	log := r.plan().Log()
	r.has(log, "terraform_data.a: Refreshing state...")
	r.lacks(log, "[id=")
}
