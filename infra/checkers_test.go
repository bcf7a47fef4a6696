//go:build deployed

package infra_test

import (
	"debug/elf"
	"os"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/internal/testkit"
)

func TestCFNLintFindsNothing(t *testing.T) {
	command := []string{testkit.Program(t, "cfn-lint"), "--regions", region, "--template"}
	for name := range variants {
		command = append(command, variant(t, name).path)
	}
	if out, err := run(".", nil, command...); err != nil || out != "" {
		t.Errorf("cfn-lint: %v\n%s", err, out)
	}
}

func TestASLValidatorFindsNothing(t *testing.T) {
	eachVariant(t, func(t *testing.T, a *assembly) {
		path := filepath.Join(t.TempDir(), "definition.json")
		must(t, os.WriteFile(path, []byte(a.definition(t)), 0o600))
		if out, err := run(".", nil, testkit.Program(t, "asl-validator"), "--json-path", path); err != nil {
			t.Errorf("asl-validator: %v\n%s", err, out)
		}
	})
}

// This is what cdk deploy does from a clean clone.
func TestBuildsStaticProgramsFromSource(t *testing.T) {
	t.Setenv("STEPFORM_BINARIES", "")
	a := synthesize(t, variants["codebuild"], "")
	project := a.named(t, "CodeBuild::Project", "apply").Properties
	programs := map[string]elf.Machine{a.asset(variables(project.At("Environment.EnvironmentVariables"))["STEPFORM_RUNNER_URL"]): elf.EM_X86_64}
	for _, name := range functions {
		programs[filepath.Join(a.asset(a.named(t, "Lambda::Function", name).Properties.At("Code.S3Key").String()), "bootstrap")] = elf.EM_AARCH64
	}
	for path, machine := range programs {
		program, err := elf.Open(path)
		must(t, err)
		if program.Machine != machine || program.Section(".interp") != nil {
			t.Errorf("%s is not a static program for %s", path, machine)
		}
		program.Close()
	}
}
