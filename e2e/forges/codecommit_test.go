package forges

import (
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/awsenv"
	"github.com/stepform/stepform/internal/testkit/codecommittest"
)

func TestCodeCommitByPollingFromCommentToApply(t *testing.T) {
	t.Parallel()
	service := codecommittest.New(t)
	repo := service.NewRepo("infra", harness.Files{"app/main.tf": holding("one"), "other/main.tf": holding("one")})
	repo.Require(codecommittest.Rule{Needed: 1})
	keys := "name: infra, provider: codecommit, previews: true, poll: 1s, api_url: '" + service.URL + "', url: '" + repo.URL + "'"
	d := serve(t, harness.New(t, harness.Terraform), keys, awsenv.Variables(service.URL)...)

	pull := repo.Open(codecommittest.Proposal{Files: harness.Files{"app/main.tf": holding("one") + "oops {"}})
	says := func(parts ...string) string {
		return d.comment(func() (bodies []string) {
			for _, c := range pull.Comments("operator") {
				bodies = append(bodies, c.Body)
			}
			return bodies
		}, parts...)
	}
	if says("Plan failed", "main.tf:7"); pull.Mergeable() {
		t.Fatal("a failed preview approved the revision")
	}
	pull.Push("alice", harness.Files{"app/main.tf": holding("one", "two")})
	harness.Lacks(t, says("2 to add", "+ create terraform_data.r1"), "<details>", "other")
	pull.Comment("bob", "/stepform plan app")
	says("2 to add", d.await(run.Preview, 3, run.Succeeded).ID)
	d.until(func() string { return map[bool]string{false: "the revision is not approved"}[pull.Mergeable()] })

	pull.Merge("bob", codecommittest.ThreeWay)
	says("Deploy is waiting for approval")
	d.As(t, alice).Text(t, harness.Failed, "approve", d.await(run.Deploy, 2, run.Waiting).ID)
	d.apply(2)
	says("Deployed: 1 stack applied", "approved by `"+ops+"`")
}
