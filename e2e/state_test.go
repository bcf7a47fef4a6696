package e2e

import (
	"path/filepath"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
)

func TestAStrayStateIsHandedOver(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		byHand := testkit.NewModule(t, testkit.Program(t, testkit.Engines[s.Engine]))
		byHand.Write(value("one"))
		byHand.Run("apply", "-auto-approve")
		stray := parseState(t, readFile(t, filepath.Join(byHand.Dir, "terraform.tfstate")))
		s.Commit(h.Files{".gitignore": "*.tfstate\n", "app/main.tf": value("one"), "app/terraform.tfstate": stray.raw})

		r := s.Run(t, h.Failed, "run", "--yes").Want(t, all(run.Blocked, "app"))
		h.Contains(t, r.Stack(t, "app").Error, "stepform state push app")
		s.Text(t, h.Done, "state", "push", "app")
		deploy(t, s, h.Files{"app/main.tf": value("two")}, "app").Has(t, "app", run.Applied, plan.Counts{Change: 1, Outputs: 1})

		same(t, "the lineage", pull(t, s.Shell, "app").Lineage, stray.Lineage)
		same(t, "the first version", pull(t, s.Shell, "app", "--version", "1").raw, stray.raw)
		same(t, "the user's file", readFile(t, filepath.Join(s.Dir, "app", "terraform.tfstate")), stray.raw)
	})
}

func TestKeptStateHasEveryVersion(t *testing.T) {
	s := newSite(t)
	first := deploy(t, s, h.Files{"app/main.tf": value("one")}, "app")
	older := pull(t, s.Shell, "app")
	second := deploy(t, s, h.Files{"app/main.tf": value("two")}, "app")
	current := pull(t, s.Shell, "app")

	versions := history(t, s.Shell, "app").Versions
	same(t, "the newest version's run", versions[0].Run, second.ID)
	same(t, "the oldest version's run", versions[len(versions)-1].Run, first.ID)

	file := filepath.Join(t.TempDir(), "state")
	for reason, text := range map[string]string{
		"serial": older.raw, "lineage": current.next(current.Lineage, "another"), "JSON": current.raw[:len(current.raw)/2], "empty": "",
	} {
		s.Refused(t, reason, "state", "push", "app", writeFile(t, file, text))
	}
	same(t, "the state after refused pushes", pull(t, s.Shell, "app").raw, current.raw)

	// PowerShell's redirection adds the byte order mark.
	s.Text(t, h.Done, "state", "push", "app", "--force", writeFile(t, file, "\ufeff"+older.raw))
	pull(t, s.Shell, "app").wantValue(t, "one")
	same(t, "the number of versions", len(history(t, s.Shell, "app").Versions), len(versions)+1)
	s.Run(t, h.Done, "run", "--yes").Has(t, "app", run.Applied, plan.Counts{Change: 1, Outputs: 1})
	h.Contains(t, trail(t, s.Shell), h.User+" state-push app")
}

func TestPlanOnlyAndDriftChangeNothing(t *testing.T) {
	s := newSite(t)
	outside := writeFile(t, filepath.Join(t.TempDir(), "outside"), "one")
	s.Commit(h.Files{"app/main.tf": holding(`file("` + outside + `")`), "steady/main.tf": output(`"one"`)})

	preview := s.Run(t, h.Done, "run", "--plan-only", "--stack", "app")
	same(t, "the kind", preview.Kind, run.Preview)
	preview.Has(t, "app", run.Planned, plan.Counts{Add: 1, Outputs: 1})
	s.Refused(t, "nothing awaits approval", "approve", preview.ID)
	same(t, "the number of versions", len(history(t, s.Shell, "app").Versions), 0)

	deploy(t, s, nil, "app", "steady")
	before := pull(t, s.Shell, "app")
	s.Run(t, h.Done, "drift", "--stack", "app").Want(t, all(run.Unchanged, "app"))
	writeFile(t, outside, "two")
	drift := s.Run(t, h.Drifted, "drift").Want(t, h.Stacks{"app": run.Drifted, "steady": run.Unchanged})
	drift.Has(t, "app", run.Drifted, plan.Counts{Change: 1, Outputs: 1})
	s.Refused(t, "nothing awaits approval", "approve", drift.ID)
	same(t, "the state", pull(t, s.Shell, "app").raw, before.raw)

	// A preview supersedes no plan, and does not wait for one.
	correction := s.Run(t, h.Waiting, "run", "--stack", "app")
	s.Run(t, h.Done, "run", "--plan-only", "--stack", "app").Want(t, all(run.Planned, "app"))
	s.Run(t, h.Done, "approve", correction.ID)
	pull(t, s.Shell, "app").wantValue(t, "two")
}
