package flows

import (
	"fmt"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

func says(t *testing.T, p *h.Process, text string) {
	t.Helper()
	p.Until(t, text, func() bool { return strings.Contains(p.SoFar().Output(), text) })
}

func TestAStackWaitsForASignalAndAProbeAndTakesInputs(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.Terraform)
	up := s.Mark("up")
	s.Commit(h.Files{
		"db/main.tf": fmt.Sprintf(`terraform {
  backend "local" { path = %q }
}
output "hosts" { value = ["a.internal", "b.internal"] }
output "password" {
  value     = "correct-horse"
  sensitive = true
}`, s.Mark("db.tfstate")),
		"app/main.tf": `variable "hosts" {}
variable "password" {}
resource "terraform_data" "a" { input = "${var.password}@${var.hosts[1]}" }
output "host" { value = var.hosts[1] }`,
		"stepform.yaml": fmt.Sprintf(`stacks:
  - path: app
    inputs:
      hosts: {stack: db}
      password: {stack: db}
    wait_for:
      - signal: migrated
      - probe: {name: health, run: %q}
        interval: 1s
`, up.Hit()+`; echo "no answer with $STEPFORM_INPUT_password"; `+up.Released()),
	})
	preview := s.Run(t, h.Done, "run", "--plan-only").Want(t, h.Stacks{"db": run.Planned, "app": run.Skipped})
	h.Contains(t, preview.Stack(t, "app").Note, "it waits for the signal migrated")

	deploy := s.Start(t, "run", "--yes", "--json")
	says(t, deploy, "app: waiting (waits for the signal migrated; raise it with: stepform signal migrated)")
	up.Want(t, 0)
	h.Contains(t, s.Text(t, h.Done, "signal", "migrated").Stdout, "app goes on")
	says(t, deploy, "waits for the probe health (no answer with ***)")
	preview = s.Run(t, h.Done, "run", "--plan-only", "--stack", "app").Want(t, h.Stacks{"app": run.Skipped})
	h.Contains(t, preview.Stack(t, "app").Note, "it waits for the probe health")

	up.Release(t)
	r := deploy.Run(t, h.Done).Want(t, h.Stacks{"db": run.Applied, "app": run.Applied})
	shown := s.Log(t, r.ID, "app") + s.Text(t, h.Done, "show", r.ID, "app").Stdout
	h.Contains(t, shown, `host = "b.internal"`)
	h.Lacks(t, shown, "correct-horse")
}

func TestAnEarlySignalCountsAndAWaitTimesOut(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.Terraform)
	s.Commit(h.Files{"early/main.tf": oneResource, "never/main.tf": oneResource, "down/main.tf": oneResource, "stepform.yaml": `stacks:
  - {path: early, wait_for: [{signal: built}]}
  - {path: never, wait_for: [{signal: withdrawn, timeout: 1s}]}
  - {path: down, wait_for: [{probe: "false", timeout: 1s}]}
`})
	h.Contains(t, s.Text(t, h.Done, "signal").Stdout, "No signal is raised")
	h.Contains(t, s.Text(t, h.Done, "signal", "built").Stdout, "No stack waits for it now")
	s.Text(t, h.Done, "signal", "withdrawn")
	s.Text(t, h.Done, "signal", "withdrawn", "--clear")
	s.Refused(t, "not a signal's name", "signal", "two words")
	s.Refused(t, "--clear needs the name", "signal", "--clear")
	if raised := h.JSON[api.Signals](t, s.Shell, h.Done, "signal").Signals; len(raised) != 1 || raised[0].Name != "built" || raised[0].Actor != h.User {
		t.Errorf("the signals are %+v", raised)
	}

	r := s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{"early": run.Applied, "never": run.Expired, "down": run.Expired})
	h.Contains(t, r.Stack(t, "never").Note, "the signal withdrawn did not come within 1s")
	h.Contains(t, r.Stack(t, "down").Note, "the probe false was not ready within 1s")
}

func TestASignalReachesADeploymentThatHasRestarted(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.Terraform)
	s.Commit(h.Files{"app/main.tf": oneResource, "stepform.yaml": "stacks: [{path: app, wait_for: [{signal: built}]}]"})
	server := s.Serve(t, deployment)
	says(t, server.As(t, ana).Start(t, "run"), "waits for the signal built")
	server.Stop(t)

	pipeline := s.Serve(t, deployment).As(t, bo).In(s.Home)
	woken := h.JSON[api.Signals](t, pipeline, h.Done, "signal", "built").Woken
	if len(woken) != 1 || woken[0].Path != "app" {
		t.Fatalf("it woke %+v", woken)
	}
	pipeline.Await(t, woken[0].Run, run.Waiting).Want(t, h.Stacks{"app": run.AwaitingApproval})
}
