package e2e

import (
	"path/filepath"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

func TestAStacksDirectoryIsDeleted(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		applied, neverApplied := s.Mark("applied"), s.Mark("never applied")
		deploy(t, s, h.Files{
			"old/main.tf":         `module "m" { source = "../modules/old" }`,
			"modules/old/main.tf": onDestroy("a", applied.Hit()),
		}, "old")
		s.Commit(h.Files{"modules/old/main.tf": onDestroy("a", neverApplied.Hit())})
		s.Git("rm", "-rq", "old", "modules")
		s.Commit(h.Files{"README.md": "No stack is left."})

		r := s.Run(t, h.Waiting, "run", "--yes")
		r.Has(t, "old", run.AwaitingApproval, plan.Counts{Destroy: 1})
		h.Contains(t, cautions(t, r, "old"), "removed from the repository")
		s.Run(t, h.Done, "reject", r.ID)
		h.Contains(t, s.Text(t, h.Done, "stacks", "--status").Stdout, "old", "removed")

		r = s.Run(t, h.Waiting, "retry", r.ID, "--yes")
		applied.Want(t, 0)
		s.Run(t, h.Done, "approve", r.ID).Want(t, all(run.Applied, "old"))
		applied.Want(t, 1)
		neverApplied.Want(t, 0)
		pull(t, s.Shell, "old").wantResources(t)
		s.Run(t, h.Done, "run").Want(t, h.Stacks{})
	})
}

func TestADeletionIsRevertedWhileItsDestroyWaits(t *testing.T) {
	s := newSite(t)
	deploy(t, s, h.Files{"app/main.tf": value("one")}, "app")
	s.Git("rm", "-rq", "app")
	r := propose(t, s, nil, "app")

	s.Git("revert", "--no-edit", "HEAD")
	s.Run(t, h.Done, "run").Want(t, all(run.Unchanged, "app"))
	s.Refused(t, "superseded", "approve", r.ID)
	pull(t, s.Shell, "app").wantResources(t, "value")
}

func TestAStacksLastResourceIsDeleted(t *testing.T) {
	s := newSite(t)
	deploy(t, s, h.Files{"app/main.tf": `resource "terraform_data" "last" {}`, "app/versions.tf": "terraform {}\n"}, "app")
	s.Git("rm", "-q", "app/main.tf")
	propose(t, s, nil, "app").Has(t, "app", run.AwaitingApproval, plan.Counts{Destroy: 1})
}

func TestADirectoryMoves(t *testing.T) {
	t.Parallel()
	t.Run("with its own backend", func(t *testing.T) {
		s := newSite(t)
		file := filepath.Join(t.TempDir(), "own.tfstate")
		deploy(t, s, h.Files{"old/main.tf": ownBackend(file) + value("one")}, "old")
		s.Git("mv", "old", "new")
		r := deploy(t, s, h.Files{"new/main.tf": ownBackend(file) + value("two")}, "new")
		r.Has(t, "new", run.Applied, plan.Counts{Change: 1, Outputs: 1})
		s.Run(t, h.Done, "run").Want(t, h.Stacks{})
	})
	t.Run("with kept state", func(t *testing.T) {
		s := newSite(t)
		deploy(t, s, h.Files{"old/main.tf": value("one")}, "old")
		before := pull(t, s.Shell, "old")
		s.Git("mv", "old", "new")
		s.Commit(nil)
		s.Run(t, h.Done, "run").Want(t, all(run.Unchanged, "new"))
		same(t, "the moved state", pull(t, s.Shell, "new").raw, before.raw)

		// A new stack in the old place must not get the state that moved away.
		r := deploy(t, s, h.Files{"old/main.tf": value("another"), "new/main.tf": value("two")}, "old", "new")
		r.Has(t, "old", run.Applied, plan.Counts{Add: 1, Outputs: 1})
		r.Has(t, "new", run.Applied, plan.Counts{Change: 1, Outputs: 1})
		same(t, "the moved state's lineage", pull(t, s.Shell, "new").Lineage, before.Lineage)
	})
}
