package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

const sizedStack = `variable "size" { default = "none" }
variable "zone" { default = "none" }
resource "terraform_data" "x" { input = "${var.size} ${var.zone}" }
`

func wantStanding(t *testing.T, shell h.Shell, want run.Standing) {
	t.Helper()
	if got := h.JSON[api.KnownStacks](t, shell, h.Done, "stacks", "--status").Stacks[0].Status; got != want {
		t.Fatalf("the stack is %s, want %s", got, want)
	}
}

func TestAChangedTFVarMakesItsStackUnapplied(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		s.Commit(h.Files{"app/main.tf": sizedStack + "variable \"token\" {\n  ephemeral = true\n  default = \"\"\n}\n"})
		small, large := s.With("TF_VAR_size=small"), s.With("TF_VAR_size=large")
		small.Run(t, h.Done, "run", "--yes").Want(t, h.Stacks{"app": run.Applied})
		small.With("TF_VAR_other=1", "TF_VAR_token=fresh").Run(t, h.Done, "run", "--yes").Want(t, h.Stacks{})
		wantStanding(t, small, run.StandsApplied)
		wantStanding(t, s.Shell, run.StandsUnapplied)
		large.Run(t, h.Done, "drift").Want(t, h.Stacks{"app": run.Planned})

		// The plan is made with one value, and approved from a shell that has the other.
		large.Run(t, h.Waiting, "run").Want(t, h.Stacks{"app": run.AwaitingApproval})
		small.Run(t, h.Done, "approve", "last").Want(t, h.Stacks{"app": run.Applied})
		wantStanding(t, large, run.StandsApplied)
		wantStanding(t, small, run.StandsUnapplied)
		small.Run(t, h.Done, "run", "--yes").Want(t, h.Stacks{"app": run.Applied})
		if state := s.Text(t, h.Done, "state", "pull", "app").Stdout; !strings.Contains(state, "small none") {
			t.Errorf("the state lacks the first value: %s", state)
		}
	})
}

func TestAServersVariablesMakeTheirStackUnapplied(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.Terraform)
	s.Commit(h.Files{"app/main.tf": sizedStack})
	secret := filepath.Join(s.Home, "size")
	rotate := func(value string) {
		if err := os.WriteFile(secret, []byte(value), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	config := `version: 1
repositories: [{name: infra, provider: git, url: $REPO, branch: main}]
people: [{email: ` + h.User + `}]
admins: [` + h.User + `]
rules: [{match: '**', approval: none, variables: {size: {secret: 'file:` + secret + `'}}}]
`
	rotate("small-one")
	server := s.Serve(t, config, "TF_VAR_zone=a")
	// This shell opens the data directory itself, and has not the server's environment.
	beside := s.With("TF_VAR_zone=mine")
	beside.Flags = []string{"--repository", "infra"}
	server.As(t, h.User).Run(t, h.Waiting, "run", "--all")
	server.As(t, h.User).Run(t, h.Done, "approve", "last").Want(t, h.Stacks{"app": run.Applied})
	wantStanding(t, beside, run.StandsApplied)

	rotate("large-one")
	wantStanding(t, server.As(t, h.User), run.StandsUnapplied)
	server.As(t, h.User).Run(t, h.Done, "run").Want(t, h.Stacks{"app": run.Applied})
	wantStanding(t, beside, run.StandsApplied)

	server.Stop(t)
	server = s.Serve(t, config, "TF_VAR_zone=b")
	user := server.As(t, h.User)
	user.Runs(t)
	wantStanding(t, beside, run.StandsUnapplied)
	user.Run(t, h.Done, "run").Want(t, h.Stacks{"app": run.Applied})
	user.Run(t, h.Done, "run").Want(t, h.Stacks{})
}
