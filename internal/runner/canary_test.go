package runner

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit/brokertest"
)

// canaries has a secret of each type and length. Their texts hold nothing that a log has by chance.
const canaries = `{"long": "canary-of-some-length", "short": "Zq~", "letter": "§", "number": 48213, "fraction": 7.625, "flag": true,
"lines": "canary line one\ncanary line two\n", "quoted": "canary \"q\" <&> \\ é", "nested": {"list": ["canary-nested", 90817263]}}`

// canaryForms finds them as they are, in upper case, reversed, in base64, doubled, and as the choice of a flag.
var canaryForms = regexp.MustCompile(`(?i)canary|yranac|Y2FuYXJ5|Zq~|~qZ|WnF\+|§|\b(48213|96426|7\.625|90817263)\b|flag-is-(on|true)\b`)

// spilling returns expressions that put the canaries at from in a text, in each of those forms.
func spilling(from string) string {
	return strings.ReplaceAll(`join(" ", [@.long, @.short, @.letter, @.number, @.fraction, @.lines, jsonencode(@.quoted), jsonencode(@.nested),
		upper(@.long), strrev(@.short), base64encode(@.short), @.number * 2, format("flag-is-%s", @.flag ? "on" : "off")])`, "@", from)
}

// keepsSecrets checks all that the jobs have stored for people to read, and returns it.
func (r *rig) keepsSecrets(jobs ...*brokertest.Job) (shown string) {
	r.Helper()
	for _, j := range jobs {
		result, _ := json.Marshal(j.Result())
		shown += j.Log() + j.Result().Error + string(result) + string(j.Object(job.ObjectSummary))
	}
	for line := range strings.Lines(shown) {
		if found := canaryForms.FindString(line); found != "" {
			r.Errorf("%q is in: %.600s", found, line)
		}
	}
	return shown
}

func TestCanariesStayOutOfAFirstApplyAndItsUndoing(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.work.Variables = map[string]job.Value{"marked": {Text: canaries}, "pin": {Text: "48213", Secret: true}}
		r.opts.Inherit, r.opts.Environ = true, append(r.opts.Environ, "TF_VAR_db_password=Zq~", "TF_VAR_Api_Token=canary-inherited")
		r.work.Hooks.After = []flow.Script{{Name: "careless", Run: `echo "script: $TF_VAR_marked $TF_VAR_db_password"; echo "$TF_VAR_db_password" > "$STEPFORM_NOTES"`}}
		const variables = `
variable "marked" {
  sensitive = true
  type      = any
}
variable "pin" {}
variable "db_password" {}
variable "Api_Token" {}
resource "terraform_data" "box" { input = var.marked }
`
		r.write("main.tf", variables+`
locals { spilled = `+spilling("terraform_data.box.output")+` }
resource "terraform_data" "copy" { input = { secret = local.spilled, plain = "plain-text" } }
resource "terraform_data" "unmarked" { input = { a = var.pin * 2, b = strrev(var.db_password), c = upper(var.Api_Token) } }
resource "terraform_data" "keyed" { for_each = toset([strrev(var.db_password)]) }
resource "terraform_data" "speaks" {
  provisioner "local-exec" { command = "echo nothing secret; echo $TF_VAR_db_password" }
  provisioner "local-exec" {
    command     = "echo \"$SPILLED\""
    environment = { SPILLED = local.spilled }
  }
}
output "spilled" { value = local.spilled }
output "plain" { value = terraform_data.copy.output.plain }
check "flag" {
  assert {
    condition     = terraform_data.box.output.number == 1 || !terraform_data.box.output.flag
    error_message = "It is ${local.spilled}."
  }
}
`)
		planned := r.plan()
		applied := r.run(r.addApply(planned), job.Succeeded)
		shown := r.keepsSecrets(planned, applied)
		r.has(shown, `"plain-text"`, "(local-exec): nothing secret", withheldOutput, `plain = "plain-text"`, "spilled = (sensitive value)", "script: ", withheldMessage, "Apply complete!")
		r.lacks(shown, "flag is true")

		// Nothing in the configuration says any more what the state holds.
		r.work.StoredSecrets, r.work.Hooks = planned.Result().SecretPaths, flow.Hooks{}
		r.write("main.tf", variables+`
resource "terraform_data" "copy" { input = { secret = "none", plain = "other-text" } }
resource "terraform_data" "marked" {
  provisioner "local-exec" { command = "echo '${`+spilling("var.marked")+`}'; exit 3" }
}
resource "terraform_data" "lost" {
  provisioner "local-exec" { command = "echo '${`+spilling("terraform_data.box.output")+`}'; exit 4" }
}
resource "terraform_data" "plain" {
  provisioner "local-exec" { command = "echo the disk is full; exit 5" }
}
`)
		planned = r.plan()
		failed := r.run(r.addApply(planned), job.Failed)
		r.has(r.keepsSecrets(planned, failed), `"plain-text" -> "other-text"`)
		r.has(failed.Result().Error, "exit status 3. "+withheldCommand, "exit status 4. "+withheldCommand, "Output: the disk is full", "with terraform_data.lost,")
	})
}

func TestCanariesStayOutOfAFailedPlan(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("terraform.tfvars", "size = 5000\npin = 48213\nword = \"Zq~\"\n")
		r.work.Variables = map[string]job.Value{"marked": {Text: canaries}, "given": {Text: canaries, Secret: true}}
		r.write("child/main.tf", `
variable "number" {
  validation {
    condition     = var.number == 1
    error_message = "It is ${var.number}."
  }
}`)
		r.write("main.tf", `
variable "marked" {
  sensitive = true
  type      = any
}
variable "given" { type = any }
variable "pin" {
  sensitive = true
  validation {
    condition     = var.pin < 10
    error_message = "The pin is too long."
  }
}
variable "word" {
  sensitive = true
  validation {
    condition     = length(var.word) > 10
    error_message = "${nonsensitive(var.word)} is too short."
  }
}
variable "size" {
  validation {
    condition     = var.size < 10
    error_message = "${var.size} is too large."
  }
}
module "child" {
  source = "./child"
  number = var.given.number * 2
}
resource "terraform_data" "checked" {
  lifecycle {
    precondition {
      condition     = var.given.number == 1 || var.given.short == "" || !var.given.flag || var.marked.fraction == 1
      error_message = `+spilling("var.given")+`
    }
  }
}
resource "terraform_data" "called" { input = cidrhost(strrev(var.given.short), 1) }
resource "terraform_data" "spelt" { input = [sensitive("Zq~"), tonumber(strrev(var.marked.long))] }
`)
		failed := r.run(r.add(job.Preview), job.Failed)
		shown := r.keepsSecrets(failed)
		r.has(shown, "The pin is too long.", "*** is too short.", "5000 is too large.", "var.size is 5000", withheldMessage, `Call to function "cidrhost" failed. `+withheldDetail)
		r.lacks(shown, "flag is true")

		r.write("terraform.tfvars", "size = 1\npin = 1\nword = \"canary-unended\n")
		r.has(r.keepsSecrets(r.run(r.add(job.Preview), job.Failed)), "terraform.tfvars line 3")
	})
}

func TestCanariesStayOutOfTheDependantOfAnyBackend(t *testing.T) {
	eachEngine(t, func(r *rig) {
		state := fmt.Sprintf(`{"version": 4, "serial": 1, "lineage": "l", "resources": [], "outputs": {
			"name": {"value": "plain-text", "type": "string"},
			"all": {"value": %s, "sensitive": true, "type": ["object", {"long": "string", "short": "string", "letter": "string", "number": "number", "fraction": "number",
				"flag": "bool", "lines": "string", "quoted": "string", "nested": ["object", {"list": ["tuple", ["string", "number"]]}]}]}}}`, canaries)
		backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if request.Method != http.MethodGet {
				r.Errorf("the upstream's backend got a %s", request.Method)
			}
			_, _ = io.WriteString(w, state)
		}))
		defer backend.Close()
		r.ownBackend()
		config := fmt.Sprintf(`
data "terraform_remote_state" "db" {
  backend = "http"
  config  = { address = %q }
}
locals { db = data.terraform_remote_state.db.outputs }
resource "terraform_data" "a" {
  input = { name = local.db.name, flag = local.db.all.flag, spilled = %s }
  provisioner "local-exec" { command = "echo hello ${local.db.name}" }
}
`, backend.URL, spilling("local.db.all"))
		r.write("main.tf", config)
		planned := r.plan()
		shown := r.keepsSecrets(planned, r.run(r.addApply(planned), job.Succeeded))
		r.has(shown, `"plain-text"`, "(local-exec): hello plain-text", `{"path":"input.flag","after":"(sensitive value)"}`)

		r.write("main.tf", config+`output "wrong" { value = tonumber(strrev(local.db.all.short)) }`)
		r.has(r.keepsSecrets(r.run(r.add(job.Preview), job.Failed)), withheldDetail)
	})
}

func TestWhatOnlyLooksLikeASecretIsShown(t *testing.T) {
	r := oneEngine(t)
	config := `
variable "db" {
  sensitive = true
  default   = { password = "canary-password", port = 5432, env = "production" }
}
variable "env" { default = "production" }
resource "terraform_data" "db" { input = var.db }
resource "terraform_data" "read" { input = file("rules.txt") }
resource "terraform_data" "rule" {
  input = { name = "web-${var.env}", port = 5432, env = var.env }
  provisioner "local-exec" { command = "echo deploying web-${var.env} on 5432" }
}
`
	r.write("main.tf", config)
	r.write("rules.txt", "api-production allows 0.0.0.0/0")
	planned := r.plan()
	r.has(planned.Log(), "api-production allows 0.0.0.0/0", `= "web-production"`, "= 5432", `= "production"`)
	r.has(r.keepsSecrets(planned, r.run(r.addApply(planned), job.Succeeded)), "deploying web-production on 5432")
	r.write("rules.txt", "api-production allows 10.0.0.0/8")
	r.has(r.plan().Log(), "api-production allows 10.0.0.0/8")
}

func TestASecretInASetIsNoInstanceKey(t *testing.T) {
	r := oneEngine(t)
	r.opts.Inherit, r.opts.Environ = true, append(r.opts.Environ, "TF_VAR_db_password=Zq~")
	r.write("child/main.tf", `
variable "names" { type = set(string) }
variable "team" { type = object({ names = set(string) }) }
resource "terraform_data" "keyed" {
  for_each = var.team.names
  input    = each.key
}
resource "terraform_data" "looped" { input = [for name, _ in var.names : upper(name)] }`)
	r.write("main.tf", `
variable "db_password" {}
module "child" {
  source = "./child"
  names  = ["canary-${var.db_password}"]
  team   = { names = [strrev(var.db_password)] }
}`)
	planned := r.plan()
	r.has(r.keepsSecrets(planned, r.run(r.addApply(planned), job.Succeeded)), "keyed[(sensitive value)]: Creating")
}
