package e2e

import (
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

func TestACommitsAddressesBarPeopleOnPlainGit(t *testing.T) {
	s := newSite(t)
	commit := func(author, message string, files h.Files) {
		s.Write(files)
		s.Git("add", "-A")
		s.Git("commit", "-q", "--author", "Someone <"+author+">", "-m", message)
	}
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
	commit(strings.ToUpper(ana), "One\n\nCo-authored-by: Cy <"+cy+">", h.Files{"one/main.tf": value("1")})
	commit(bo, "Two", h.Files{"two/main.tf": value("1")})
	commit(bo, "Words", h.Files{"README.md": "more"})
	id := admin.Run(t, h.Waiting, "run").ID
	barred(id, "one", ana, cy)
	barred(id, "two", bo)
	admin.Run(t, h.Waiting, "approve", id, "two").Want(t, h.Stacks{"one": run.AwaitingApproval, "two": run.Applied})
	server.As(t, bo).Run(t, h.Done, "approve", id, "one")

	// A force push takes away the last deploy's commit, and the one before it still bounds the change.
	s.Git("reset", "-q", "--soft", start)
	commit(bo, "Squashed", h.Files{"one/main.tf": value("2")})
	s.Commit(nil)
	s.Git("reflog", "expire", "--expire=now", "--all")
	s.Git("gc", "-q", "--prune=now")
	id = admin.Run(t, h.Waiting, "run").ID
	barred(id, "one", bo)
	admin.Run(t, h.Done, "approve", id, "one")
}
