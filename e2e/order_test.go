package e2e

import (
	"path/filepath"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

func wantNoJob(t *testing.T, s *h.Site, r h.Run, stack string) {
	t.Helper()
	if log := s.Log(t, r.ID, stack); log != "" || r.Stack(t, stack).Planned {
		t.Errorf("%s had a job, which wrote:\n%s", stack, log)
	}
}

func TestADependantFollowsItsUpstream(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		const extra = "resource \"terraform_data\" \"extra\" {}\n"
		t.Run("b reads a's output and one change touches both", func(t *testing.T) {
			s.Commit(h.Files{"a/main.tf": value("one"), "b/main.tf": reading("a")})
			r := s.Run(t, h.Waiting, "run").Want(t, h.Stacks{"a": run.AwaitingApproval, "b": run.Queued})
			wantNoJob(t, s, r, "b")
			s.Refused(t, "no plan to decide on yet", "approve", r.ID, "b")
			s.Run(t, h.Waiting, "approve", r.ID).Want(t, h.Stacks{"a": run.Applied, "b": run.AwaitingApproval})
			s.Run(t, h.Done, "approve", r.ID).Want(t, all(run.Applied, "a", "b"))
			pull(t, s.Shell, "b").wantValue(t, "one")
		})
		t.Run("it is planned again when the outputs change", func(t *testing.T) {
			deploy(t, s, h.Files{"a/main.tf": value("two")}, "a", "b")
			pull(t, s.Shell, "b").wantValue(t, "two")
		})
		t.Run("it has no job when they do not", func(t *testing.T) {
			s.Commit(h.Files{"a/extra.tf": extra})
			wantNoJob(t, s, s.Run(t, h.Done, "run", "--yes").Want(t, h.Stacks{"a": run.Applied, "b": run.Unchanged}), "b")
		})
		t.Run("b depends on a and a has no changes", func(t *testing.T) {
			s.Commit(h.Files{"a/extra.tf": "# A comment.\n" + extra, "b/extra.tf": extra})
			s.Run(t, h.Done, "run", "--yes").Want(t, h.Stacks{"a": run.Unchanged, "b": run.Applied})
		})
	})
}

func TestADependantIsSkippedWhenItsUpstreamWasNotApplied(t *testing.T) {
	s := newSite(t)
	s.Commit(h.Files{
		"a/main.tf": value("one"), "b/main.tf": reading("a"), "c/main.tf": value("one"),
		"stepform.yaml": "version: 1\nstacks:\n  - {match: c, depends_on: [b]}\n",
	})
	r := s.Run(t, h.Waiting, "run")
	s.Run(t, h.Done, "reject", r.ID)
	r = s.Show(t, r.ID).Want(t, h.Stacks{"a": run.Rejected, "b": run.Skipped, "c": run.Skipped})
	h.Contains(t, r.Stack(t, "b").Note, "a comes first", "rejected")
	wantNoJob(t, s, r, "c")
	s.Run(t, h.Done, "retry", r.ID, "--yes").Want(t, all(run.Applied, "a", "b", "c"))

	// Outputs that changed in a run without the dependant are not forgotten.
	s.Commit(h.Files{"a/main.tf": value("two")})
	s.Run(t, h.Done, "run", "--yes", "--stack", "a").Want(t, all(run.Applied, "a"))
	s.Run(t, h.Done, "run", "--yes").Has(t, "b", run.Applied, plan.Counts{Change: 1, Outputs: 1})

	s.Commit(h.Files{"a/broken.tf": output("var.undeclared"), "c/main.tf": value("two")})
	s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{"a": run.Failed, "b": run.Skipped, "c": run.Skipped})
}

func TestDestroysGoInReverse(t *testing.T) {
	s := newSite(t)
	dir := t.TempDir()
	order := filepath.Join(dir, "order")
	stack := func(name, body string) string {
		return ownBackend(filepath.Join(dir, name)) + body + onDestroy("last", "echo "+name+" >>'"+order+"'")
	}
	// The names sort in neither the order of the applies nor its reverse.
	deploy(t, s, h.Files{
		"network/main.tf": stack("network", value("one")),
		"app/main.tf":     stack("app", remoteState(filepath.Join(dir, "network"))+holding(upstreamValue)),
		"web/main.tf":     stack("web", remoteState(filepath.Join(dir, "app"))+holding(upstreamValue)),
	}, "network", "app", "web")
	parseState(t, readFile(t, filepath.Join(dir, "web"))).wantValue(t, "one")

	s.Refused(t, "--stack or --all", "run", "--destroy", "--yes")
	r := s.Run(t, h.Waiting, "run", "--destroy", "--all").Want(t, h.Stacks{"web": run.AwaitingApproval, "app": run.Queued, "network": run.Queued})
	r.Has(t, "web", run.AwaitingApproval, plan.Counts{Destroy: 2, Outputs: 1})
	s.Run(t, h.Done, "cancel", r.ID)
	s.Run(t, h.Done, "run", "--destroy", "--all", "--yes").Want(t, all(run.Applied, "network", "app", "web"))
	same(t, "the order of the destroys", readFile(t, order), "web\napp\nnetwork\n")
	parseState(t, readFile(t, filepath.Join(dir, "network"))).wantResources(t)
}
