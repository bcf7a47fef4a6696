package broker_test

import (
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

const role = "arn:aws:iam::111111111111:role/"

var deploymentYAML = strings.Replace(pt.Base, "url: /srv/git/infra,", "url: 'https://git.example.com/infra', token: 'env:GIT_TOKEN',", 1) + `rules:
  - match: '**'
    plan_role: ` + role + `plan
    apply_role: ` + role + `apply
    profiles:
      dns: {plan_role: '` + role + `dns-plan', apply_role: '` + role + `dns-apply'}
    variables:
      size: large
      password: {secret: 'env:PASSWORD', preview: stand-in}
    env:
      API_KEY: {secret: 'env:API_KEY'}
      DB_KEY: {secret: 'env:DB_KEY', preview: {secret: 'env:DB_READ_KEY'}}
`

// started returns an unclaimed job of that kind. Its stack is "app", whose
// kept state is at serial 1, and which reads the kept state of "network".
func started(t *testing.T, kind job.Kind) (*pt.Rig, *pt.Job) {
	t.Helper()
	t.Parallel()
	rig := pt.New(t, deploymentYAML)
	rig.Commit(pt.Kept("network", "v1"), pt.Kept("app", "v1", "network"))
	rig.Deploy(run.Request{})
	rig.SetWorld("app", "drifted")
	name := "app"
	if kind == job.Checkout {
		name = ""
	}
	held := rig.Hold(kind, name)
	id := rig.Submit(run.Request{Kind: map[job.Kind]run.Kind{job.Preview: run.Preview, job.Drift: run.Drift}[kind], Stacks: []string{"app"}})
	if kind == job.Apply {
		rig.Approve(id, "app")
	}
	return rig, held.Started()
}

func claimed(t *testing.T, kind job.Kind) (*pt.Rig, *pt.Job) {
	t.Helper()
	rig, j := started(t, kind)
	if err := j.Claim(); err != nil {
		t.Fatal(err)
	}
	return rig, j
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func answers(t *testing.T, what string, err error, want int) {
	t.Helper()
	if got := pt.Status(err); got != want {
		t.Errorf("%s: got %d (%v), want %d", what, got, err, want)
	}
}

func second[T any](_ T, err error) error { return err }

func alarms(rig *pt.Rig) int { return strings.Count(rig.Log(), `"alarm":"second_claim"`) }
