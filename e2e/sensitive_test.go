package e2e

import (
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
)

func TestSensitiveValuesAreNeverShown(t *testing.T) {
	const first, second, token = "first-hunter2", "second-hunter2", "token-hunter2"
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		s.Commit(h.Files{
			"db/main.tf": `variable "password" { sensitive = true }
resource "terraform_data" "db" { input = { user = "admin", password = var.password } }
output "value" {
  value     = var.password
  sensitive = true
}
` + onCreate("login", "echo using $VAULT_TOKEN"),
			"app/main.tf": reading("db"),
		})
		apply := func(t *testing.T, password string) (id string) {
			r := s.With("VAULT_TOKEN="+token, "TF_VAR_password="+password).Text(t, h.Done, "run", "--all", "--yes", "--json")
			h.Lacks(t, r.Output(), first, second, token)
			pull(t, s.Shell, "app").wantValue(t, password)
			return h.Decode[h.Run](t, r).ID
		}
		hidden := func(t *testing.T, text string, wanted ...string) {
			t.Helper()
			h.Contains(t, text, wanted...)
			for line := range strings.Lines(text) {
				h.Lacks(t, line, first, second, token)
			}
		}
		shown := func(t *testing.T, id, stack string) string {
			return s.Text(t, h.Done, "show", id, stack).Output() + s.Text(t, h.Done, "show", id, stack, "--json").Output()
		}

		t.Run("a new value", func(t *testing.T) {
			id := apply(t, first)
			hidden(t, shown(t, id, "db"), plan.Sensitive, "admin")
			hidden(t, shown(t, id, "app"), plan.Sensitive)
			hidden(t, s.Log(t, id), "using ***")
		})
		// The engines lose the mark on a provider's copy of a value, and in terraform_remote_state.
		id := apply(t, second)
		for name, stack := range map[string]string{"its own stack": "db", "a dependant": "app"} {
			t.Run("a replaced value in the plan of "+name, func(t *testing.T) { hidden(t, shown(t, id, stack), plan.Sensitive) })
			t.Run("a replaced value in the log of "+name, func(t *testing.T) { hidden(t, s.Log(t, id, stack), "Apply complete!") })
		}
	})
}
