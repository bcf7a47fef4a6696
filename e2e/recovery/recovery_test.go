package recovery

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/text"
)

func TestMain(m *testing.M) { h.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// manual has the page's blocks of commands.
type manual struct{ names, embedded, aws, engine, back string }

func readManual(t *testing.T, engine string) manual {
	page, err := os.ReadFile(filepath.Join(testkit.Root(), "docs", "recovery.md"))
	check(t, err)
	b := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if len(b) != 5 {
		t.Fatalf("the page has %d blocks of commands", len(b))
	}
	return manual{b[0][1], b[1][1], b[2][1], strings.ReplaceAll(b[3][1], "terraform -", testkit.Engines[engine]+" -"), b[4][1]}
}

// outage is a deployment that has stopped, with all that makes a state hard to find.
type outage struct {
	*h.Site
	manual manual
	repos  map[string]*testkit.Repo
}

// stacks are by repository. Each has one resource, which a plan with any other state would change.
var stacks = [][2]string{{"renamed", "moved"}, {"renamed", "app"}, {"infra2", "app"}, {"infra2", "edge.a@eu"}, {"infra2", "edge_a@eu"}}

func holding(name string) string { return fmt.Sprintf("resource \"terraform_data\" %q {}\n", name) }

func newOutage(t *testing.T, s *h.Site) *outage {
	const ana = "ana@example.com"
	other := testkit.NewRepo(t)
	o := &outage{Site: s, manual: readManual(t, s.Engine), repos: map[string]*testkit.Repo{"renamed": s.Repo, "infra2": other}}
	check(t, os.Symlink(h.Binary(t), filepath.Join(s.Bin, "stepform")))
	serve := func(name string) *h.Server {
		return s.Serve(t, fmt.Sprintf("version: 1\npeople: [{email: %s}]\nadmins: [%[1]s]\n"+
			"rules: [{repository: %s, match: '**'}, {repository: infra2, match: '**'}]\n"+
			"repositories: [{name: %[2]s, url: %q, poll: 0s}, {name: infra2, url: %q, poll: 0s}]\n", ana, name, s.Dir, other.Dir))
	}
	deploy := func(server *h.Server, repository string, flags ...string) {
		user := server.As(t, ana).In(s.Home)
		if p := user.Start(t, append([]string{"run", "--json", "--repository", repository}, flags...)...); p.Wait(t).Exit != h.Done {
			user.Run(t, h.Done, "approve", p.Run(t, h.Waiting).ID)
		}
	}
	s.Commit(h.Files{"app/main.tf": holding("first")})
	other.Commit(h.Files{
		"app/main.tf": holding("other"), "edge.a/main.tf": holding("dot"), "edge_a/main.tf": holding("underscore"),
		"stepform.yaml": "version: 1\nstacks: [{match: 'edge*', workspaces: [eu]}]\n",
	})
	server := serve("infra")
	deploy(server, "infra", "--all")
	deploy(server, "infra2", "--all")
	s.Git("mv", "app", "moved")
	s.Commit(nil)
	deploy(server, "infra")
	server.Stop(t)

	// The name is used again, so its state gets another id.
	server = serve("renamed")
	s.Commit(h.Files{"app/main.tf": holding("second")})
	deploy(server, "renamed")
	server.Stop(t)

	dirs, err := filepath.Glob(filepath.Join(s.Data, "objects", "state", "*", "*"))
	check(t, err)
	for _, dir := range dirs {
		uncommitted := `{"version": 4, "serial": 99, "lineage": "uncommitted", "resources": []}`
		check(t, os.WriteFile(filepath.Join(dir, state.NewUpload()+".tfstate"), []byte(uncommitted), 0o600))
	}
	return o
}

// follow runs the manual's commands for a stack, in a fresh clone.
func (o *outage) follow(t *testing.T, shell h.Shell, repository, stack string, blocks ...string) (string, error) {
	clone := t.TempDir()
	o.repos[repository].Git("clone", "--quiet", ".", clone)
	dir, workspace, named := strings.Cut(stack, "@")
	if !named {
		workspace = "default"
	}
	names := strings.NewReplacer("=acme/infra", "="+repository, "STACK=envs/prod", "STACK="+text.ShellQuote(stack), "DIR=envs/prod", "DIR="+dir, "=default", "="+workspace)
	cmd := exec.CommandContext(t.Context(), "sh", "-c", names.Replace(o.manual.names)+strings.Join(blocks, "\n"))
	cmd.Dir, cmd.Env = clone, shell.Env
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// findsEveryState takes each out with the block pull.
func (o *outage) findsEveryState(t *testing.T, shell h.Shell, pull string) {
	for _, s := range stacks {
		if out, err := o.follow(t, shell, s[0], s[1], pull, o.manual.engine); err != nil || !strings.Contains(out, "No changes") {
			t.Errorf("%s of %s: %v\n%s", s[1], s[0], err, out)
		}
	}
	// A pull that fails must not lead to a plan that creates everything.
	if out, err := o.follow(t, shell, "infra2", "edge.a@us", pull, o.manual.engine); err == nil || !strings.Contains(out, "keeps no state") || strings.Contains(out, "Initializing") {
		t.Errorf("a stack with no state: %v\n%s", err, out)
	}
}

func TestTheRecipeOnACopyOfTheDataDirectory(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		o, backup := newOutage(t, s), filepath.Join(t.TempDir(), "backup")
		check(t, exec.CommandContext(t.Context(), "cp", "-Rp", s.Data, backup).Run())
		o.findsEveryState(t, s.With("DATA="+backup, "STEPFORM_DATA="), o.manual.embedded)

		apply := fmt.Sprintf(`echo '%s' >> "$DIR/main.tf" && %s -chdir="$DIR" apply -auto-approve &&`, holding("by_hand"), testkit.Engines[s.Engine])
		if out, err := o.follow(t, s.With("DATA="+backup), "infra2", "edge.a@eu", o.manual.embedded, o.manual.engine, apply, o.manual.back); err != nil {
			t.Fatalf("applying by hand: %v\n%s", err, out)
		}
		h.Contains(t, s.Text(t, h.Done, "state", "list", "edge.a@eu", "--repository", "infra2").Stdout, "terraform_data.by_hand\nterraform_data.dot\n")
	})
}
