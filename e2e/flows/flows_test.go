package flows

import (
	"fmt"
	"os"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

func TestMain(m *testing.M) { h.Main(m) }

const ana, bo = "ana@example.com", "bo@example.com"

const deployment = `version: 1
repositories: [{name: infra, provider: git, url: "$REPO", branch: main, poll: 0s}]
people:
  - {email: ana@example.com, teams: [sre]}
  - {email: bo@example.com, teams: [security]}
rules:
  - {match: "**", approval: {team: sre}, variables: {owner: operator}}
`

const oneResource = `resource "terraform_data" "a" {}
output "url" { value = "https://app.example.com" }
`

// trail is a file to which scripts add a line each.
type trail string

func (f trail) want(t *testing.T, lines ...string) {
	t.Helper()
	text, _ := os.ReadFile(string(f))
	if got := strings.TrimSpace(string(text)); got != strings.Join(lines, "\n") {
		t.Errorf("the scripts wrote:\n%s\nwant %q", got, lines)
	}
	_ = os.Remove(string(f))
}

func TestAFlowAddsGatesAfterTheOperators(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.Terraform)
	said := trail(s.Mark("trail"))
	s.Commit(h.Files{
		"app/main.tf": oneResource + `variable "owner" {}`,
		"ci/say.sh":   `echo "$* in $STEPFORM_KIND" >>"$TRAIL"`,
		"stepform.yaml": fmt.Sprintf(`flows:
  guarded:
    - script: sh ../ci/say.sh "for $TF_VAR_owner"
    - plan:
        after:
          - name: Cost
            run: |
              grep -q terraform_data.a "$STEPFORM_PLAN_JSON"
              echo "$STEPFORM_TO_ADD more" >"$STEPFORM_NOTES"
    - approval: {name: Security, team: security}
    - script: terraform show "$STEPFORM_PLAN" && sh ../ci/say.sh checked
    - approval: {name: Release}
    - script: sh ../ci/say.sh backup
    - apply
    - script: sh ../ci/say.sh "$STEPFORM_OUTPUT_url"
stacks:
  - {path: app, flow: guarded, variables: {owner: repository}, env: {TRAIL: %q}}
`, said),
	})
	server := s.Serve(t, deployment)
	sre, security := server.As(t, ana), server.As(t, bo)

	r := sre.Run(t, h.Waiting, "run")
	said.want(t, "for operator in plan")
	h.Contains(t, sre.Text(t, h.Done, "show", r.ID).Stdout, "Cost", "1 more")
	security.Refused(t, "not in the team sre", "approve", r.ID)
	sre.Run(t, h.Waiting, "approve", r.ID)
	sre.Refused(t, "not in the team security", "approve", r.ID)
	said.want(t)
	if gate := security.Run(t, h.Waiting, "approve", r.ID).Stack(t, "app").Approval; gate.Name != "Release" || gate.Gate != 3 {
		t.Fatalf("it waits at %+v", gate)
	}
	said.want(t, "checked in plan")
	sre.Run(t, h.Done, "approve", r.ID).Want(t, h.Stacks{"app": run.Applied})
	said.want(t, "backup in apply", "https://app.example.com in apply")

	sre.Run(t, h.Done, "drift").Want(t, h.Stacks{"app": run.Unchanged})
	said.want(t, "for operator in drift")
}

func TestChosenFlowsTemplatesAndFailures(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.OpenTofu)
	s.Link(t, "bash")
	said := trail(s.Mark("trail"))
	config := fmt.Sprintf(`flows:
  legacy:
    - terrakube: ci/template.yaml
  rebuild:
    - destroy_plan
    - apply
    - plan
    - apply:
        after: exit 4
        on_failure: echo "$STEPFORM_ERROR" >>"$TRAIL"
stacks:
  - {path: app, flow: legacy, env: {TRAIL: %q}}
`, said)
	s.Commit(h.Files{"app/main.tf": oneResource, "stepform.yaml": config, "ci/template.yaml": `flow:
  - type: terraformPlan
    step: 100
    commands:
      - runtime: BASH
        priority: 200
        after: true
        script: test -s terraformLibrary.tfPlan && echo "$GREETING $workspaceId" >>"$TRAIL"
      - runtime: BASH
        priority: 100
        beforeInit: true
        script: echo GREETING=hello >>"$terrakubeEnv"
  - {type: terraformApply, step: 200}
`})
	s.Run(t, h.Done, "run", "--plan-only").Want(t, h.Stacks{"app": run.Planned})
	s.Run(t, h.Done, "run", "--yes").Want(t, h.Stacks{"app": run.Applied})
	said.want(t, "hello app", "hello app")

	s.Refused(t, `did you mean "rebuild"`, "run", "--flow", "rebiuld")
	r := s.Run(t, h.Failed, "run", "--flow", "rebuild", "--stack", "app", "--yes").Want(t, h.Stacks{"app": run.Failed})
	const failure = `the apply itself succeeded, but the script "exit 4" failed with exit status 4`
	h.Contains(t, r.Stack(t, "app").Error, failure)
	h.Contains(t, s.Log(t, r.ID, "app"), "1 destroyed", "1 added")
	said.want(t, failure)

	s.Write(h.Files{"stepform.yaml": strings.Replace(config, "    - plan\n", "", 1)})
	h.Contains(t, s.Text(t, h.Failed, "validate").Stderr, "stepform.yaml:7: this apply has no plan before it")
	s.Write(h.Files{"stepform.yaml": config, "ci/template.yaml": "flow:\n- type: terraformPlan\n  step: 1\n  commands:\n  - {runtime: GROOVY, script: x, after: true}"})
	h.Contains(t, s.Text(t, h.Failed, "validate").Stderr, "ci/template.yaml:5: GROOVY does not run here")
}

func TestAFailedScriptAfterAnApplyHoldsUntilItPassesOrIsWaived(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.Terraform)
	said, healthy := trail(s.Mark("trail")), s.Mark("healthy")
	files := func(version string) h.Files {
		resource := fmt.Sprintf(`resource "terraform_data" "a" { input = %q }`, version)
		return h.Files{"stg/main.tf": resource, "prod/main.tf": resource}
	}
	s.Commit(files("v1"))
	s.Commit(h.Files{"stepform.yaml": fmt.Sprintf(`flows:
  smoke: [plan, {apply: {after: 'echo smoke >>"$TRAIL"; test -e "$HEALTHY"'}}]
stacks:
  - {match: stg, flow: smoke, env: {TRAIL: %q, HEALTHY: %q}}
  - {match: prod, depends_on: [stg]}
`, said, healthy)})
	s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{"prod": run.Skipped, "stg": run.Failed})
	s.Run(t, h.Failed, "retry", "last", "--yes").Want(t, h.Stacks{"prod": run.Skipped, "stg": run.Failed})
	said.want(t, "smoke", "smoke")

	h.Contains(t, s.Text(t, h.Done, "waive", "last", "stg", "--reason", "the probe is wrong").Stdout, "Waived")
	s.Run(t, h.Done, "retry", "last", "--yes").Want(t, h.Stacks{"prod": run.Applied, "stg": run.Unchanged})
	said.want(t)

	s.Commit(files("v2"))
	s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{"prod": run.Skipped, "stg": run.Failed})
	if err := os.WriteFile(string(healthy), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	s.Run(t, h.Done, "retry", "last", "--yes").Want(t, h.Stacks{"prod": run.Applied, "stg": run.Applied})
	said.want(t, "smoke", "smoke")
}
