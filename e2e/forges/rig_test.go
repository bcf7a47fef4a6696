package forges

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

func TestMain(m *testing.M) { harness.Main(m) }

const alice, ops = "alice@example.com", "ops@example.com"

// holding is a stack's code, with one resource for each value.
func holding(values ...string) (code string) {
	for i, value := range values {
		code += fmt.Sprintf("resource \"terraform_data\" \"r%d\" {\n  input = %q\n}\n\n\n\n", i, value)
	}
	return code
}

// deployment is a server that has connected to its one repository.
type deployment struct {
	*harness.Server
	site   *harness.Site
	client *api.Client
	t      *testing.T
}

func serve(t *testing.T, site *harness.Site, repository string, variables ...string) *deployment {
	t.Helper()
	d := &deployment{site: site, t: t, Server: site.Serve(t, `version: 1
repositories: [{`+repository+`}]
people:
  - {email: alice@example.com, github: alice, iam: ["arn:aws:iam::123456789012:user/alice"]}
  - {email: ops@example.com}
rules: [{match: "**"}]
`, variables...)}
	d.client = d.Client(t, ops)
	if baseline := d.await(run.Deploy, 1, run.Succeeded); len(baseline.Stacks) > 0 {
		t.Fatalf("connecting ran %v", baseline.Stacks)
	}
	return d
}

// runs lists the runs of a kind, oldest first.
func (d *deployment) runs(kind run.Kind) []api.Run {
	d.t.Helper()
	all, err := d.client.Runs(d.t.Context(), api.RunFilter{Limit: 100})
	if err != nil {
		d.t.Fatal(err)
	}
	slices.Reverse(all.Runs)
	return slices.DeleteFunc(all.Runs, func(r api.Run) bool { return r.Kind != kind })
}

// until waits for what says "", and shows its last words if that never comes.
func (d *deployment) until(missing func() string) {
	d.t.Helper()
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(100 * time.Millisecond) {
		why := missing()
		if why == "" {
			return
		} else if time.Now().After(deadline) || !d.Running() {
			d.t.Fatalf("%s\n%s", why, d.SoFar().Stderr)
		}
	}
}

// await waits for the nth run of a kind to have a status.
func (d *deployment) await(kind run.Kind, n int, status run.Status) (r api.Run) {
	d.t.Helper()
	d.until(func() string {
		if all := d.runs(kind); len(all) >= n {
			if r = all[n-1]; r.Status == status {
				return ""
			} else if r.Status.Ended() {
				d.t.Fatalf("%s %d is not %s: %+v\n%s", kind, n, status, r, d.SoFar().Stderr)
			}
		}
		return fmt.Sprintf("%s %d is not %s: %+v", kind, n, status, r)
	})
	return r
}

// apply approves the nth deploy, and waits for its end.
func (d *deployment) apply(n int) {
	d.t.Helper()
	d.As(d.t, ops).Text(d.t, harness.Done, "approve", d.await(run.Deploy, n, run.Waiting).ID)
	d.await(run.Deploy, n, run.Succeeded)
}

// comment waits for a pull request's one comment to have all the parts.
func (d *deployment) comment(list func() []string, parts ...string) (body string) {
	d.t.Helper()
	d.until(func() string {
		all := list()
		if len(all) > 1 {
			d.t.Fatalf("there are several comments: %q", all)
		}
		body = strings.Join(all, "")
		if slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(body, part) }) {
			return fmt.Sprintf("the comment lacks some of %q:\n%s", parts, body)
		}
		return ""
	})
	return body
}

// onGitHub is a deployment whose App is installed on repo.
type onGitHub struct {
	*deployment
	hub  *githubtest.Server
	repo *githubtest.Repo
}

func connect(t *testing.T, files harness.Files, keys ...string) *onGitHub {
	t.Helper()
	t.Parallel()
	g := &onGitHub{hub: githubtest.New(t)}
	g.repo = g.hub.NewRepo("acme/infra", files)
	keys = append(keys, "name: acme/infra, provider: github, previews: true, app: 'env:APP', api_url: '"+g.hub.APIURL+"'")
	g.deployment = serve(t, harness.New(t, harness.Terraform), strings.Join(keys, ", "), "APP="+g.hub.AppSecret())
	g.hub.SendTo(g.URL + "/webhooks/github")
	return g
}

func (g *onGitHub) open(files harness.Files) *githubtest.Pull {
	return g.repo.Open(githubtest.Proposal{Files: files})
}

func (g *onGitHub) says(pull *githubtest.Pull, parts ...string) string {
	g.t.Helper()
	return g.comment(func() (bodies []string) {
		for _, c := range pull.Comments(githubtest.Bot) {
			bodies = append(bodies, c.Body)
		}
		return bodies
	}, parts...)
}

func (g *onGitHub) checked(commit, state string) {
	g.t.Helper()
	g.until(func() string {
		if check := g.repo.Check(commit); check.State != state || check.Name != "stepform" {
			return fmt.Sprintf("the check is %+v, want %s", check, state)
		}
		return ""
	})
}
