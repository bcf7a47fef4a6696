package forges

import (
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

func TestAFullDiffHasNoSecretNorWhatIsMadeOfOne(t *testing.T) {
	const box = `
variable "pin" {
  sensitive = true
  default   = "Zq~"
}
resource "terraform_data" "box" { input = { pin = var.pin, number = sensitive(48213.5) } }
`
	g := connect(t, harness.Files{"app/main.tf": holding("one")}, "full_diff: true")
	g.repo.Push("bob", githubtest.Main, harness.Files{"app/main.tf": box})
	g.apply(2)
	pull := g.open(harness.Files{"app/main.tf": box + `resource "terraform_data" "copy" {
  input = { pin = strrev(terraform_data.box.output.pin), number = terraform_data.box.output.number, name = "plain-text" }
}`})
	g.says(pull, "plain-text", "(sensitive value)")
	for _, call := range g.hub.Calls() {
		harness.Lacks(t, string(call.Body), "Zq~", "~qZ", "48213.5")
	}
}
