package e2e

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

func commitAs(s *h.Site, author, message string, files h.Files) {
	s.Write(files)
	s.Git("add", "-A")
	s.Git("commit", "-q", "--author", "Someone <"+author+">", "-m", message)
}

func TestACommitsAddressesBarPeopleOnPlainGit(t *testing.T) {
	s := newSite(t)
	start := s.Commit(h.Files{"README.md": "infra"})
	server := s.Serve(t, deploymentWith(anyStack))
	admin := server.As(t, ana)
	admin.Run(t, h.Done, "run")
	barred := func(id, name string, people ...string) {
		t.Helper()
		for _, who := range people {
			server.As(t, who).Refused(t, "wrote this change", "approve", id, name)
		}
	}

	// Neither of the commits that matter is the head, and each bars only from what it touches.
	commitAs(s, strings.ToUpper(ana), "One\n\nCo-authored-by: Cy <"+cy+">", h.Files{"one/main.tf": value("1")})
	commitAs(s, bo, "Two", h.Files{"two/main.tf": value("1")})
	commitAs(s, bo, "Words", h.Files{"README.md": "more"})
	id := admin.Run(t, h.Waiting, "run").ID
	barred(id, "one", ana, cy)
	barred(id, "two", bo)
	admin.Run(t, h.Waiting, "approve", id, "two").Want(t, h.Stacks{"one": run.AwaitingApproval, "two": run.Applied})
	server.As(t, bo).Run(t, h.Done, "approve", id, "one")

	// A force push takes away the last deploy's commit, and the one before it still bounds the change.
	s.Git("reset", "-q", "--soft", start)
	commitAs(s, bo, "Squashed", h.Files{"one/main.tf": value("2")})
	s.Commit(nil)
	s.Git("reflog", "expire", "--expire=now", "--all")
	s.Git("gc", "-q", "--prune=now")
	id = admin.Run(t, h.Waiting, "run").ID
	barred(id, "one", bo)
	admin.Run(t, h.Done, "approve", id, "one")
}

func TestAFirstDeployBarsEachStacksWritersAndNotWhoeverCommittedLast(t *testing.T) {
	s := newSite(t)
	backend := fmt.Sprintf("terraform {\n  backend \"local\" { path = %q }\n}\n", filepath.Join(t.TempDir(), "old.tfstate"))
	commitAs(s, bo, "Start", h.Files{"stepform.yaml": "version: 1\nstacks: [{path: new}]\n"})
	commitAs(s, cy, "Old", h.Files{"old/main.tf": value("1"), "old/backend.tf": backend})
	commitAs(s, ana, "Both", h.Files{"old/main.tf": value("2"), "new/main.tf": value("1")})
	commitAs(s, cy, "More", h.Files{"new/main.tf": value("2")})
	// These are more than a first fetch brings.
	for i := range 17 {
		commitAs(s, bo, "Words", h.Files{"README.md": strconv.Itoa(i)})
	}
	server := s.Serve(t, deploymentWith(anyStack))
	id := server.As(t, ana).Run(t, h.Waiting, "run", "--all").ID
	server.As(t, ana).Refused(t, "wrote this change", "approve", id, "new")
	server.As(t, cy).Refused(t, "wrote this change", "approve", id, "new")
	server.As(t, ana).Refused(t, "wrote this change", "approve", id, "old")
	server.As(t, cy).Run(t, h.Waiting, "approve", id, "old")
	server.As(t, bo).Run(t, h.Done, "approve", id, "new")
}
