package differential

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/testkit"
)

// bare is a person with git and the engine, who clones afresh for each stack.
type bare struct {
	t            *testing.T
	site         *h.Site
	repo         *repository
	home, states string
}

func (b bare) run(dir string, env []string, program string, args ...string) []byte {
	b.t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(filepath.Join(b.site.Bin, program), args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, slices.Concat(b.site.Env, env, []string{"HOME=" + b.home, "TF_INPUT=0"}), &stderr
	stdout, err := cmd.Output()
	if err != nil {
		b.t.Fatalf("the generator is at fault, since %s %s fails by hand: %v\n%s", program, strings.Join(args, " "), err, &stderr)
	}
	return stdout
}

// stateFile is where a stack's state is, under a directory of states.
func stateFile(states string, s stack) string {
	if s.workspace == "" || s.workspace == "default" {
		return filepath.Join(states, s.id+".tfstate")
	}
	return filepath.Join(states, s.id, s.workspace, "terraform.tfstate")
}

// deploy plans and applies a stack, even when the plan is empty.
func (b bare) deploy(s stack) plan.Summary {
	b.t.Helper()
	scratch := b.t.TempDir()
	clone, saved := filepath.Join(scratch, "clone"), filepath.Join(scratch, "plan")
	b.run(scratch, nil, "git", "clone", "-q", b.site.Dir, clone)
	env := slices.Concat(asEnvironment(b.repo.environment), asEnvironment(s.Variables))
	engine := func(args ...string) []byte {
		b.t.Helper()
		return b.run(filepath.Join(clone, s.Path), env, testkit.Engines[b.repo.engine], args...)
	}

	var args []string
	if s.ownBackend {
		engine("init", "-no-color", "-backend-config=path="+stateFile(b.states, stack{root: s.root}), "-backend-config=workspace_dir="+filepath.Join(b.states, s.id))
	} else {
		engine("init", "-no-color")
		args = []string{"-state=" + stateFile(b.states, s)}
		must(b.t, os.MkdirAll(filepath.Dir(stateFile(b.states, s)), 0o755))
	}
	if s.workspace != "" {
		engine("workspace", "select", "-or-create", s.workspace)
	}
	if s.reads != nil {
		must(b.t, os.WriteFile(filepath.Join(clone, s.reads.in("terraform.tfstate")), readFile(b.t, stateFile(b.states, stack{root: s.reads})), 0o644))
	}

	args = append(args, "-no-color", "-var-file="+b.writeInputs(s, scratch))
	for _, name := range s.VarFiles {
		if name = strings.ReplaceAll(name, "{workspace}", s.workspace); name[0] == '/' {
			name = filepath.Join(clone, name)
		}
		args = append(args, "-var-file="+name)
	}
	engine(slices.Concat([]string{"plan", "-out=" + saved}, args)...)
	summary, err := plan.Read(engine("show", "-json", saved), nil)
	must(b.t, err)
	// The plan has the values. Both engines can refuse a TF_VAR_ here that a var file has overridden.
	env = nil
	engine(slices.Concat([]string{"apply"}, args, []string{saved})...)
	return summary
}

// writeInputs copies upstream outputs into a var file outside the clone.
func (b bare) writeInputs(s stack, dir string) string {
	values := map[string]json.RawMessage{}
	for name, input := range s.Inputs {
		// Only the first stack is ever an upstream.
		outputs, err := plan.StateOutputs(readFile(b.t, stateFile(b.states, b.repo.stacks()[0])))
		must(b.t, err)
		values[name] = outputs[input.Output].Value
	}
	text, err := json.Marshal(values)
	must(b.t, err)
	name := filepath.Join(dir, "inputs.tfvars.json")
	must(b.t, os.WriteFile(name, text, 0o644))
	return name
}

func asEnvironment(variables map[string]string) (env []string) {
	for name, value := range variables {
		env = append(env, "TF_VAR_"+name+"="+value)
	}
	slices.Sort(env)
	return env
}
