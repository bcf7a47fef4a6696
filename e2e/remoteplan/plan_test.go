package remoteplan

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

func TestMain(m *testing.M) { h.Main(m) }

const (
	ana, bo = "ana@example.com", "bo@example.com"

	config = `version: 1
repositories: [{name: infra, url: "$REPO", branch: main, poll: 0s, previews: true}]
people: [{email: ana@example.com}, {email: bo@example.com}]
rules: [{match: "**"}]
`
	noForbidden = `package main
deny contains "forbidden is forbidden" if input.resource_changes[_].change.after.input == "forbidden"
`
)

func holding(expression string) string {
	return `resource "terraform_data" "a" { input = ` + expression + " }\n"
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, dir string, files h.Files) {
	t.Helper()
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
}

// untouched returns a check that nothing under dir, .git included, has come, gone or changed.
func untouched(t *testing.T, dir string) func() {
	sum := func() string {
		var all strings.Builder
		must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			content, _ := os.ReadFile(path)
			fmt.Fprintf(&all, "%s %x\n", path, sha256.Sum256(content))
			return err
		}))
		return all.String()
	}
	before := sum()
	return func() {
		t.Helper()
		if after := sum(); after != before {
			t.Errorf("the working copy was\n%s\nand is\n%s", before, after)
		}
	}
}

func TestADeploymentPlansTheWorkingTree(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.Terraform)
	held := s.Mark("held")
	s.WrapEngine(t, `if [ "$1" = plan ] && [ -e slow ]; then echo early line; `+held.Hold()+`; fi; exec "$ENGINE" "$@"`)
	s.Commit(h.Files{
		"app/main.tf": holding(`"committed"`), "db/main.tf": holding("1"), ".gitignore": "*.secret\n*.tfstate\n",
		"stepform.yaml": "version: 1\npolicies: [policy]\n", "policy/main.rego": noForbidden,
	})
	laptop := filepath.Join(t.TempDir(), "my laptop")
	s.Git("clone", "-q", s.Dir, laptop)
	// What others merge meanwhile selects nothing.
	s.Commit(h.Files{"db/main.tf": holding("2")})
	s.Git("-C", laptop, "fetch", "-q")
	server := s.Serve(t, config)
	user := server.As(t, ana).In(laptop)

	write(t, laptop, h.Files{
		"app/main.tf": holding(`"edited, with ${join(" ", fileset(".", "*.{txt,secret}"))}"`), "app/né \"w\".txt": "", "app/key.secret": "",
		"fresh/main.tf": holding("3"), "app/terraform.tfstate": `{"version": 4, "serial": 1, "lineage": "a", "resources": [{"name": "a"}]}`,
	})
	check := untouched(t, laptop)
	both := user.Run(t, h.Done, "plan").Want(t, h.Stacks{"app": run.Planned, "fresh": run.Planned})
	both.Has(t, "fresh", run.Planned, plan.Counts{Add: 1})
	here := user.In(filepath.Join(laptop, "app")).Text(t, h.Done, "plan")
	h.Contains(t, here.Stdout, `edited, with né \"w\".txt`, "Plan: 1 to add")
	h.Contains(t, here.Stderr, "behind the default branch", "stepform state push app", "would load app/key.secret")
	h.Lacks(t, here.Stdout, "key.secret", "fresh")
	user.Refused(t, `did you mean`, "plan", "fersh")
	check()

	if both.Kind != run.Preview || !both.Uploaded || both.Stack(t, "app").Digest != "" {
		t.Errorf("the run is %+v", both.Run)
	}
	user.Text(t, h.Failed, "approve", both.ID)

	// The default branch judges, whatever the working tree does to the policies.
	write(t, laptop, h.Files{"app/main.tf": holding(`"forbidden"`), "policy/main.rego": "package main\n", "stepform.yaml": "version: 1\n"})
	denied := user.Text(t, h.Failed, "plan", "app")
	h.Contains(t, denied.Output(), "forbidden is forbidden")
	last := user.Runs(t)[0]
	server.As(t, bo).Refused(t, "someone else's", "retry", last.ID)
	if again := user.Run(t, h.Failed, "retry", last.ID).Want(t, h.Stacks{"app": run.Blocked}); again.Kind != run.Preview || !again.Uploaded {
		t.Errorf("the retry is %+v", again.Run)
	}

	// Output comes while the engine runs, and Ctrl-C stops the run.
	write(t, laptop, h.Files{"db/slow": ""})
	slow := user.Start(t, "plan", "db")
	slow.Until(t, "the first output", func() bool { return strings.Contains(slow.SoFar().Stdout, "early line") })
	slow.Interrupt()
	h.Contains(t, slow.Wait(t).Want(t, h.Failed).Stderr, "is canceled")
	held.Release(t)
	user.Await(t, user.Runs(t)[0].ID, run.RunCanceled)

	client := server.Client(t, ana)
	upload, err := client.UploadTree(t.Context(), "infra", bytes.Repeat([]byte("no archive"), 10))
	must(t, err)
	broken, err := client.Start(t.Context(), api.RunRequest{Kind: run.Preview, Upload: upload, Select: run.All})
	must(t, err)
	h.Contains(t, user.Await(t, broken.ID, run.RunFailed).Error, "the uploaded working tree cannot be read: it is not a gzipped tar")
}

func TestWithoutAServerItPlansHere(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.OpenTofu, "équipe infra")
	s.Commit(h.Files{"app/main.tf": holding(`"one"`), "db/main.tf": holding("1"), ".gitignore": "*.tfstate\n"})
	s.Run(t, h.Done, "run", "--yes", "--stack", "app")
	h.Contains(t, s.Text(t, h.Done, "plan").Stdout, "no stack differs")

	s.Write(h.Files{"app/main.tf": holding(`"staged"`)})
	s.Git("add", "app")
	s.Write(h.Files{"app/main.tf": holding(`"two"`)})
	check := untouched(t, s.Dir)
	edited := s.Run(t, h.Done, "plan").Want(t, h.Stacks{"app": run.Planned})
	edited.Has(t, "app", run.Planned, plan.Counts{Change: 1})
	h.Contains(t, s.Log(t, edited.ID, "app"), `"one" -> "two"`)
	check()

	// An ignored state file is not sent, and still stops a plan that would create everything again.
	s.Write(h.Files{"db/terraform.tfstate": `{"version": 4, "serial": 3, "lineage": "x", "resources": [{"mode": "managed"}]}`})
	h.Contains(t, s.Text(t, h.Failed, "plan", "db").Output(), "stepform state push db")
}
