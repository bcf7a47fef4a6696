package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/text"
)

func TestJobsShareAProcessThatAWaitingRunDoesNotHold(t *testing.T) {
	t.Parallel()
	const stacks = 4
	s, parents := harness.New(t, harness.Terraform), filepath.Join(t.TempDir(), "parents")
	s.WrapEngine(t, `[ "$1" != plan ] || echo $PPID >>`+text.ShellQuote(parents)+"\nexec \"$ENGINE\" \"$@\"")
	files := harness.Files{}
	for i := range stacks {
		files[fmt.Sprint("s", i, "/main.tf")] = `resource "terraform_data" "a" {}`
	}
	s.Commit(files)
	server := s.Serve(t, `version: 1
max_jobs: 1
repositories: [{name: infra, provider: git, url: "$REPO"}]
people: [{email: ops@example.com}]
rules: [{match: "**"}]
`)
	server.As(t, "ops@example.com").Text(t, harness.Waiting, "run", "--all")
	noted, _ := os.ReadFile(parents)
	plans := strings.Fields(string(noted))
	processes := slices.Compact(slices.Clone(plans))
	if len(plans) != stacks || len(processes) == stacks {
		t.Errorf("the plans ran in the processes %v", plans)
	}
	harness.Eventually(t, "the runners to end", func() bool {
		return !slices.ContainsFunc(processes, func(id string) bool {
			pid, _ := strconv.Atoi(id)
			return syscall.Kill(pid, 0) == nil
		})
	})
}
