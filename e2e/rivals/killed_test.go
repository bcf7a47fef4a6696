package rivals

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

// With a remote backend both engines die ahead of their state, and OpenTofu does with any.
func TestWhatAKilledEngineDidNotSaveIsNotMadeAgain(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c, backend := newCloud(t), ""
		if s.Engine == h.Terraform {
			backend = newHTTPBackend(t).block
		}
		killed := func(name string) string {
			must(t, os.WriteFile(filepath.Join(c.dir, "kill"), nil, 0o600))
			s.Commit(h.Files{"app/backend.tf": backend, "app/" + name + ".tf": fmt.Sprintf(`resource "terraform_data" %q {
  provisioner "local-exec" { command = "echo +%[1]s >>%[2]s/log" }
}
resource "terraform_data" "after_%[1]s" {
  depends_on = [terraform_data.%[1]s]
  provisioner "local-exec" { command = "if rm %[2]s/kill; then sleep 1; kill -KILL $PPID; fi" }
}
`, name, c.dir)})
			failure := s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{"app": run.Failed}).Stack(t, "app").Error
			if backend == "" {
				s.Text(t, h.Done, "state", "unlock", "app")
			}
			return failure
		}

		id := regexp.MustCompile(`terraform_data.db, with id (\S+)`).FindStringSubmatch(killed("db"))
		h.Contains(t, blocked(t, s.Shell, "app").Stack(t, "app").Error, "made terraform_data.db and died", "import block")
		deploy(t, s, h.Files{"app/import.tf": fmt.Sprintf("import {\n  to = terraform_data.db\n  id = %q\n}\n", id[1])}, applied)
		c.want(t, "+db")

		killed("queue")
		resolve(t, s.Shell, blocked(t, s.Shell, "app"), "app", "dismiss")
		deploy(t, s, nil, applied)
		c.want(t, "+db", "+queue", "+queue")
	})
}
