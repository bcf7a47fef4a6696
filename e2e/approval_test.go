package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

func TestApprovalFromASecondProcess(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		applied := s.Mark("applied")
		r := propose(t, s, h.Files{"app/main.tf": value("one") + onCreate("once", applied.Hit())}, "app")
		planned := r.Stack(t, "app")
		same(t, "the commit", r.Commit, s.Git("rev-parse", "HEAD"))
		h.Contains(t, planned.Engine, s.Engine)
		applied.Want(t, 0)

		// What is applied is the plan, whatever has happened to the repository since.
		s.Commit(h.Files{"app/main.tf": value("two")})
		s.Refused(t, "has the digest", "approve", r.ID, "--digest", "0000000000")
		done := s.In(s.Home).Run(t, h.Done, "approve", r.ID, "--digest", planned.Digest, "--comment", "looks right")
		done.Has(t, "app", run.Applied, plan.Counts{Add: 2, Outputs: 1})
		same(t, "the run's status", done.Status, run.Succeeded)
		pull(t, s.Shell, "app").wantValue(t, "one")
		same(t, "the working copy's status", s.Git("status", "--porcelain", "--ignored"), "")

		t.Run("the same plan is approved twice", func(t *testing.T) {
			s.Refused(t, "nothing awaits approval", "approve", r.ID)
			s.Run(t, h.Done, "resume", r.ID)
			applied.Want(t, 1)
		})
		t.Run("the audit trail", func(t *testing.T) {
			same(t, "the trail", trail(t, s.Shell), h.User+" run\n"+h.User+" approve app\nstepform apply app\n"+h.User+" state-pull app\n")
			events := s.Audit(t)
			same(t, "the approval's comment", events[1].Detail, "looks right")
			same(t, "the approved digest", events[1].Digest, planned.Digest)
			same(t, "the applied digest", events[2].Digest, planned.Digest)
		})
		t.Run("a second run finds no changes", func(t *testing.T) {
			s.Run(t, h.Done, "run", "--rev", r.Commit).Want(t, h.Stacks{})
			s.Run(t, h.Done, "run", "--rev", r.Commit, "--all").Has(t, "app", run.Unchanged, plan.Counts{})
			applied.Want(t, 1)
		})
	})
}

func TestARejectedPlanChangesNothing(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		deploy(t, s, h.Files{"app/main.tf": value("one")}, "app")
		before, applied := pull(t, s.Shell, "app"), s.Mark("applied")
		r := propose(t, s, h.Files{"app/main.tf": value("two") + onCreate("new", applied.Hit())}, "app")

		rejected := s.Run(t, h.Done, "reject", r.ID).Want(t, all(run.Rejected, "app"))
		same(t, "the run's status", rejected.Status, run.RunRejected)
		s.Refused(t, "rejected", "approve", r.ID, "app")
		same(t, "the state", pull(t, s.Shell, "app").raw, before.raw)
		applied.Want(t, 0)
		h.Contains(t, s.Text(t, h.Done, "stacks", "--status").Stdout, "unapplied")
	})
}

func TestOneFailedStackDoesNotStopTheOthers(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		mended := s.Mark("mended")
		s.Commit(h.Files{
			"bad-plan/main.tf":  output("var.undeclared"),
			"bad-apply/main.tf": onCreate("flaky", mended.Released()),
			"good/main.tf":      value("one"),
		})
		r := s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{"bad-plan": run.Failed, "bad-apply": run.Failed, "good": run.Applied})
		h.Contains(t, r.Stack(t, "bad-plan").Error, "undeclared", "main.tf:2")
		h.Contains(t, r.Stack(t, "bad-apply").Error, "exit status 1")
		pull(t, s.Shell, "good").wantValue(t, "one")

		t.Run("retry plans afresh and asks a person", func(t *testing.T) {
			mended.Release(t)
			s.Refused(t, "needs no retry", "retry", r.ID, "good")
			again := s.Run(t, h.Waiting, "retry", r.ID).Want(t, h.Stacks{"bad-plan": run.Failed, "bad-apply": run.AwaitingApproval})
			h.Contains(t, cautions(t, again, "bad-apply"), "did not finish")
			s.Run(t, h.Failed, "approve", again.ID).Has(t, "bad-apply", run.Applied, plan.Counts{Add: 1, Destroy: 1})
		})
	})
}

func TestACommitIsRevertedWhileItsPlanWaits(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		deploy(t, s, h.Files{"app/main.tf": value("one")}, "app")
		r := propose(t, s, h.Files{"app/main.tf": value("two")}, "app")

		s.Git("revert", "--no-edit", "HEAD")
		s.Run(t, h.Done, "run").Want(t, all(run.Unchanged, "app"))
		s.Refused(t, "superseded", "approve", r.ID)
		same(t, "the first run's status", s.Show(t, r.ID).Want(t, all(run.Superseded, "app")).Status, run.RunSuperseded)
		pull(t, s.Shell, "app").wantValue(t, "one")
	})
}

func TestAnApplyFailsHalfwayAndTheCommitIsReverted(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		deploy(t, s, h.Files{"app/main.tf": value("one")}, "app")
		s.Commit(h.Files{"app/main.tf": value("two") + onCreate("broken", "exit 1", "depends_on = [terraform_data.value]")})
		s.Run(t, h.Failed, "run", "--yes").Want(t, all(run.Failed, "app"))
		pull(t, s.Shell, "app").wantResources(t, "broken", "value")

		s.Git("revert", "--no-edit", "HEAD")
		r := s.Run(t, h.Waiting, "run")
		h.Contains(t, cautions(t, r, "app"), "did not finish")
		s.Run(t, h.Done, "approve", r.ID).Has(t, "app", run.Applied, plan.Counts{Change: 1, Destroy: 1, Outputs: 1})
		after := pull(t, s.Shell, "app")
		after.wantResources(t, "value")
		after.wantValue(t, "one")
	})
}

func TestStateMovesBetweenPlanAndApply(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		file, applied := filepath.Join(t.TempDir(), "own.tfstate"), s.Mark("applied")
		files := func(body string) h.Files {
			return h.Files{"kept/main.tf": body, "own/main.tf": ownBackend(file) + body, "stepform.yaml": "version: 1\nstacks: [{path: kept}]\n"}
		}
		deploy(t, s, files(value("one")), "kept", "own")
		r := propose(t, s, files(value("two")+onCreate("new", applied.Hit())), "kept", "own")

		writeFile(t, file, parseState(t, readFile(t, file)).next(`"one"`, `"by hand"`))
		piped := s.Shell
		piped.Stdin = pull(t, s.Shell, "kept").next(`"one"`, `"by hand"`)
		piped.Text(t, h.Done, "state", "push", "kept", "-")

		s.Run(t, h.Waiting, "approve", r.ID).Want(t, all(run.AwaitingApproval, "kept", "own"))
		applied.Want(t, 0)
		again := s.Show(t, r.ID)
		same(t, "the number of plans", len(again.Plans), 2)
		for _, p := range again.Plans {
			stale := r.Stack(t, p.Path).Digest
			s.Refused(t, "another digest", "approve", r.ID, p.Path, "--digest", stale)
			same(t, "the decisions on the new plan", len(again.Stack(t, p.Path).Approval.Decisions), 0)
			same(t, "the output that the new plan starts from", strings.Trim(p.Outputs[0].Before, `"`), "by hand")
		}
		s.Run(t, h.Done, "approve", r.ID).Want(t, all(run.Applied, "kept", "own"))
		applied.Want(t, 2)
	})
}
