package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

func TestMain(m *testing.M) { h.Main(m) }

// newSite is for a test whose outcome does not depend on the engine.
func newSite(t *testing.T) *h.Site {
	t.Parallel()
	return h.New(t, h.Terraform)
}

// holding is one resource whose input, an expression, is also the output "value".
func holding(expression string) string {
	return fmt.Sprintf("resource \"terraform_data\" \"value\" {\n  input = %s\n}\n", expression) + output("terraform_data.value.input")
}

// value is holding for a string.
func value(text string) string { return holding(fmt.Sprintf("%q", text)) }

func output(expression string) string {
	return fmt.Sprintf("output \"value\" {\n  value = %s\n}\n", expression)
}

// onCreate is a resource that runs a shell command. The lines go in its block.
func onCreate(name, command string, lines ...string) string {
	return fmt.Sprintf("resource \"terraform_data\" %q {\n%s\n  provisioner \"local-exec\" {\n    command = %q\n  }\n}\n", name, strings.Join(lines, "\n"), command)
}

func onDestroy(name, command string) string {
	return fmt.Sprintf("resource \"terraform_data\" %q {\n  provisioner \"local-exec\" {\n    when    = destroy\n    command = %q\n  }\n}\n", name, command)
}

const upstreamValue = "data.terraform_remote_state.up.outputs.value"

// remoteState reads the state in a file, as upstreamValue expects.
func remoteState(file string) string {
	return fmt.Sprintf("data \"terraform_remote_state\" \"up\" {\n  backend = \"local\"\n  config  = { path = %q }\n}\n", file)
}

// reading holds the output of a sibling stack whose state Stepform keeps.
func reading(sibling string) string {
	return remoteState("../"+sibling+"/terraform.tfstate") + holding(upstreamValue)
}

// ownBackend keeps a stack's state in a file outside the repository.
func ownBackend(file string) string {
	return fmt.Sprintf("terraform {\n  backend \"local\" {\n    path = %q\n  }\n}\n", file)
}

// state is as much of a state file as the tests read.
type state struct {
	Serial    uint64
	Lineage   string
	Outputs   map[string]struct{ Value any }
	Resources []struct{ Mode, Name string }
	raw       string
}

func parseState(t *testing.T, raw string) state {
	t.Helper()
	s := state{raw: raw}
	if err := json.Unmarshal([]byte(raw), &s); err != nil {
		t.Fatalf("%v in the state %q", err, raw)
	}
	return s
}

func pull(t *testing.T, shell h.Shell, args ...string) state {
	t.Helper()
	return parseState(t, shell.Text(t, h.Done, append([]string{"state", "pull"}, args...)...).Stdout)
}

func history(t *testing.T, shell h.Shell, stack string) api.StateHistory {
	t.Helper()
	return h.JSON[api.StateHistory](t, shell, h.Done, "state", "history", stack)
}

func (s state) wantValue(t *testing.T, want string) {
	t.Helper()
	if got := s.Outputs["value"].Value; got != want {
		t.Errorf("the state's output is %#v, want %q", got, want)
	}
}

func (s state) resources() []string {
	var names []string
	for _, r := range s.Resources {
		if r.Mode == "managed" {
			names = append(names, r.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (s state) wantResources(t *testing.T, want ...string) {
	t.Helper()
	if got := s.resources(); !slices.Equal(got, want) {
		t.Errorf("the state has the resources %q, want %q", got, want)
	}
}

// next returns the state as somebody's later write would leave it.
func (s state) next(oldText, newText string) string {
	serial := func(n uint64) string { return fmt.Sprintf(`"serial": %d`, n) }
	spaced := strings.Replace(s.raw, fmt.Sprintf(`"serial":%d`, s.Serial), serial(s.Serial), 1)
	return strings.NewReplacer(serial(s.Serial), serial(s.Serial+1), oldText, newText).Replace(spaced)
}

// all gives every stack the same status.
func all(status run.StackStatus, names ...string) h.Stacks {
	stacks := h.Stacks{}
	for _, name := range names {
		stacks[name] = status
	}
	return stacks
}

// deploy commits files, and requires `run --yes` to apply exactly the named stacks.
func deploy(t *testing.T, s *h.Site, files h.Files, names ...string) h.Run {
	t.Helper()
	s.Commit(files)
	return s.Run(t, h.Done, "run", "--yes").Want(t, all(run.Applied, names...))
}

// propose is deploy without the approval.
func propose(t *testing.T, s *h.Site, files h.Files, names ...string) h.Run {
	t.Helper()
	s.Commit(files)
	return s.Run(t, h.Waiting, "run").Want(t, all(run.AwaitingApproval, names...))
}

func cautions(t *testing.T, r h.Run, stack string) string {
	t.Helper()
	gate := r.Stack(t, stack).Approval
	if gate == nil {
		t.Fatalf("%s has no gate in %s", stack, r)
	}
	return strings.Join(gate.Cautions, "\n")
}

// trail lists the audit trail as lines of actor, action and stack.
func trail(t *testing.T, shell h.Shell) string {
	t.Helper()
	var text strings.Builder
	for _, e := range shell.Audit(t) {
		fmt.Fprintln(&text, strings.TrimSpace(e.Actor+" "+e.Action+" "+e.Stack))
	}
	return text.String()
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}
