package testkit

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Module is a directory in which a test runs an engine directly, offline.
type Module struct {
	Dir     string
	program string
	config  string
	t       testing.TB
}

// NewModule returns an empty module for the engine at the path program, which
// takes its providers from mirrors.
func NewModule(t testing.TB, program string, mirrors ...string) *Module {
	t.Helper()
	return &Module{Dir: t.TempDir(), program: program, config: CLIConfig(t, mirrors...), t: t}
}

// Write replaces the module's main.tf.
func (m *Module) Write(text string) {
	m.t.Helper()
	if err := os.WriteFile(filepath.Join(m.Dir, "main.tf"), []byte(text), 0o644); err != nil {
		m.t.Fatal(err)
	}
}

// Try runs the engine and returns its standard output and error.
func (m *Module) Try(args ...string) (stdout, stderr []byte, err error) {
	var errs bytes.Buffer
	cmd := exec.Command(m.program, args...)
	cmd.Dir, cmd.Stderr = m.Dir, &errs
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"),
		"TF_CLI_CONFIG_FILE=" + m.config, "TF_INPUT=0", "CHECKPOINT_DISABLE=1",
	}
	stdout, err = cmd.Output()
	return stdout, errs.Bytes(), err
}

// Run is Try for a command that must succeed.
func (m *Module) Run(args ...string) []byte {
	m.t.Helper()
	stdout, stderr, err := m.Try(args...)
	if err != nil {
		m.t.Fatalf("%s %s: %v\n%s%s", filepath.Base(m.program), strings.Join(args, " "), err, stdout, stderr)
	}
	return stdout
}
