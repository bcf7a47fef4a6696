package e2e

import (
	"path/filepath"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

// Ana is an admin, she and Bo are in the team sre, and Cy is in none.
const ana, bo, cy = "ana@example.com", "bo@example.com", "cy@example.com"

func deploymentWith(rules string) string {
	return `version: 1
repositories:
  - {name: infra, provider: git, url: "$REPO", branch: main, poll: 0s, previews: true}
people:
  - {email: ana@example.com, teams: [sre]}
  - {email: bo@example.com, teams: [sre]}
  - {email: cy@example.com}
admins: [ana@example.com]
rules:` + rules + "\n"
}

const anyStack = ` [{match: "**"}]`

func TestEveryCommandAgainstAServer(t *testing.T) {
	s := newSite(t)
	outside := writeFile(t, filepath.Join(t.TempDir(), "outside"), "one")
	s.Commit(h.Files{"app/main.tf": holding(`file("` + outside + `")`)})
	server := s.Serve(t, deploymentWith(anyStack))
	// Nobody needs a working copy to use a deployment.
	admin, other := server.As(t, ana).In(s.Home), server.As(t, cy).In(s.Home)

	h.Contains(t, admin.Text(t, h.Done, "doctor").Stdout, "signed in as "+ana)
	first := other.Run(t, h.Waiting, "run")
	same(t, "the run's actor", first.Actor, cy)
	h.Contains(t, other.Text(t, h.Done, "show", "last").Stdout, "terraform_data.value", `"one"`)
	admin.Run(t, h.Done, "reject", first.ID).Want(t, all(run.Rejected, "app"))
	second := other.Run(t, h.Waiting, "retry", first.ID)
	other.Run(t, h.Done, "cancel", second.ID).Want(t, all(run.Canceled, "app"))
	third := other.Run(t, h.Waiting, "retry", second.ID)
	other.Run(t, h.Waiting, "resume", third.ID).Want(t, all(run.AwaitingApproval, "app"))
	admin.Run(t, h.Done, "approve", third.ID).Want(t, all(run.Applied, "app"))
	h.Contains(t, other.Text(t, h.Done, "logs", third.ID, "app", "--follow").Stdout, "Apply complete!")
	h.Contains(t, other.Text(t, h.Done, "stacks").Stdout, "app", "applied", third.Commit[:8])
	if runs := other.Runs(t); len(runs) != 3 || runs[0].ID != third.ID || runs[2].ID != first.ID {
		t.Errorf("runs lists %+v", runs)
	}
	writeFile(t, outside, "two")
	other.Run(t, h.Drifted, "drift").Has(t, "app", run.Drifted, plan.Counts{Change: 1, Outputs: 1})

	t.Run("state and the audit trail are for admins", func(t *testing.T) {
		file := writeFile(t, filepath.Join(t.TempDir(), "edited"), pull(t, admin, "app").next(`"one"`, `"edited"`))
		for _, args := range [][]string{{"audit"}, {"state", "pull", "app"}, {"state", "push", "app", file}, {"state", "history", "app"}, {"state", "unlock", "app"}} {
			other.Refused(t, "admin", args...)
		}
		admin.Text(t, h.Done, "state", "push", "app", file)
		pull(t, admin, "app").wantValue(t, "edited")
		same(t, "the last writer", history(t, admin, "app").Versions[0].Actor, ana)
		h.Contains(t, admin.Text(t, h.Done, "state", "unlock", "app").Stdout, "not locked")
		h.Contains(t, trail(t, admin), cy+" run\n"+ana+" reject app\n", cy+" cancel\n", ana+" approve app\nstepform apply app\n", ana+" state-push app\n")
	})
	t.Run("a token is needed", func(t *testing.T) {
		admin.With("STEPFORM_TOKEN=sf_mistyped").Refused(t, "stepform token", "runs")
		s.Refused(t, "not among the people", "token", "stranger@example.com")
	})
	t.Run("a second server is refused", func(t *testing.T) {
		s.In(s.Home).Refused(t, "another stepform serve", "serve", "--listen", "127.0.0.1:0")
	})
	server.Stop(t)
}

func TestADeploymentsRules(t *testing.T) {
	s := newSite(t)
	files := func(text string) h.Files {
		return h.Files{"prod/main.tf": value(text), "sandbox/main.tf": value(text), "unmatched/main.tf": value(text)}
	}
	older := s.Commit(files("older"))
	s.Commit(files("head"))
	server := s.Serve(t, deploymentWith(`
  - {match: prod, approval: {team: sre, count: 2}}
  - {match: sandbox, approval: none}`))
	asAna, asBo, asCy := server.As(t, ana), server.As(t, bo), server.As(t, cy)
	started := asAna.Text(t, h.Waiting, "run", "--yes", "--json")
	r := h.Decode[h.Run](t, started)

	t.Run("--yes satisfies no gate", func(t *testing.T) {
		h.Contains(t, started.Stderr, "--yes satisfies no gate")
		r.Want(t, h.Stacks{"prod": run.AwaitingApproval, "sandbox": run.AwaitingApproval, "unmatched": run.Blocked})
		same(t, "the number of decisions", len(r.Stack(t, "prod").Approval.Decisions), 0)
	})
	t.Run("an unmatched stack is blocked", func(t *testing.T) {
		h.Contains(t, r.Stack(t, "unmatched").Error, "no rule", "deployment.yaml")
		asAna.Refused(t, "blocked", "approve", r.ID, "unmatched")
	})
	t.Run("a team and a count", func(t *testing.T) {
		asCy.Refused(t, "not in the team sre", "approve", r.ID, "prod")
		asCy.Refused(t, "not in the team sre", "reject", r.ID, "prod")
		s.Refused(t, "not among the people", "approve", r.ID, "prod")
		asAna.Run(t, h.Waiting, "approve", r.ID, "prod").Has(t, "prod", run.AwaitingApproval, plan.Counts{Add: 1, Outputs: 1})
		asAna.Refused(t, "different people", "approve", r.ID, "prod")
		asBo.Run(t, h.Waiting, "approve", r.ID, "prod").Has(t, "prod", run.Applied, plan.Counts{Add: 1, Outputs: 1})
	})
	t.Run("approval none asks for the first apply alone", func(t *testing.T) {
		h.Contains(t, cautions(t, r, "sandbox"), "first apply")
		asCy.Run(t, h.Failed, "approve", r.ID).Want(t, h.Stacks{"prod": run.Applied, "sandbox": run.Applied, "unmatched": run.Blocked})
		s.Commit(h.Files{"sandbox/main.tf": value("newer")})
		asCy.Run(t, h.Done, "run", "--stack", "sandbox").Want(t, all(run.Applied, "sandbox"))
	})
	t.Run("only the head can be applied", func(t *testing.T) {
		s.Git("switch", "-q", "-c", "topic")
		unmerged := s.Commit(h.Files{"sandbox/main.tf": value("unmerged")})
		for _, commit := range []string{older, unmerged} {
			asAna.Refused(t, "only the head", "run", "--rev", commit, "--stack", "sandbox")
		}
		// Nor does the data directory's owner get round the rules from a branch.
		s.Run(t, h.Done, "run", "--yes", "--stack", "sandbox").Want(t, all(run.Unchanged, "sandbox"))
		preview := asCy.Run(t, h.Done, "run", "--plan-only", "--rev", unmerged, "--stack", "sandbox").Want(t, all(run.Planned, "sandbox"))
		asAna.Refused(t, "nothing awaits approval", "approve", preview.ID)
		pull(t, asAna, "sandbox").wantValue(t, "newer")
	})
}

func TestAnUnansweredPlanExpires(t *testing.T) {
	s := newSite(t)
	applied := s.Mark("applied")
	s.Commit(h.Files{"app/main.tf": onCreate("a", applied.Hit()), "after/main.tf": reading("app")})
	server := s.Serve(t, deploymentWith(` [{match: "**", approval: {timeout: 1s}}]`))
	shell := server.As(t, ana)
	// The command would race the timeout for its exit status.
	started, err := server.Client(t, ana).Start(t.Context(), api.RunRequest{})
	check(t, err)

	shell.Await(t, started.ID, run.RunExpired).Want(t, h.Stacks{"app": run.Expired, "after": run.Skipped})
	shell.Refused(t, "expired", "approve", started.ID, "app")
	h.Eventually(t, "the run to end", func() bool { return len(h.JSON[api.Runs](t, shell, h.Done, "runs", "--open").Runs) == 0 })
	applied.Want(t, 0)
}

func TestKillTheServerWhileAPlanWaits(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		s.Commit(h.Files{"app/main.tf": value("one")})
		server := s.Serve(t, deploymentWith(anyStack))
		r := server.As(t, ana).Run(t, h.Waiting, "run")
		server.KillGroup()

		shell := s.Serve(t, deploymentWith(anyStack)).As(t, bo)
		shell.Run(t, h.Done, "approve", r.ID, "--digest", r.Stack(t, "app").Digest).Want(t, all(run.Applied, "app"))
	})
}

func TestARulesVariablesAndSecrets(t *testing.T) {
	const password, key, other = "password-hunter2", "key-hunter2", "other-hunter2"
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		// Nothing here is marked sensitive: only the rule knows what is secret.
		s.Commit(h.Files{
			"app/main.tf": "variable \"size\" {}\nvariable \"password\" { default = \"withheld\" }\n" +
				holding(`"${var.size} ${var.password}"`) + "output \"size\" { value = var.size }\n" + onCreate("env", "echo key=$API_KEY other=$VAULT_TOKEN."),
			"needy/main.tf": "variable \"password\" {}\n" + holding("var.password"),
		})
		server := s.Serve(t, deploymentWith(`
  - match: "{app,needy}"
    variables:
      size: {value: large, preview: small}
      password: {secret: "env:TF_VAR_password"}
    env:
      API_KEY: {secret: "file:`+writeFile(t, filepath.Join(t.TempDir(), "key"), key+"\n")+`"}
  - {match: other, env: {VAULT_TOKEN: {secret: "env:VAULT_TOKEN"}}}`), "TF_VAR_password="+password, "VAULT_TOKEN="+other)
		shell := server.As(t, ana)

		t.Run("withheld from previews", func(t *testing.T) {
			r := shell.Run(t, h.Failed, "run", "--plan-only").Want(t, h.Stacks{"app": run.Planned, "needy": run.Failed})
			h.Contains(t, shell.Text(t, h.Done, "show", r.ID, "app").Stdout, `"small withheld"`)
			h.Contains(t, r.Stack(t, "needy").Error, "this preview lacks password")
		})
		t.Run("given to deploys and masked", func(t *testing.T) {
			shown := shell.Text(t, h.Waiting, "run", "--stack", "app").Output() + shell.Text(t, h.Done, "approve", "last").Output()
			shown += shell.Text(t, h.Done, "show", "last", "--json").Output() + shell.Log(t, "last") + server.SoFar().Output()
			h.Contains(t, shown, `"large"`, "key=*** other=.")
			h.Lacks(t, shown, password, key, other)
			pull(t, shell, "app").wantValue(t, "large "+password)
		})
	})
}
