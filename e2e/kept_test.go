package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

func TestKeptStateIsReadByAComputedPathInAWorkspace(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		deploy(t, s, h.Files{
			"stepform.yaml": "stacks:\n- {path: up, workspaces: [eu]}\n- {path: down, depends_on: [up]}\n",
			"up/main.tf":    holding("terraform.workspace"),
			"down/main.tf": `data "terraform_remote_state" "up" {
  backend   = "local"
  workspace = "eu"
  config    = { workspace_dir = "../${base64decode(strrev("=AXd"))}/terraform.tfstate.d" }
}
` + holding(upstreamValue),
		}, "up@eu", "down")
		pull(t, s.Shell, "down").wantValue(t, "eu")
	})
}

func TestAnEncryptedUpstreamIsReadWithItsKeyAndByInputs(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.OpenTofu)
	encrypting := func(what string) string {
		return `terraform {
  encryption {
    key_provider "pbkdf2" "key" {
      passphrase    = "a-long-made-up-passphrase"
      iterations    = 200000
      hash_function = "sha256"
    }
    method "aes_gcm" "sealed" { keys = key_provider.pbkdf2.key }
` + what + "\n  }\n}\n"
	}
	up := func(text string) string {
		return encrypting("state { method = method.aes_gcm.sealed }") + value(text) + "output \"secret\" {\n  value     = \"hunter2-made-up\"\n  sensitive = true\n}\n"
	}
	readers := filepath.Join(t.TempDir(), "reader.tfstate")
	r := deploy(t, s, h.Files{
		"stepform.yaml": "stacks: [{path: up}, {path: fed, inputs: {value: {stack: up}}}]",
		"up/main.tf":    up("one"),
		"fed/main.tf":   "variable \"value\" {}\n" + holding("var.value"),
		"reader/main.tf": encrypting("remote_state_data_sources {\n  default { method = method.aes_gcm.sealed }\n}") + ownBackend(readers) + reading("up") +
			`resource "terraform_data" "copy" { triggers_replace = data.terraform_remote_state.up.outputs.secret }`,
	}, "up", "fed", "reader")
	parseState(t, readFile(t, readers)).wantValue(t, "one")
	h.Lacks(t, s.Log(t, r.ID, "reader")+s.Text(t, h.Done, "show", r.ID, "reader").Output(), "hunter2-made-up")
	older := pull(t, s.Shell, "up").raw
	h.Contains(t, older, "encrypted_data")
	s.Commit(h.Files{"up/main.tf": up("two"), "reader/main.tf": ownBackend(readers) + reading("up")})
	r = s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{"up": run.Applied, "fed": run.Applied, "reader": run.Failed})
	h.Contains(t, r.Stack(t, "reader").Error, "has no key for it")
	pull(t, s.Shell, "fed").wantValue(t, "two")

	// What was exported is no longer what the state says.
	s.Text(t, h.Done, "state", "push", "up", "--force", writeFile(t, filepath.Join(t.TempDir(), "state"), older))
	r = s.Run(t, h.Failed, "run", "--yes", "--stack", "fed")
	h.Contains(t, r.Stack(t, "fed").Error, "stepform run --stack up")
	s.Commit(h.Files{"up/main.tf": up("one")})
	s.Run(t, h.Done, "run", "--yes", "--stack", "up", "--stack", "fed")
	pull(t, s.Shell, "fed").wantValue(t, "one")
}

func TestWorkspacesThatTheBackendsSettingsNameMustSayWhichTheEngineSelects(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		states := t.TempDir()
		config := fmt.Sprintf("stacks:\n- path: app\n  workspaces: [dev]\n  backend_config: {path: %q}\n", filepath.Join(states, "{workspace}.tfstate"))
		s.Commit(h.Files{"stepform.yaml": config, "app/main.tf": "terraform {\n  backend \"local\" {}\n}\n" + value("one")})
		h.Contains(t, s.Text(t, h.Failed, "validate").Output(), "engine_workspace: default")
		h.Contains(t, s.Run(t, h.Failed, "run", "--yes").Want(t, all(run.Blocked, "app@dev")).Stack(t, "app@dev").Error, "engine_workspace: default")
		deploy(t, s, h.Files{"stepform.yaml": config + "  engine_workspace: default\n"}, "app@dev")
		parseState(t, readFile(t, filepath.Join(states, "dev.tfstate"))).wantValue(t, "one")
	})
}

func TestAnUnlockReachesTheBackendThatAScriptWrites(t *testing.T) {
	s := newSite(t)
	wrote := s.Mark("wrote")
	s.Commit(h.Files{
		"stepform.yaml":  fmt.Sprintf("flows:\n  f: [{plan: {before_init: %q}}, apply]\nstacks: [{path: app, flow: f}]\n", "cp backend.in backend.tf; "+wrote.Hit()),
		"app/backend.in": ownBackend(filepath.Join(t.TempDir(), "own.tfstate")), "app/main.tf": value("one"),
	})
	// The engine's own answer shows that the job got as far as the backend.
	h.Contains(t, s.Text(t, h.Failed, "state", "unlock", "app", "--id", "some-lock").Output(), "force-unlock failed")
	wrote.Want(t, 1)
}
