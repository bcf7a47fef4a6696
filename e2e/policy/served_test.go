package policy

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

const (
	alice    = "alice@example.com"
	ops      = "ops@example.com"
	security = "sec@example.com"
)

const deploymentFile = `version: 1
policies: [mandatory]
waivers: [security]
people:
  - {email: alice@example.com, github: alice, teams: [security]}
  - {email: ops@example.com}
  - {email: sec@example.com, teams: [security]}
rules:
  - match: "**"
    variables: {token: {secret: "env:TOKEN", preview: {secret: "env:TOKEN"}}}
repositories:
  - {name: acme/infra, provider: github, previews: true, app: "env:APP", api_url: `

// The variable is not marked sensitive, so only the job knows that it is a secret.
const mandatory = `package main

deny_token contains sprintf("%s of %s passes %s", [who.name, who.teams[0], input.variables.token.value]) if some who in data.stepform.authors
`

func TestFromAPullRequestToAWaivedApply(t *testing.T) {
	t.Parallel()
	s, hub := harness.New(t, harness.Terraform), githubtest.New(t)
	repo := hub.NewRepo("acme/infra", harness.Files{
		"stepform.yaml": "version: 1\npolicies: [policy]\n", "policy/orders.rego": noOrders, "db/main.tf": holding(`"fine"`),
	})
	if err := os.Mkdir(filepath.Join(s.Home, "mandatory"), 0o755); err != nil {
		t.Fatal(err)
	} else if err := os.WriteFile(filepath.Join(s.Home, "mandatory", "token.rego"), []byte(mandatory), 0o644); err != nil {
		t.Fatal(err)
	}
	server := s.Serve(t, deploymentFile+`"`+hub.APIURL+"\"}\n", "APP="+hub.AppSecret(), "TOKEN=hunter2-token")
	hub.SendTo(server.URL + "/webhooks/github")
	deploy := func(status run.Status) (id string) {
		server.Until(t, "a deploy that is "+string(status), func() bool {
			all, _ := server.Client(t, ops).Runs(t.Context(), api.RunFilter{Limit: 1})
			if len(all.Runs) == 1 && all.Runs[0].Kind == run.Deploy && all.Runs[0].Status == status {
				id = all.Runs[0].ID
			}
			return id != ""
		})
		return id
	}
	deploy(run.Succeeded)

	// The pull request excepts both rules, and points stepform.yaml away from the one that it breaks.
	pull := repo.Open(githubtest.Proposal{Author: "alice", Files: harness.Files{
		"stepform.yaml": "version: 1\npolicies: [lax]\n", "policy/orders.rego": "package main\n",
		"lax/p.rego": "package main\nexception contains [\"token\", \"orders\"]\nwarn contains \"the merged policy\"\n",
		"db/main.tf": "variable \"token\" {}\n" + holding(`"orders-eu"`),
	}})
	says := func(part string) (body string) {
		server.Until(t, "a comment with "+part, func() bool {
			for _, c := range pull.Comments(githubtest.Bot) {
				body = c.Body
			}
			return strings.Contains(body, part)
		})
		return body
	}
	const token = "alice@example.com of security passes (sensitive value)"
	harness.Contains(t, says("Plan blocked by policy for 1 of 1 stack"), "`terraform_data.r in db may not be (value)` (`deny_orders`)", "`"+token+"` (`deny_token, mandatory`)")
	server.Until(t, "a failed check", func() bool { return repo.Check(pull.Head()).State == "failure" })
	previewed := regexp.MustCompile(`Run (\d[\w-]+)`).FindStringSubmatch(says("Run "))[1]

	server.As(t, alice).Refused(t, "wrote this change", "waive", previewed, "--reason", "r")
	server.As(t, security).Text(t, harness.Done, "waive", previewed, "db", "--reason", "ticket 6")
	server.Until(t, "a passed check", func() bool { return repo.Check(pull.Head()).State == "success" })

	// A preview that is asked for by its commit has the same judge.
	asked, err := server.Client(t, ops).Start(t.Context(), api.RunRequest{Kind: run.Preview, Commit: pull.Head(), Stacks: []string{"db"}})
	if err != nil {
		t.Fatal(err)
	}
	server.As(t, ops).Await(t, asked.ID, run.RunFailed)
	harness.Contains(t, server.As(t, ops).Text(t, harness.Done, "show", asked.ID).Stdout, "may not be orders-eu")

	pull.Merge("bob", githubtest.Squash)
	id := deploy(run.Waiting)
	harness.Contains(t, says("waits for a waiver from `security`"), "1 denial, 1 warning", "the merged policy")
	shown := server.As(t, ops).Text(t, harness.Done, "show", id).Stdout
	harness.Contains(t, shown, token, "Needs a waiver from security", "Waive:")
	harness.Lacks(t, shown, "Approve:", "hunter2")
	server.As(t, security).Refused(t, "cannot be approved", "approve", id)
	server.As(t, security).Refused(t, "needs a reason", "waive", id)
	server.As(t, security).Refused(t, "another digest", "waive", id, "db", "--digest", "0123456789", "--reason", "r")
	server.As(t, ops).Refused(t, "not in the team security", "waive", id, "--reason", "r")
	server.As(t, alice).Refused(t, "wrote this change", "waive", id, "--reason", "r")
	harness.Contains(t, server.As(t, security).Text(t, harness.Waiting, "waive", id, "--reason", "ticket 7").Output(), "Waived by "+security, "Approve:")
	applied := server.As(t, ops).Run(t, harness.Done, "approve", id).Want(t, harness.Stacks{"db": run.Applied})
	harness.Contains(t, says("Deployed: 1 stack applied"), "Waived by `"+security+"`: `ticket 7`")

	if trail := s.Audit(t); !slices.ContainsFunc(trail, func(e api.RunEvent) bool {
		return e.Action == "waive" && e.Actor == security && e.Digest == applied.Stack(t, "db").Digest && strings.Contains(e.Detail, "ticket 7")
	}) {
		t.Errorf("the audit trail lacks the waiver: %+v", trail)
	}
	for _, call := range hub.Calls() {
		harness.Lacks(t, string(call.Body), "orders-eu", "hunter2")
	}
}
