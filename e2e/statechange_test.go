package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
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
	inClear := pull(t, s.Shell, "app")
	encrypting := deploy(t, s, h.Files{"app/encryption.tf": `terraform {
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
}`}, "app")
	encrypting.Has(t, "app", run.Applied, plan.Counts{State: 1})
	h.Contains(t, s.Text(t, h.Done, "show", encrypting.ID, "app").Stdout, "`stepform state purge app`")
	stored := s.Text(t, h.Done, "state", "pull", "app").Stdout
	h.Contains(t, stored, "encrypted_data")
	h.Lacks(t, stored, "plain-marker")

	h.Contains(t, s.Text(t, h.Done, "state", "history", "app").Stdout, "`stepform state purge app`")
	keep := fmt.Sprint(history(t, s.Shell, "app").Versions[0].Version)
	s.Refused(t, "`stepform state purge app --keep "+keep+"`", "state", "purge", "app")
	s.Text(t, h.Done, "state", "purge", "app", "--keep", keep)
	h.Lacks(t, s.Text(t, h.Done, "state", "history", "app").Stdout, "in clear")
	h.Contains(t, trail(t, s.Shell), h.User+" state-purge app")
	files, err := filepath.Glob(filepath.Join(s.Data, "objects", "state", "*", "app", "*"))
	check(t, err)
	same(t, "the number of files", fmt.Sprint(len(files)), keep)
	for _, file := range files {
		h.Lacks(t, readFile(t, file), "plain-marker")
	}
	// A copy of a purged version is still known, and so blocks nothing.
	local := writeFile(t, filepath.Join(s.Dir, "app", "terraform.tfstate"), inClear.raw)
	s.Run(t, h.Done, "run", "--all").Want(t, all(run.Unchanged, "app"))

	s.Refused(t, "run `tofu state rm` there, then `stepform state push app terraform.tfstate`", "state", "rm", "app", "terraform_data.value")
	writeFile(t, local, s.Text(t, h.Done, "state", "pull", "app").Stdout)
	byHand := testkit.NewModule(t, testkit.Program(t, "tofu"))
	byHand.Dir = filepath.Dir(local)
	byHand.Run("state", "rm", "terraform_data.value")
	s.In(byHand.Dir).Text(t, h.Done, "state", "push", "app", "terraform.tfstate")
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
