package forges

import (
	"slices"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

func TestGitHubFromWebhookToApply(t *testing.T) {
	g := connect(t, harness.Files{"app/main.tf": holding("one"), "other/main.tf": holding("one")})
	pull := g.open(harness.Files{"app/main.tf": holding("one", "two")})
	g.checked(pull.Head(), "success")
	preview := g.await(run.Preview, 1, run.Succeeded)
	harness.Lacks(t, g.says(pull, "2 to add", "`app/main.tf`", "+ create terraform_data.r1", g.URL+"/runs/"+preview.ID+"/plan?stack=app"), "other")

	pull.Merge("bob", githubtest.Squash)
	g.says(pull, "Deploy is waiting for approval")
	g.As(t, alice).Text(t, harness.Failed, "approve", g.await(run.Deploy, 2, run.Waiting).ID)
	g.hub.Outage(true)
	g.apply(2)
	g.hub.Outage(false)
	g.says(pull, "Deployed: 1 stack applied", "approved by `"+ops+"`")

	pull = g.open(harness.Files{"app/main.tf": holding("one")})
	g.checked(pull.Head(), "success")
	g.says(pull, "**1 to destroy**", "- destroy terraform_data.r1")
	if labels := pull.Labels(); !slices.Equal(labels, []string{"stepform:destroy"}) {
		t.Errorf("the labels are %q", labels)
	}
}

func TestEveryWayOfMergingIsReportedOn(t *testing.T) {
	g := connect(t, harness.Files{"app/main.tf": holding("one")})
	for _, method := range []githubtest.Method{githubtest.MergeCommit, githubtest.Rebase, githubtest.Queue} {
		pull := g.open(harness.Files{string(method) + ".md": "Notes"})
		g.checked(pull.Head(), "success")
		if method == githubtest.Queue {
			g.checked(pull.Enqueue().Head, "success")
		}
		pull.Merge("bob", method)
		g.says(pull, "Deployed, with nothing to apply", "No stack is affected")
	}
}

func TestAForkWaitsForAMaintainer(t *testing.T) {
	g := connect(t, harness.Files{"app/main.tf": holding("one")})
	pull := g.repo.Open(githubtest.Proposal{Author: "mallory", Fork: true, Files: harness.Files{"app/main.tf": holding("two")}})
	g.checked(pull.Head(), "action_required")
	pull.Comment("mallory", "/stepform plan")
	g.says(pull, "`mallory` was ignored")
	read := pull.Head()
	pull.Comment("bob", "/stepform plan")
	g.checked(read, "success")

	g.checked(pull.Push("mallory", harness.Files{"app/main.tf": holding("three")}), "action_required")
	g.repo.Rerun("bob", read)
	g.says(pull, "may have been meant for another commit")
	if previews := g.runs(run.Preview); len(previews) != 1 {
		t.Errorf("the previews are %+v", previews)
	}
}

func TestFailuresNameTheirFiles(t *testing.T) {
	g := connect(t, harness.Files{"app/main.tf": holding("one")})
	pull := g.open(harness.Files{"app/more.tf": "\noutput \"x\" {\n  value = var.missing\n}\n"})
	g.checked(pull.Head(), "failure")
	harness.Lacks(t, g.says(pull, "plan failed at ", "app/more.tf:3", "[Log]("+g.URL), "undeclared input variable")

	g.repo.Push("alice", "late", harness.Files{"README.md": "Mine"})
	g.repo.Push("bob", githubtest.Main, harness.Files{"README.md": "Theirs"})
	pull = g.repo.Open(githubtest.Proposal{Branch: "late"})
	g.checked(pull.Head(), "failure")
	g.says(pull, "conflicts in README.md")
}

func TestABranchThatIsBehindIsRefusedAndLostEventsAreFound(t *testing.T) {
	g := connect(t, harness.Files{"app/main.tf": holding("one")}, "require_up_to_date: true, poll: 1s")
	g.hub.Withhold(true)
	g.repo.Push("alice", "late", harness.Files{"a.md": "Mine"})
	head := g.repo.Push("bob", githubtest.Main, harness.Files{"b.md": "Theirs"})
	pull := g.repo.Open(githubtest.Proposal{Branch: "late"})
	g.checked(pull.Head(), "failure")
	g.checked(pull.UpdateBranch("alice"), "success")
	if deploy := g.await(run.Deploy, 2, run.Succeeded); deploy.Commit != head {
		t.Errorf("deployed %s, want %s", deploy.Commit, head)
	}
}
