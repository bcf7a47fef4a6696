package registry

import (
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

func TestOneTagOnGitHubPublishesEveryModule(t *testing.T) {
	t.Parallel()
	hub := githubtest.New(t)
	repo := hub.NewRepo("acme/modules", githubtest.Files{
		"main.tf": `resource "terraform_data" "never_planned" {}`, "aws/vpc/main.tf": `output "a" { value = 1 }`, "aws/vpc/examples/main.tf": "",
		"aws/DNS/main.tf.json": "{}", "aws/broken/main.tf": "output {", "aws/notes/README.md": "",
	})
	server := harness.New(t, harness.NoEngine).Serve(t, `version: 1
repositories: [{name: acme/modules, provider: github, app: 'env:APP', api_url: '`+hub.APIURL+`', poll: 0s, registry_only: true}]
people: [{email: admin@example.com}]
admins: [admin@example.com]
registry: [{module: "acme/*/aws", repository: acme/modules, directory: "aws/*", read: ["*"]}]
`, "APP="+hub.AppSecret())
	hub.SendTo(server.URL + "/webhooks/github")
	shell := server.As(t, admin)
	listed := func(want string) func() bool {
		return func() bool {
			var all []string
			for _, m := range harness.JSON[api.Modules](t, shell, harness.Done, "module", "list").Modules {
				all = append(all, m.Name+"@"+m.Latest)
			}
			return strings.Join(all, " ") == want
		}
	}
	repo.Tag("ann", "v1.0.0", repo.Head(githubtest.Main))
	harness.Eventually(t, "the first tag", listed("acme/broken/aws@ acme/dns/aws@1.0.0 acme/vpc/aws@1.0.0"))
	broken := harness.JSON[api.RegistryDetail](t, shell, harness.Done, "module", "show", "acme/broken/aws")
	if len(broken.Problems) != 1 || !strings.Contains(broken.Problems[0].Problem, "main.tf:1") {
		t.Errorf("the problems are %+v", broken.Problems)
	}
	harness.Eventually(t, "the run's end", func() bool { return shell.Runs(t)[0].Status == run.Succeeded })

	repo.Tag("ann", "v1.1.0", repo.Push("ann", githubtest.Main, githubtest.Files{"aws/broken/main.tf": "# mended"}))
	harness.Eventually(t, "the second tag", listed("acme/broken/aws@1.1.0 acme/dns/aws@1.1.0 acme/vpc/aws@1.1.0"))
	runs := shell.Runs(t)
	if len(runs) != 2 || slices.ContainsFunc(runs, func(r api.Run) bool { return r.Kind != run.Publish }) {
		t.Errorf("the runs are %+v", runs)
	}
	harness.Contains(t, shell.Log(t, runs[1].ID), "v1.0.0: published acme/vpc/aws 1.0.0", "acme/broken/aws was not published")
}
