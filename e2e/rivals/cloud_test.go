package rivals

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

func TestMain(m *testing.M) { h.Main(m) }

const admin = "ana@example.com"

func deployment(repository, rule string) string {
	return fmt.Sprintf(`version: 1
repositories: [{name: %s, url: "$REPO", branch: main, poll: 0s}]
people: [{email: %s}]
admins: [%[2]s]
rules: [{match: "**"%s}]
`, repository, admin, rule)
}

// cloud stands for what really exists. Its resources log their creation and their end.
type cloud struct{ dir string }

func newCloud(t *testing.T) cloud { return cloud{t.TempDir()} }

// resource makes the object that the expression names.
func (c cloud) resource(label, name string) string {
	return fmt.Sprintf(`resource "terraform_data" %q {
  triggers_replace = %s
  provisioner "local-exec" { command = "echo +${self.triggers_replace} >>%s/log" }
  provisioner "local-exec" {
    when    = destroy
    command = "echo -${self.triggers_replace} >>%[3]s/log"
  }
}
`, label, name, c.dir)
}

func (c cloud) objects(names ...string) (text string) {
	for _, name := range names {
		text += c.resource(name, `"`+name+`"`)
	}
	return text
}

// file is for a state outside the repository.
func (c cloud) file(name string) string { return filepath.Join(c.dir, name+".tfstate") }

func (c cloud) backend(name string) string {
	return fmt.Sprintf("terraform {\n  backend \"local\" {\n    path = %q\n  }\n}\n", c.file(name))
}

func (c cloud) log() []string {
	text, _ := os.ReadFile(filepath.Join(c.dir, "log"))
	return strings.Fields(string(text))
}

// want checks all that has happened, in any order.
func (c cloud) want(t *testing.T, events ...string) {
	t.Helper()
	if got := slices.Sorted(slices.Values(c.log())); !slices.Equal(got, slices.Sorted(slices.Values(events))) {
		t.Fatalf("the cloud has seen %v, want %v", got, events)
	}
}

// objectsIn names the objects in a state file.
func objectsIn(t *testing.T, raw string) (names []string) {
	t.Helper()
	var state struct {
		Resources []struct {
			Instances []struct {
				Attributes struct {
					Name *struct{ Value string } `json:"triggers_replace"`
				}
			}
		}
	}
	if err := json.Unmarshal([]byte(raw), &state); err != nil {
		t.Fatalf("%v in the state %q", err, raw)
	}
	for _, r := range state.Resources {
		for _, i := range r.Instances {
			if i.Attributes.Name != nil {
				names = append(names, i.Attributes.Name.Value)
			}
		}
	}
	return names
}

var quoted = regexp.MustCompile("`stepform ([^`]+)`")

// remedies returns the commands that a stack's message gives.
func remedies(t *testing.T, r h.Run, stack string) (commands [][]string) {
	t.Helper()
	for _, match := range quoted.FindAllStringSubmatch(r.Stack(t, stack).Error, -1) {
		commands = append(commands, strings.Fields(match[1]))
	}
	if len(commands) == 0 {
		t.Fatalf("%s is given no command in %s", stack, r)
	}
	return commands
}

// blocked requires `run --yes` to block exactly those stacks, and that no approval passes that.
func blocked(t *testing.T, shell h.Shell, stacks ...string) h.Run {
	t.Helper()
	args := []string{"run"}
	if len(shell.Flags) == 0 {
		args = append(args, "--yes")
	}
	want := h.Stacks{}
	for _, name := range stacks {
		want[name] = run.Blocked
	}
	r := shell.Run(t, h.Failed, args...).Want(t, want)
	shell.Text(t, h.Failed, "approve", r.ID)
	return r
}

// resolve runs the first command of a blocked stack's message, which must be the one named.
func resolve(t *testing.T, shell h.Shell, r h.Run, stack, command string) {
	t.Helper()
	first := remedies(t, r, stack)[0]
	if first[1] != command {
		t.Fatalf("want `state %s` first in %s", command, r)
	}
	shell.Text(t, h.Done, first...)
}

func deploy(t *testing.T, s *h.Site, files h.Files, want h.Stacks) {
	t.Helper()
	if files != nil {
		s.Commit(files)
	}
	s.Run(t, h.Done, "run", "--yes").Want(t, want)
}

var (
	applied   = h.Stacks{"app": run.Applied}
	unchanged = h.Stacks{"app": run.Unchanged}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
