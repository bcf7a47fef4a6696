package forges

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

func TestA100KBPlanOr200StacksWithBackticksInNames(t *testing.T) {
	g := connect(t, harness.Files{"README.md": "Infrastructure"})
	files := harness.Files{"big`/main.tf": `resource "terraform_data" "r" {
  for_each = toset([for i in range(400) : "` + "```" + strings.Repeat("x", 250) + `${i}"])
}`}
	// These fail without a job, which keeps the test short.
	for i := range 199 {
		files[fmt.Sprintf("services/``%s%03d/main.tf", strings.Repeat("y", 100), i)] = holding("one") + "oops {"
	}
	pull := g.open(files)
	g.checked(pull.Head(), "failure")
	body := g.says(pull, "199 of 200 stacks", "400 to add", "more stacks in [the run]("+g.URL)
	if len(body) > 65536 || strings.Count(body, "<details>") != 1 || strings.Count(body, "\n````\n") != 1 || !strings.HasSuffix(body, "</details>\n") {
		t.Errorf("the comment has %d bytes, or its markup is open:\n%s", len(body), body)
	}
	if writes := g.hub.Writes(); writes > 10 {
		t.Errorf("it took %d writes", writes)
	}
}

func TestASecretThatTheProviderDoesNotMarkSensitive(t *testing.T) {
	g := connect(t, harness.Files{"app/main.tf": holding("one")})
	g.repo.Push("bob", githubtest.Main, harness.Files{"app/main.tf": holding("old-hunter2")})
	g.apply(2)
	pull := g.open(harness.Files{
		"app/main.tf":    holding("new-hunter2") + `output "password" { value = "new-hunter2" }`,
		"broken/main.tf": `resource "terraform_data" "r" { count = tonumber("bad-hunter2") }`,
	})
	g.checked(pull.Head(), "failure")
	g.says(pull, "! update terraform_data.r0", "input", "password", "`broken` failed")
	for _, call := range g.hub.Calls() {
		harness.Lacks(t, string(call.Body), "hunter2")
	}
}

func TestTwoPushesASecondApart(t *testing.T) {
	g := connect(t, harness.Files{"app/main.tf": holding("one")})
	pull := g.open(harness.Files{"app/main.tf": holding("one", "two")})
	first := pull.Head()
	g.until(func() string { return map[string]string{"": "there is no check"}[g.repo.Check(first).State] })
	g.checked(pull.Push("alice", harness.Files{"app/main.tf": holding("one", "two", "three")}), "success")
	g.says(pull, "3 to add", pull.Head()[:12])
	for _, call := range g.hub.Calls() {
		harness.Lacks(t, string(call.Body), "fail")
	}
	if check := g.repo.Check(first); check.State == "in_progress" {
		t.Errorf("the first push is left with %+v", check)
	}
}

func TestOneEventDeliveredTwice(t *testing.T) {
	g := connect(t, harness.Files{"app/main.tf": holding("one"), "db/main.tf": holding("one")})
	again := func() {
		for _, delivery := range g.hub.Deliveries() {
			g.hub.Deliver(delivery)
			delivery.ID += "-other"
			g.hub.Deliver(delivery)
		}
	}
	g.repo.Push("bob", githubtest.Main, harness.Files{"db/main.tf": holding("two")})
	pull := g.open(harness.Files{"app/main.tf": holding("two")})
	again()
	g.checked(pull.Head(), "success")
	g.await(run.Deploy, 2, run.Waiting)
	again()
	// Its answer shows that the events before it have been handled.
	pull.Comment("bob", "/stepform help")
	g.says(pull, "not one that Stepform knows")
	if previews, deploys := g.runs(run.Preview), g.runs(run.Deploy); len(previews) != 1 || len(deploys) != 2 {
		t.Errorf("the runs are %+v and %+v", previews, deploys)
	}
}

func TestAForcePushDropsTheEditToOneStack(t *testing.T) {
	g := connect(t, harness.Files{"app/main.tf": holding("one"), "dropped/main.tf": holding("one")})
	pull := g.open(harness.Files{"app/main.tf": holding("two"), "dropped/main.tf": holding("two")})
	g.says(pull, "Plan for 2 stacks", "dropped")
	pull.ForcePush("alice", harness.Files{"app/main.tf": holding("two")})
	harness.Lacks(t, g.says(pull, "Plan for 1 stack", "+ create terraform_data.r0"), "dropped")
}

func TestTwoPullRequestsTouchOneStackAndTheFirstMerges(t *testing.T) {
	g := connect(t, harness.Files{"app/main.tf": holding("one")})
	first := g.open(harness.Files{"app/first.tf": `resource "terraform_data" "first" {}`})
	second := g.open(harness.Files{"app/second.tf": `resource "terraform_data" "second" {}`})
	g.says(second, "Plan for 1 stack: 2 to add")
	base := first.Merge("bob", githubtest.MergeCommit)
	g.apply(2)
	g.says(second, "Plan for 1 stack: 1 to add\n", base[:12], "+ create terraform_data.second")
	for _, call := range g.hub.Calls() {
		harness.Lacks(t, string(call.Body), "to destroy")
	}
}

func TestTheMergeBaseIsDeeperThanTheShallowFetch(t *testing.T) {
	g := connect(t, harness.Files{"app/main.tf": holding("one"), "other/main.tf": holding("one")})
	g.hub.Withhold(true)
	head := g.repo.Head(githubtest.Main)
	g.repo.Push("alice", "old", harness.Files{"app/main.tf": holding("two")})
	for i := range 70 {
		head = g.repo.Commit("bob", head, harness.Files{"other/main.tf": holding(fmt.Sprint(i))})
	}
	g.repo.SetBranch("bob", githubtest.Main, head)
	g.hub.Withhold(false)
	pull := g.repo.Open(githubtest.Proposal{Branch: "old"})
	harness.Lacks(t, g.says(pull, "Plan for 1 stack", head[:12]), "other")
}

func TestADeployWaitsForApprovalAndAPullRequestTouchesThatStack(t *testing.T) {
	g := connect(t, harness.Files{"app/main.tf": holding("one")})
	g.repo.Push("bob", githubtest.Main, harness.Files{"app/main.tf": holding("two")})
	g.await(run.Deploy, 2, run.Waiting)
	g.checked(g.open(harness.Files{"app/main.tf": holding("three")}).Head(), "success")
	g.await(run.Deploy, 2, run.Waiting)
}
