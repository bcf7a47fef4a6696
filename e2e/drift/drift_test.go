package drift

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/slacktest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// outside is a file that a stack reads and that Git does not have.
type outside string

func newOutside(t *testing.T) outside {
	o := outside(filepath.Join(t.TempDir(), "size"))
	o.set(t, "small")
	return o
}

func (o outside) set(t *testing.T, text string) {
	if err := os.WriteFile(string(o), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (o outside) stack() string {
	return fmt.Sprintf("resource \"terraform_data\" \"db\" {\n  input = file(%q)\n}\n", o)
}

func wantStatus(t *testing.T, s harness.Shell, exit int, want string) api.Drift {
	t.Helper()
	found := harness.JSON[api.Drift](t, s, exit, "drift", "--status")
	var got []string
	for _, d := range found.Stacks {
		got = append(got, d.Path+":"+string(d.Status))
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("%+v, want %s", found, want)
	}
	return found
}

func TestLocalChecksKeepTheirRecord(t *testing.T) {
	t.Parallel()
	s, size := harness.New(t, harness.OpenTofu), newOutside(t)
	s.Commit(harness.Files{"db/main.tf": size.stack()})
	s.Run(t, harness.Done, "run", "--yes")
	wantStatus(t, s.Shell, harness.Done, "db:unchecked")

	size.set(t, "large")
	s.Commit(harness.Files{"web/main.tf": `resource "terraform_data" "web" {}`})
	s.Run(t, harness.Drifted, "drift").Want(t, harness.Stacks{"db": run.Drifted, "web": run.Planned})
	if db := wantStatus(t, s.Shell, harness.Drifted, "db:drifted web:unapplied").Stacks[0]; db.Counts != (plan.Counts{Change: 1}) || db.CheckedAt.IsZero() {
		t.Errorf("%+v", db)
	}

	if err := os.Remove(string(size)); err != nil {
		t.Fatal(err)
	}
	s.Run(t, harness.Failed, "drift", "--stack", "db")
	harness.Contains(t, s.Text(t, harness.Failed, "drift", "--status").Stdout, "failed", "1 to change", "Invalid function argument")

	size.set(t, "small")
	s.Run(t, harness.Done, "drift", "--stack", "db")
	wantStatus(t, s.Shell, harness.Done, "db:clean web:unapplied")

	s.Write(harness.Files{"deployment.yaml": "version: 1\nrules:\n  - match: '**'\n    drift:\n      schedule: 0 6 * * 1-5\n"})
	harness.Contains(t, s.Text(t, harness.Failed, "validate").Output(), "deployment.yaml:5", "cron(0 6 ? * MON-FRI *)")
}

func TestAScheduleFindsDriftAndItsRuleRemediates(t *testing.T) {
	t.Parallel()
	const ann = "ann@example.com"
	s, size, chat := harness.New(t, harness.Terraform), newOutside(t), slacktest.New(t, "#drift")
	hook, err := chat.Secret(t.Context(), "env:HOOK_drift")
	if err != nil {
		t.Fatal(err)
	}
	serve := func(keys string) (*harness.Server, harness.Shell) {
		server := s.Serve(t, `version: 1
repositories: [{name: infra, provider: git, url: "$REPO", branch: main, poll: 1s}]
people: [{email: ann@example.com}]
rules: [{match: "**", `+keys+`}]`, "HOOK="+hook)
		return server, server.As(t, ann)
	}
	posted := func(words string) (text string) {
		harness.Eventually(t, words, func() bool {
			posts := chat.In("#drift")
			i := slices.IndexFunc(posts, func(m slacktest.Message) bool { return strings.Contains(m.Text, words) })
			if i >= 0 {
				text = posts[i].String()
			}
			return i >= 0
		})
		return text
	}

	s.Commit(harness.Files{"db/main.tf": size.stack()})
	server, shell := serve("")
	harness.Eventually(t, "the baseline", func() bool { runs := shell.Runs(t); return len(runs) == 1 && runs[0].Status.Ended() })
	shell.Run(t, harness.Done, "approve", shell.Run(t, harness.Waiting, "run", "--all").ID)
	server.Stop(t)

	size.set(t, "enormous")
	const scheduled = "slack_webhook: 'env:HOOK', drift: {schedule: rate(1 day), remediate: true}"
	server, shell = serve(scheduled)
	message := posted("Drift found in db")
	found := wantStatus(t, shell, harness.Drifted, "db:drifted")
	remedy := found.Stacks[0].Remediation
	harness.Contains(t, message, "1 to change", "terraform_data.db", server.URL+"/drift?repository=infra", "/runs/"+remedy)
	harness.Lacks(t, message, "enormous")
	harness.Contains(t, read(t, server.URL+"/metrics", server.Token(t, ann), http.StatusOK), `stepform_stack_drifted{repository="infra",stack="db"} 1`)
	read(t, server.URL+"/metrics", "", http.StatusUnauthorized)
	shell.Await(t, remedy, run.Waiting)
	server.Stop(t)

	// The schedule and the waiting deploy both outlast a restart.
	server, shell = serve(scheduled)
	shell.Run(t, harness.Done, "approve", remedy).Want(t, harness.Stacks{"db": run.Applied})
	posted("Drift cleared in db")
	if next := wantStatus(t, shell, harness.Done, "db:clean").Schedules[0].Next; !next.Equal(found.Schedules[0].Next) || len(shell.Runs(t)) != 4 {
		t.Errorf("the next check moved from %s to %s, and the runs are %+v", found.Schedules[0].Next, next, shell.Runs(t))
	}
	check, err := server.Client(t, ann).CheckDrift(t.Context(), api.DriftCheck{Rule: "**"})
	if err != nil {
		t.Fatal(err)
	}
	shell.Await(t, check.ID, run.Succeeded).Want(t, harness.Stacks{"db": run.Unchanged})
}

func read(t *testing.T, address, token string, status int) string {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	if err != nil {
		t.Fatal(err)
	}
	r.Header.Set("Authorization", "Bearer "+token)
	answer, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	if err != nil || answer.StatusCode != status {
		t.Fatalf("%s: %s %s, %v", address, answer.Status, body, err)
	}
	return string(body)
}
