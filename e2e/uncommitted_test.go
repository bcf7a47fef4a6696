package e2e

import (
	"os"
	"path/filepath"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

func TestAnIgnoredVarFileStopsItsStack(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		deploy(t, s, h.Files{
			".gitignore": "*.tfvars\n", "stepform.yaml": "stacks: [{path: web, depends_on: [app]}]", "app/main.tf": value("one"), "web/main.tf": value("one"),
		}, "app", "web")
		file := filepath.Join(s.Dir, "app", "terraform.tfvars")
		same(t, "writing", os.WriteFile(file, []byte("n = 3\n"), 0o600), nil)

		for _, args := range [][]string{{"run", "--yes"}, {"retry", "last", "--yes"}, {"run", "--plan-only"}, {"drift", "--stack", "app"}, {"plan", "app"}} {
			r := s.Run(t, h.Failed, args...).Want(t, all(run.Blocked, "app"))
			h.Contains(t, r.Stack(t, "app").Error, "the engine would load app/terraform.tfvars")
		}
		same(t, "removing", os.Remove(file), nil)
		s.Run(t, h.Done, "run", "--yes").Want(t, all(run.Applied))
	})
}
