package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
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

// Pages, comments, mail and chat are all made from the records, the summaries and the logs, so none can show what those lack.
func TestARulesSecretIsInNothingThatPeopleRead(t *testing.T) {
	canaries := []string{"Zq~", "~qZ", "canary", "yranac"}
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		db := `variable "password" {}
resource "terraform_data" "db" { input = { user = "admin", password = strrev(var.password) } }
output "user" { value = terraform_data.db.input.user }
` + output("terraform_data.db.input.password")
		s.Commit(h.Files{"db/main.tf": db, "app/main.tf": reading("db"), "other/main.tf": value("plain")})
		secret := writeFile(t, filepath.Join(t.TempDir(), "secret"), "Zq~")
		server := s.Serve(t, deploymentWith(`
  - match: "**"
    approval: {allow_self: true}
    variables: {password: {secret: "file:`+secret+`", preview: placeholder}}`))
		shell, shown := server.As(t, ana), ""
		read := func(exit int, args ...string) string {
			text := shell.Text(t, exit, args...).Output()
			if args[0] != "state" {
				text += shell.Text(t, h.Done, "show", "last", "--json").Output() + shell.Log(t, "last")
			}
			shown += text
			return text
		}
		deploy := func() string {
			all := read(h.Waiting, "run", "--all")
			// The dependant is planned once its upstream is applied.
			return all + read(h.Waiting, "approve", "last") + read(h.Done, "approve", "last")
		}
		deploy()
		h.Contains(t, read(h.Done, "state", "show", "db", "terraform_data.db"), "admin", plan.Sensitive)
		read(h.Done, "state", "show", "app", "terraform_data.value")

		writeFile(t, secret, "canary-rotated")
		h.Contains(t, deploy(), "1 to change")
		pull(t, shell, "app").wantValue(t, "detator-yranac")

		// The preview's code says nothing of the secret that the state has, and one stack begins to read another.
		s.Write(h.Files{
			"db/main.tf":    `resource "terraform_data" "db" { input = { user = "root", password = "none" } }` + "\n" + output(`"none"`),
			"app/main.tf":   reading("db") + `resource "terraform_data" "more" {}`,
			"other/main.tf": reading("db"),
		})
		h.Contains(t, read(h.Failed, "plan"), `"admin" -> "root"`, "this preview lacks the sensitive outputs of db")
		shell.Show(t, "last").Want(t, h.Stacks{"db": run.Planned, "app": run.Planned, "other": run.Failed})

		h.Lacks(t, shown+server.SoFar().Output(), canaries...)
		server.Stop(t)
		checked := 0
		err := filepath.WalkDir(s.Data, func(file string, entry fs.DirEntry, err error) error {
			if name := filepath.Base(file); err != nil || entry.IsDir() || name != "summary.json" && !strings.Contains(name, ".db") && !strings.Contains(file, "/log/") {
				return err
			}
			stored, err := os.ReadFile(file)
			if checked++; slices.ContainsFunc(canaries, func(canary string) bool { return bytes.Contains(stored, []byte(canary)) }) {
				t.Errorf("%s has a secret", file)
			}
			return err
		})
		if err != nil || checked < 20 {
			t.Errorf("%d files were checked: %v", checked, err)
		}
	})
}
