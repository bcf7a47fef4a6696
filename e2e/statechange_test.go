package e2e

import (
	"fmt"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

func TestANewDependencyIsAChangeThatNeedsApproval(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		const config = "resource \"terraform_data\" \"network\" {}\nresource \"terraform_data\" \"server\" { %s }\n"
		deploy(t, s, h.Files{"app/main.tf": fmt.Sprintf(config, "")}, "app")
		s.Commit(h.Files{"app/main.tf": fmt.Sprintf(config, "depends_on = [terraform_data.network]")})

		s.Run(t, h.Done, "drift").Want(t, all(run.Unchanged, "app"))
		waiting := s.Run(t, h.Waiting, "run")
		waiting.Has(t, "app", run.AwaitingApproval, plan.Counts{State: 1})
		h.Contains(t, s.Text(t, h.Done, "show", waiting.ID).Stdout,
			"record terraform_data.server (only in the state: now depends on terraform_data.network)", "1 to record in the state")
		s.Run(t, h.Done, "approve", waiting.ID).Want(t, all(run.Applied, "app"))
		h.Contains(t, pull(t, s.Shell, "app").raw, `"dependencies"`)
	})
}

func TestKeptStateIsEncryptedByAChangeOfItsOwn(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.OpenTofu)
	deploy(t, s, h.Files{"app/main.tf": value("plain-marker")}, "app")
	deploy(t, s, h.Files{"app/encryption.tf": `terraform {
  encryption {
    key_provider "pbkdf2" "k" {
      passphrase    = "a-long-made-up-passphrase"
      iterations    = 200000
      hash_function = "sha256"
    }
    method "aes_gcm" "new" { keys = key_provider.pbkdf2.k }
    method "unencrypted" "old" {}
    state {
      method = method.aes_gcm.new
      fallback { method = method.unencrypted.old }
    }
  }
}`}, "app").Has(t, "app", run.Applied, plan.Counts{State: 1})
	stored := s.Text(t, h.Done, "state", "pull", "app").Stdout
	h.Contains(t, stored, "encrypted_data")
	h.Lacks(t, stored, "plain-marker")
	s.Run(t, h.Done, "run", "--all").Want(t, all(run.Unchanged, "app"))
}

func TestOnlyNewBindingsCostAReadOfTheState(t *testing.T) {
	s := newSite(t)
	calls := s.Mark("calls")
	s.WrapEngine(t, fmt.Sprintf(`echo "$1" >> '%s'; exec "$ENGINE" "$@"`, calls))
	pulls := func() int { return strings.Count(readFile(t, string(calls)), "state") }
	config := fmt.Sprintf("terraform {\n  backend \"local\" { path = %q }\n}\nprovider \"null\" { alias = \"other\" }\n", s.Mark("own.tfstate"))
	deploy(t, s, h.Files{"app/main.tf": config + `resource "null_resource" "a" {}`}, "app")

	before := pulls()
	s.Run(t, h.Done, "run", "--all").Want(t, all(run.Unchanged, "app"))
	same(t, "the reads of the state", pulls(), before)
	deploy(t, s, h.Files{"app/main.tf": config + `resource "null_resource" "a" { provider = null.other }`}, "app").Has(t, "app", run.Applied, plan.Counts{State: 1})
}
