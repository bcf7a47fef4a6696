package starting

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
)

func TestMain(m *testing.M) { harness.Main(m) }

func read(t *testing.T, s *harness.Site, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(s.Dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func untouched(t *testing.T, s *harness.Site) {
	t.Helper()
	if status := s.Git("status", "--porcelain"); status != "" {
		t.Fatalf("the working copy changed:\n%s", status)
	}
}

func inS3(key string) string {
	return "terraform {\n  backend \"s3\" {\n    bucket = \"acme-state\"\n    key = \"" + key + "\"\n    region = \"eu-west-1\"\n  }\n}\n"
}

func TestFromAnEmptyRepositoryToAnAppliedService(t *testing.T) {
	t.Parallel()
	s := harness.New(t, harness.OpenTofu, "équipe infra")
	s.Refused(t, "stepform init --starter", "new", "billing")
	s.Text(t, harness.Done, "init", "--starter", "--dry-run")
	untouched(t, s)
	harness.Contains(t, s.Text(t, harness.Done, "init", "--starter").Stdout, "Created stepform.yaml, deployment.yaml", "stepform new SERVICE")
	harness.Lacks(t, s.Text(t, harness.Done, "validate").Output(), "Warning")
	s.Commit(nil)

	s.Refused(t, "--set team=VALUE", "new", "billing")
	s.Refused(t, "cannot name a service", "new", "../billing", "--set", "team=a")
	s.Refused(t, `no input "taem"`, "new", "billing", "--set", "taem=a")
	s.Refused(t, "in a directory named modules", "new", "modules", "--set", "team=a")
	const team = `R&D "core", ${file("x")} %{if} \n {{service}}`
	s.Text(t, harness.Done, "new", "billing", "--set", "team="+team, "--dry-run")
	untouched(t, s)
	for range 2 {
		s.Text(t, harness.Done, "new", "billing", "--set", "team="+team)
	}
	s.Commit(nil)
	s.Refused(t, "--force", "new", "billing", "--set", "team=other")
	untouched(t, s)

	s.Run(t, harness.Done, "run", "--yes").Want(t, harness.Stacks{"services/billing/staging": run.Applied, "services/billing/production": run.Applied})
	outputs, err := plan.StateOutputs([]byte(s.Text(t, harness.Done, "state", "pull", "services/billing/production").Stdout))
	var tags map[string]string
	if err != nil || json.Unmarshal(outputs["tags"].Value, &tags) != nil || tags["Team"] != team || tags["Environment"] != "production" {
		t.Fatalf("the engine read the tags as %q: %v", tags, err)
	}
}

func TestInitReadsARepositoryAndNewKeepsStatesApart(t *testing.T) {
	t.Parallel()
	s := harness.New(t, harness.NoEngine)
	s.Git("remote", "add", "origin", "git@github.com:Acme/platform.git")
	s.Commit(harness.Files{
		"network/main.tf":             inS3("services/taken/staging/terraform.tfstate"),
		"network/.terraform.lock.hcl": `provider "registry.opentofu.org/hashicorp/aws" {}`,
		"legacy/main.tf":              "terraform {\n  cloud {\n    organization = \"acme\"\n  }\n}\n",
		"atlantis.yaml":               "version: 3\n",
		"policy/aws/tags.rego":        "package main\n\ndeny contains \"empty\" if count(input.resource_changes) == 0\n",
		"k8s/pods.rego":               "package main\n\ndeny contains \"pod\" if input.kind == \"Pod\"\n",
	})
	harness.Contains(t, s.In(filepath.Join(s.Dir, "network")).Text(t, harness.Done, "init", "--starter").Output(),
		"cloud (1), s3 (1)", "stepform import atlantis", "stepform import hcp", "stepform setup github", "legacy is held")
	s.Text(t, harness.Done, "validate")
	harness.Contains(t, read(t, s, "stepform.yaml"), "\nengine: opentofu\n", "policies:\n  - policy\n\n")
	config, err := deployment.Load(filepath.Join(s.Dir, "deployment.yaml"))
	if err != nil || config.Repositories[0].URL != "https://github.com/Acme/platform.git" || len(config.People) != 1 || config.Rules[0].Approval.Count != 1 {
		t.Fatalf("got %+v, %v", config, err)
	}

	s.Commit(harness.Files{"stepform.yaml": "# Ours.\n"})
	harness.Contains(t, s.Text(t, harness.Done, "init").Stdout, "Kept stepform.yaml")
	s.Refused(t, "services/taken/staging would use the same state as network", "new", "taken", "--set", "team=a")
	untouched(t, s)
	harness.Contains(t, s.Text(t, harness.Done, "new", "orders", "--set", "team=a").Stdout,
		"acme-state/services/orders/staging/terraform.tfstate", "acme-state/services/orders/production/terraform.tfstate")

	s.Commit(harness.Files{"templates/fixed/main.tf": inS3("{{service}}.tfstate"), "skeleton/main.tf": inS3("{{stack}}"), "stepform.yaml": "exclude: [network]\n"})
	s.Refused(t, "same state as services/cart/production", "new", "cart", "--template", "./templates/fixed/")
	s.Refused(t, "same state as network", "new", "taken", "--set", "team=a")
	s.Refused(t, "would itself be planned as a stack", "new", "cart", "--template", "skeleton")
	untouched(t, s)

	const manifest = "apiVersion: apps/v1\n"
	s.Write(harness.Files{"deployment.yaml": manifest, "stepform.yaml": "{"})
	s.Text(t, harness.Done, "init", "--force")
	s.Text(t, harness.Done, "validate", "--config", "stepform-deployment.yaml")
	if read(t, s, "deployment.yaml") != manifest {
		t.Error("a Kubernetes manifest was replaced")
	}
}

func TestAdoptingARealStateAndRunningAgain(t *testing.T) {
	t.Parallel()
	old := testkit.NewModule(t, testkit.Program(t, "terraform"))
	old.Write(`
variable "zones" { default = ["a", "b"] }
resource "terraform_data" "core_zone" {
  count = length(var.zones)
  input = var.zones[count.index]
}
resource "terraform_data" "core_key" { input = sensitive("hunter2-hunter2") }
resource "terraform_data" "web_server" {
  for_each   = toset(["x", "y"])
  input      = [terraform_data.core_zone[*].id, terraform_data.core_zone[1].output]
  depends_on = [terraform_data.core_key]
}
`)
	old.Run("init")
	old.Run("apply", "-auto-approve")

	s := harness.New(t, harness.Terraform)
	const rules = "rules:\n  - {name: '{service}_*', stack: '%s/{service}'}\n"
	s.Commit(harness.Files{"adopt.yaml": fmt.Sprintf(rules, "live"), "other.yaml": fmt.Sprintf(rules, "moved"), "mine.yaml": fmt.Sprintf(rules, "mine"), "mine/web/web.tf": "# Ours.\n"})
	s.Commit(harness.Files{"core.yaml": "rules:\n  - {name: 'core_*', stack: core}\n"})
	harness.Contains(t, s.Text(t, harness.Done, "adopt", old.Dir, "--dry-run").Stdout, "Would create", "terraform_data.core_zone[1].output", "terraform_data_core_key_input")
	s.Refused(t, "adopt did not write", "adopt", old.Dir, "--rules", "mine.yaml", "--force")
	s.Refused(t, "terraform_data.web_server", "adopt", old.Dir, "--rules", "core.yaml", "--strict")
	harness.Contains(t, s.Text(t, harness.Done, "adopt", old.Dir, "--rules", "core.yaml", "--dry-run").Stderr, "no stack manages 1 resource")
	untouched(t, s)
	for range 2 {
		s.In(filepath.Join(s.Dir, "mine")).Text(t, harness.Done, "adopt", old.Dir, "--strict")
	}
	s.Commit(nil)
	if leaked := s.Git("log", "--format=%h", "-Shunter2"); leaked != "" {
		t.Error("a sensitive value was written")
	}
	r := s.With("TF_VAR_terraform_data_core_key_input=given").Run(t, harness.Done, "run", "--plan-only")
	// An imported terraform_data has no input, so each is also updated.
	r.Has(t, "live/core", run.Planned, plan.Counts{Import: 3, Change: 3})
	r.Has(t, "live/web", run.Planned, plan.Counts{Import: 2, Change: 2})

	s.Refused(t, "--force", "adopt", old.Dir, "--rules", "other.yaml")
	if out := s.Text(t, harness.Done, "adopt", old.Dir, "--rules", "other.yaml", "--force").Stderr; !strings.Contains(out, "live/web, from an earlier run, also imports") {
		t.Errorf("the stale stack is not named:\n%s", out)
	}
}
