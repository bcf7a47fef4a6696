package forges

import (
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

func TestPlainGitByPolling(t *testing.T) {
	t.Parallel()
	site := harness.New(t, harness.Terraform)
	site.Commit(harness.Files{"app/main.tf": holding("one"), "other/main.tf": holding("one")})
	d := serve(t, site, "name: infra, url: '$REPO', poll: 1s")
	commit := site.Commit(harness.Files{"app/main.tf": holding("two")})
	d.apply(2)
	deploys := d.runs(run.Deploy)
	if len(deploys) != 2 || deploys[1].Commit != commit {
		t.Fatalf("the deploys are %+v", deploys)
	}
	d.As(t, ops).Show(t, deploys[1].ID).Want(t, harness.Stacks{"app": run.Applied})
}
