package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// parallelism is the number of stacks that either side works on at once.
var parallelism = runtime.NumCPU()

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// stacks returns n stacks that each have the files.
func stacks(n int, files harness.Files) harness.Files {
	all := harness.Files{}
	for i := range n {
		for name, text := range files {
			all[fmt.Sprintf("stack%02d/%s", i, name)] = text
		}
	}
	return all
}

// bare times init and plan -out in a fresh copy of each stack, with env added to the site's.
func bare(b *testing.B, site *harness.Site, n int, files harness.Files, env ...string) time.Duration {
	root, program := b.TempDir(), testkit.Program(b, testkit.Engines[site.Engine])
	defer os.RemoveAll(root)
	for name, text := range stacks(n, files) {
		must(b, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		must(b, os.WriteFile(filepath.Join(root, name), []byte(text), 0o644))
	}
	dirs, err := os.ReadDir(root)
	must(b, err)
	var group errgroup.Group
	group.SetLimit(parallelism)
	began := time.Now()
	for _, dir := range dirs {
		group.Go(func() error {
			for _, args := range [][]string{{"init", "-input=false"}, {"plan", "-input=false", "-out=saved"}} {
				cmd := exec.Command(program, args...)
				cmd.Dir, cmd.Env = filepath.Join(root, dir.Name()), slices.Concat(site.Env, env)
				if out, err := cmd.CombinedOutput(); err != nil {
					return fmt.Errorf("%s: %w\n%s", args[0], err, out)
				}
			}
			return nil
		})
	}
	must(b, group.Wait())
	return time.Since(began)
}

// race has both sides' times, one of each for every round.
type race struct{ ours, bare []time.Duration }

func (r *race) add(ours, bare time.Duration) {
	r.ours, r.bare = append(r.ours, ours), append(r.bare, bare)
}

func median(times []time.Duration) float64 {
	sorted := slices.Sorted(slices.Values(times))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]).Seconds() / 2
}

func (r *race) report(b *testing.B, target float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(r.ours), "stepform-s")
	b.ReportMetric(median(r.bare), "bare-s")
	b.ReportMetric(median(r.ours)/median(r.bare), "ratio")
	b.ReportMetric(target, "target")
}

// deployment is `stepform serve`, connected to a repository on the GitHub fake.
type deployment struct {
	*harness.Server
	hub  *githubtest.Server
	repo *githubtest.Repo
}

func serve(b *testing.B, site *harness.Site, files harness.Files) *deployment {
	d := &deployment{hub: githubtest.New(b)}
	d.repo = d.hub.NewRepo("acme/infra", files)
	d.Server = site.Serve(b, fmt.Sprintf(`version: 1
max_jobs: %d
repositories: [{name: acme/infra, provider: github, previews: true, app: "env:APP", api_url: %q}]
people: [{email: ops@example.com, github: alice}]
rules: [{match: "**"}]
`, parallelism, d.hub.APIURL), "APP="+d.hub.AppSecret())
	d.hub.SendTo(d.URL + "/webhooks/github")
	d.rest(b)
	return d
}

// rest waits until every run has ended, and GitHub has heard the last of it.
func (d *deployment) rest(b *testing.B) {
	client, calls := d.Client(b, "ops@example.com"), -1
	d.Until(b, "the deployment to rest", func() bool {
		time.Sleep(200 * time.Millisecond)
		all, err := client.Runs(b.Context(), api.RunFilter{Limit: 1})
		must(b, err)
		before := calls
		calls = len(d.hub.Calls())
		return len(all.Runs) > 0 && all.Runs[0].Status.Ended() && calls == before
	})
}

// preview times a new pull request, from its webhook until its comment has the plans.
func (d *deployment) preview(b *testing.B, files harness.Files, resources int) time.Duration {
	d.hub.Withhold(true)
	sent := len(d.hub.Deliveries())
	pull := d.repo.Open(githubtest.Proposal{Files: files})
	webhooks := d.hub.Deliveries()[sent:]
	d.hub.Withhold(false)
	// A lone webhook finds no runner's process left from the last one.
	time.Sleep(1200 * time.Millisecond)

	began, body := time.Now(), ""
	for _, webhook := range webhooks {
		d.hub.Deliver(webhook)
	}
	for !strings.Contains(body, "Plan for") || !strings.Contains(body, fmt.Sprintf(": %d to add", resources)) {
		if time.Since(began) > 2*harness.Patience || strings.Contains(body, "failed") {
			b.Fatalf("the comment is %s\n%s", body, d.SoFar().Stderr)
		}
		time.Sleep(2 * time.Millisecond)
		for _, comment := range pull.Comments(githubtest.Bot) {
			body = comment.Body
		}
	}
	took := time.Since(began)
	d.rest(b)
	return took
}
