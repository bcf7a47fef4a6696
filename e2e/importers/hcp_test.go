package importers

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/migrate"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/hcptest"
)

const resources = `variable "region" {}
variable "zones" {}
variable "password" { default = "none" }
resource "terraform_data" "a" { input = [var.region, var.zones, var.password] }
`

const cloud = `terraform {
  cloud {
    organization = "acme"
    workspaces { name = "network" }
  }
}
`

// applied returns the state that the real engine makes of the resources.
func applied(t *testing.T, s *h.Site, variables string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range (h.Files{"main.tf": resources, "terraform.tfvars": variables}) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.Command(filepath.Join(s.Bin, "terraform"), "apply", "-auto-approve")
	cmd.Dir, cmd.Env = dir, s.Env
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return read(t, dir, "terraform.tfstate")
}

func atSerial(state, serial string) string {
	return regexp.MustCompile(`"serial": \d+`).ReplaceAllString(state, `"serial": `+serial)
}

func states(t *testing.T, s h.Shell, exit int, want string, args ...string) {
	t.Helper()
	result := s.Text(t, exit, append(args, "--json")...)
	var got []string
	for _, w := range h.Decode[struct{ Workspaces []migrate.Workspace }](t, result).Workspaces {
		got = append(got, w.Stack+" "+w.State)
	}
	if strings.Join(got, ", ") != want {
		t.Fatalf("want %s from %s", want, result)
	}
	h.Lacks(t, result.Output(), hcptest.Token, "secret-ws-")
}

func TestHCPWorkspacesPlanWithNoChanges(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.Terraform)
	s.Commit(h.Files{
		".gitignore": "*.tfvars\n!*.auto.tfvars\n", "network/main.tf": cloud + resources,
		"app/main.tf": resources, "app/old.auto.tfvars": `region = "loses"`,
	})
	s.Git("remote", "add", "origin", "git@git.example.com:acme/infra.git")
	inApp := hcptest.Attributes{"working-directory": "app"}
	network := &hcptest.Workspace{Name: "network", State: applied(t, s, "region = \"global\"\nzones = [\"a\"]")}
	eu := &hcptest.Workspace{
		Name: "eu", Repository: "acme/infra", Attributes: inApp, After: []string{"network"},
		Variables: []hcptest.Variable{{Key: "region", Value: "eu $x"}, {Key: "zones", Value: "[]", HCL: true}},
		State:     applied(t, s, "region = \"eu $x\"\nzones = [\"a\"]"),
	}
	fake := hcptest.Start(t, network, eu, &hcptest.Workspace{Name: "us", Repository: "acme/infra", Attributes: inApp})
	fake.Sets = []hcptest.Set{
		{Name: "defaults", Global: true, Variables: []hcptest.Variable{{Key: "region", Value: "global"}}},
		{Name: "enforced", Global: true, Priority: true, Variables: []hcptest.Variable{{Key: "zones", Value: `["a"]`, HCL: true}}},
	}
	args := []string{"import", "hcp", "acme", "--hostname", fake.URL, "--remove-cloud-blocks"}
	s.Refused(t, "there is no token", args...)
	user := s.With("TFE_TOKEN=" + hcptest.Token)

	fake.Throttle(15)
	states(t, user, h.Done, "app@eu copied, app@us none, network copied", append(args, "--dry-run")...)
	if _, err := os.Stat(s.Data); err == nil {
		t.Error("a dry run made a store")
	}
	fake.Throttle(0)
	h.Contains(t, user.Text(t, h.Failed, append(args, "--data", "app")...).Stderr, "where Git would commit states")
	fake.Fail("secret-ws-network", http.StatusServiceUnavailable)
	states(t, user, h.Failed, "app@eu copied, app@us none, network failed", args...)
	untouched(t, s)
	fake.Fail("secret-ws-network", 0)
	states(t, user, h.Done, "app@eu already there, app@us none, network copied", args...)
	h.Lacks(t, s.Text(t, h.Done, "validate", "--config", "deployment.hcp.yaml").Output(), "Warning")
	s.Commit(nil)
	s.Run(t, h.Done, "run", "--yes").Want(t, h.Stacks{"network": run.Unchanged, "app@eu": run.Unchanged, "app@us": run.Applied})
	// Nothing names the workspace network now, but for its var file.
	states(t, user, h.Done, "app@eu already there, app@us none, network already there", args...)
	untouched(t, s)

	network.State = atSerial(network.State, "7")
	h.Contains(t, user.Text(t, h.Failed, args...).Stderr, "pass --force to follow it")
	fake.Workspaces[2].State = eu.State
	states(t, user, h.Failed, "app@eu already there, app@us failed, network updated", append(args, "--force")...)
	h.Contains(t, s.Text(t, h.Done, "state", "pull", "app@us").Stdout, `"global"`)
}

func TestHCPIntoADeployment(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.Terraform)
	s.Commit(h.Files{"main.tf": resources})
	fake := hcptest.Start(t, &hcptest.Workspace{
		Name: "prod", Repository: "acme/infra", Attributes: hcptest.Attributes{"auto-apply": true},
		Variables: []hcptest.Variable{{Key: "region", Value: "eu"}, {Key: "zones", Value: "2"}, {Key: "password", Sensitive: true}},
		State:     applied(t, s, "region = \"eu\"\nzones = \"2\"\npassword = \"hunter2-hunter2\""),
	})
	const ana, secret = "ana@example.com", "secretsmanager:hcp/acme/workspaces/prod/terraform/password"
	variables := []string{"TFE_TOKEN=" + hcptest.Token, "TFE_ADDRESS=" + fake.URL}
	h.Contains(t, s.With(variables...).Text(t, h.Done, "import", "hcp", "acme", "--no-state").Stdout, "not copied", secret)
	s.Commit(nil)

	rules := strings.Replace(read(t, s.Dir, "deployment.hcp.yaml"), secret, "env:PASSWORD", 1)
	server := s.Serve(t, rules+`repositories: [{name: infra, provider: git, url: "$REPO", branch: main, poll: 0s}]
people: [{email: ana@example.com}, {email: cy@example.com}]
admins: [ana@example.com]
`, "PASSWORD=hunter2-hunter2")
	server.As(t, "cy@example.com").With(variables...).Refused(t, "only the admins", "import", "hcp", "acme")
	states(t, server.As(t, ana).With(variables...), h.Done, ". copied", "import", "hcp", "acme")
	untouched(t, s)
	server.As(t, ana).Run(t, h.Done, "run").Want(t, h.Stacks{".": run.Unchanged})
}
