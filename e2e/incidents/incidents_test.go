package incidents

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

func TestMain(m *testing.M) { h.Main(m) }

const (
	ana, bo    = "ana@example.com", "bo@example.com"
	deployment = `version: 1
repositories: [{name: infra, provider: git, url: "$REPO", branch: main, poll: 0s}]
people: [{email: ana@example.com}, {email: bo@example.com}]
admins: [ana@example.com]
`
)

func newSite(t *testing.T) *h.Site {
	t.Parallel()
	return h.New(t, h.Terraform)
}

func resources(value string, names ...string) (text string) {
	for _, name := range names {
		text += fmt.Sprintf("resource \"terraform_data\" %q {\n  input = %q\n}\n", name, value)
	}
	return text
}

func TestAFreezeHoldsWhatItMatches(t *testing.T) {
	s := newSite(t)
	s.Commit(h.Files{"envs/prod/api/main.tf": resources("one", "a"), "envs/dev/main.tf": resources("one", "a")})
	server := s.Serve(t, deployment+`rules: [{match: "**"}]`)
	admin, other := server.As(t, ana), server.As(t, bo)

	admin.Refused(t, "needs --reason", "freeze", "envs/prod/**")
	admin.Refused(t, "in quotes", "freeze", "envs/dev", "envs/prod", "--reason", "expanded by the shell")
	admin.Text(t, h.Done, "freeze", "envs/prod/**", "--reason", "database failover")
	h.Contains(t, other.Text(t, h.Done, "freeze").Stdout, "envs/prod/**", ana, "database failover")

	said := other.Text(t, h.Waiting, "run").Stdout
	r := other.Show(t, "last")
	h.Contains(t, said, "envs/prod/** is frozen by "+ana+": database failover", "--digest "+strings.TrimPrefix(r.Stack(t, "envs/dev").Digest, "sha256:")[:12]+" ")
	other.Run(t, h.Waiting, "approve", r.ID).Want(t, h.Stacks{"envs/dev": run.Applied, "envs/prod/api": run.Queued})
	h.Contains(t, other.Text(t, h.Done, "show", r.ID).Stdout, "stepform unfreeze 'envs/prod/**'")

	other.Refused(t, "or an admin", "unfreeze", "envs/prod/**")
	admin.Refused(t, "there is envs/prod/**", "unfreeze")
	h.Contains(t, admin.Text(t, h.Done, "unfreeze", "envs/prod/**").Stdout, "Nothing is frozen")
	other.Await(t, r.ID, run.Succeeded).Want(t, h.Stacks{"envs/dev": run.Applied, "envs/prod/api": run.Applied})
	h.Contains(t, admin.Text(t, h.Done, "freeze", "envs/prd", "--reason", "a misspelled pattern").Stderr, "matches no stack")

	var exported []api.RunEvent
	for line := range strings.Lines(admin.Text(t, h.Done, "audit", "--export").Stdout) {
		var event api.RunEvent
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			t.Fatalf("%v: %s", err, line)
		}
		exported = append(exported, event)
	}
	if slices.Reverse(exported); !slices.Equal(exported, admin.Audit(t)) || !slices.ContainsFunc(exported, func(e api.RunEvent) bool { return e.Action == "unfreeze" }) {
		t.Errorf("the export has %+v", exported)
	}
	other.Text(t, h.Failed, "audit", "--export")
}

func TestTargetAndReplaceNeedAPerson(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		standing := func(want run.Standing) {
			t.Helper()
			if got := h.JSON[api.KnownStacks](t, s.Shell, h.Done, "stacks", "--status").Stacks[0].Status; got != want {
				t.Errorf("the stack is %s, want %s", got, want)
			}
		}
		s.Commit(h.Files{"app/main.tf": resources("one", "a", "b")})
		s.Refused(t, "exactly one --stack", "run", "--target", "terraform_data.a")
		s.Refused(t, "addresses such as", "run", "--stack", "app", "--target=-destroy")

		r := s.Run(t, h.Waiting, "run", "--yes", "--stack", "app", "--target", "terraform_data.a")
		s.Run(t, h.Done, "approve", r.ID).Has(t, "app", run.Applied, plan.Counts{Add: 1})
		standing("unapplied")
		s.Run(t, h.Done, "run", "--yes").Has(t, "app", run.Applied, plan.Counts{Add: 1})

		r = s.Run(t, h.Waiting, "run", "--yes", "--stack", "app", "--replace", "terraform_data.b")
		s.Run(t, h.Done, "approve", r.ID).Has(t, "app", run.Applied, plan.Counts{Add: 1, Destroy: 1})
		standing("applied")
	})
}

// TestTheRevertRunbook follows "Reverting a change" in docs/approvals.md.
func TestTheRevertRunbook(t *testing.T) {
	s := newSite(t)
	s.Commit(h.Files{"app/main.tf": resources("one", "a")})
	server := s.Serve(t, strings.Replace(deployment, "poll: 0s", "poll: 1s", 1)+`rules: [{match: "**"}]`)
	ops := server.As(t, ana)
	// pushed waits for the run that the branch's head starts by itself.
	pushed := func(status run.Status) h.Run {
		t.Helper()
		head, id := strings.TrimSpace(s.Git("rev-parse", "HEAD")), ""
		server.Until(t, "a run of "+head, func() bool {
			runs := ops.Runs(t)
			if i := slices.IndexFunc(runs, func(r api.Run) bool { return r.Commit == head }); i >= 0 {
				id = runs[i].ID
			}
			return id != ""
		})
		return ops.Await(t, id, status)
	}
	pushed(run.Succeeded)
	ops.Run(t, h.Done, "approve", ops.Run(t, h.Waiting, "run", "--all").ID)

	s.Commit(h.Files{"app/main.tf": resources("one", "a", "mistake")})
	mistake := pushed(run.Waiting)
	s.Git("revert", "--no-edit", "HEAD")
	pushed(run.Succeeded).Want(t, h.Stacks{"app": run.Unchanged})
	ops.Await(t, mistake.ID, run.RunSuperseded)
	ops.Refused(t, "superseded", "approve", mistake.ID)

	s.Commit(h.Files{"app/main.tf": resources("one", "a", "applied_mistake")})
	ops.Run(t, h.Done, "approve", pushed(run.Waiting).ID).Has(t, "app", run.Applied, plan.Counts{Add: 1})
	s.Git("revert", "--no-edit", "HEAD")
	ops.Run(t, h.Done, "approve", pushed(run.Waiting).ID).Has(t, "app", run.Applied, plan.Counts{Destroy: 1})
	h.Lacks(t, ops.Text(t, h.Done, "state", "pull", "app").Stdout, "mistake")
}

func TestALocalPlanCannotBeApprovedOnceItIsReverted(t *testing.T) {
	s := newSite(t)
	s.Commit(h.Files{"app/main.tf": resources("one", "a")})
	s.Commit(h.Files{"app/main.tf": resources("one", "a", "mistake")})
	r := s.Run(t, h.Waiting, "run")
	s.Git("revert", "--no-edit", "HEAD")
	s.Refused(t, "has been reverted", "approve", r.ID)
	s.Refused(t, "has been reverted", "approve", r.ID, "app")
	s.Show(t, r.ID).Want(t, h.Stacks{"app": run.AwaitingApproval})

	r = s.Run(t, h.Waiting, "run")
	s.Commit(h.Files{"app/main.tf": resources("two", "a")})
	h.Contains(t, s.Text(t, h.Done, "approve", r.ID).Stderr, "later commits change app")
	s.Show(t, r.ID).Has(t, "app", run.Applied, plan.Counts{Add: 1})
}
