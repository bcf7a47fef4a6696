package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
)

const withASecret = `
variable "secret" {
  default   = "canary-secret"
  sensitive = true
}
resource "terraform_data" "login" { input = { user = "ana", passwords = [var.secret], pin = sensitive(7) } }
resource "terraform_data" "copy" { input = "pg://${terraform_data.login.output.passwords[0]}@db" }
`

func TestKeptStateIsListedShownAndEditedOnAServer(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		s.Commit(h.Files{"app/main.tf": withASecret + `resource "null_resource" "old" { triggers = { open = "yes", shut = var.secret } }` + "\n" + `resource "terraform_data" "spare" { count = 2 }`})
		server := s.Serve(t, deploymentWith(anyStack))
		admin := server.As(t, ana)
		admin.Run(t, h.Done, "approve", admin.Run(t, h.Waiting, "run", "--all").ID)

		same(t, "the list", admin.Text(t, h.Done, "state", "list", "app", "terraform_data.spare").Stdout, "terraform_data.spare[0]\nterraform_data.spare[1]\n")
		for address, want := range map[string]string{
			"terraform_data.login": "output.passwords[0] = (sensitive value)\n  output.pin = (sensitive value)\n  output.user = \"ana\"",
			"terraform_data.copy":  "input = (sensitive value)",
			"null_resource.old":    "triggers.open = \"yes\"\n  triggers.shut = (sensitive value)",
		} {
			shown := admin.Text(t, h.Done, "state", "show", "app", address).Output()
			h.Contains(t, shown, want)
			h.Lacks(t, shown+admin.Text(t, h.Done, "state", "show", "app", address, "--json").Output(), "canary")
		}
		admin.Refused(t, "nothing at terraform_data.gone", "state", "rm", "app", "terraform_data.gone")

		s.Commit(h.Files{"app/main.tf": withASecret + `resource "null_resource" "new" { triggers = { open = "yes", shut = var.secret } }` + "\n" + value("one")})
		waiting := admin.Run(t, h.Waiting, "run")
		waiting.Has(t, "app", run.AwaitingApproval, plan.Counts{Add: 2, Destroy: 3, Outputs: 1})
		before := history(t, admin, "app").Versions[0].Version
		moved := h.JSON[api.StateEdit](t, admin, h.Done, "state", "mv", "app", "null_resource.old", "null_resource.new")
		same(t, "the version of the move", moved.Version, before+1)
		h.Contains(t, admin.Text(t, h.Done, "state", "rm", "app", "terraform_data.spare").Stdout, "Removed terraform_data.spare[1].")
		h.Contains(t, admin.Text(t, h.Done, "state", "history", "app").Stdout, "mv by "+ana, "rm by "+ana)

		// The approved plan is stale, and the new one destroys nothing.
		admin.Run(t, h.Waiting, "approve", waiting.ID).Has(t, "app", run.AwaitingApproval, plan.Counts{Add: 1, Outputs: 1})
		admin.Run(t, h.Done, "approve", waiting.ID)
		pull(t, admin, "app").wantResources(t, "copy", "login", "new", "value")

		var events []string
		for _, e := range admin.Audit(t) {
			events = append(events, e.Actor+" "+e.Action+" "+e.Detail)
		}
		h.Contains(t, strings.Join(events, "\n"), ana+" state-list version", ana+" state-show version",
			ana+" state-mv null_resource.old to null_resource.new", ana+" state-rm terraform_data.spare[0], terraform_data.spare[1]")
	})
}

func TestAPushCannotDropAColleaguesApply(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		config := func(release string) string {
			return `resource "terraform_data" "a" {}` + "\n" + `resource "terraform_data" "b" { triggers_replace = "` + release + `" }` + "\n"
		}
		byHand := testkit.NewModule(t, testkit.Program(t, testkit.Engines[s.Engine]))
		file := filepath.Join(byHand.Dir, "terraform.tfstate")

		deploy(t, s, h.Files{"app/main.tf": config("1")}, "app")
		old := pull(t, s.Shell, "app")
		deploy(t, s, h.Files{"app/main.tf": config("2") + `resource "terraform_data" "added" {}`}, "app")
		writeFile(t, file, strings.Replace(old.raw, `"serial": `, `"serial": 100`, 1))
		s.Refused(t, "would drop terraform_data.added, and bring back an earlier terraform_data.b", "state", "push", "app", file)

		writeFile(t, file, pull(t, s.Shell, "app").raw)
		byHand.Run("state", "rm", "terraform_data.added")
		byHand.Run("state", "mv", "terraform_data.b", "terraform_data.c")
		s.Text(t, h.Done, "state", "push", "app", file)
		same(t, "the list", s.Text(t, h.Done, "state", "list", "app").Stdout, "terraform_data.a\nterraform_data.c\n")
	})
}
