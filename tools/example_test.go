package tools

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/testkit"
)

// The example must stay ordinary Terraform, which needs neither Stepform nor a provider.
func TestExampleAppliesWithPlainEngines(t *testing.T) {
	for name, program := range testkit.Engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := testkit.NewModule(t, testkit.Program(t, program))
			must(t, os.CopyFS(m.Dir, os.DirFS(filepath.Join(testkit.Root(), "examples", "monorepo"))))
			m.Run("fmt", "-check", "-recursive")
			for _, stack := range []string{"network", "services/api", "services/worker"} {
				m.Run("-chdir="+stack, "init")
				m.Run("-chdir="+stack, "apply", "-auto-approve")
				m.Run("-chdir="+stack, "plan", "-detailed-exitcode")
			}
			if state := m.Run("-chdir=services/worker", "show", "-json"); !strings.Contains(string(state), `["10.20.0.0/24","10.20.1.0/24"]`) {
				t.Errorf("the worker is not in the network's subnets: %s", state)
			}
		})
	}
}
