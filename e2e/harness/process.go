package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/process"
)

// Process is a command in a process group of its own, which ends with the test.
type Process struct {
	cmd            *exec.Cmd
	group          *process.Group
	stdout, stderr string
	ended          chan struct{}
}

// Start runs a command in the background.
func (s Shell) Start(t testing.TB, args ...string) *Process {
	t.Helper()
	dir := t.TempDir()
	p := &Process{
		cmd: exec.Command(Binary(t), slices.Concat(args, s.Flags)...), group: newGroup(t),
		stdout: filepath.Join(dir, "stdout"), stderr: filepath.Join(dir, "stderr"), ended: make(chan struct{}),
	}
	// A pipe would keep Wait waiting for the command's orphans.
	stdout, err := os.Create(p.stdout)
	must(t, err)
	defer stdout.Close()
	stderr, err := os.Create(p.stderr)
	must(t, err)
	defer stderr.Close()
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = s.Cwd, s.Env, stdout, stderr
	if s.Stdin != "" {
		p.cmd.Stdin = strings.NewReader(s.Stdin)
	}
	p.group.Add(p.cmd)
	must(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.ended)
	}()
	t.Cleanup(func() {
		if t.Failed() && p.Running() {
			t.Logf("still running: %s", p.SoFar())
		}
		p.KillGroup()
	})
	return p
}

// newGroup starts a process group that ends with the test, even if the tests die.
func newGroup(t testing.TB) *process.Group {
	t.Helper()
	group, err := process.NewGroup()
	must(t, err)
	t.Cleanup(func() {
		_ = group.Kill()
		group.Dismiss()
	})
	return group
}

// Running reports whether the command itself is alive.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// SoFar returns what the command has printed until now.
func (p *Process) SoFar() Result {
	stdout, _ := os.ReadFile(p.stdout)
	stderr, _ := os.ReadFile(p.stderr)
	return Result{Args: p.cmd.Args[1:], Exit: -1, Stdout: string(stdout), Stderr: string(stderr)}
}

// Wait waits for the command to end.
func (p *Process) Wait(t testing.TB) Result {
	t.Helper()
	select {
	case <-p.ended:
	case <-time.After(Patience):
		t.Fatalf("gave up waiting for %s", p.SoFar())
	}
	result := p.SoFar()
	result.Exit = p.cmd.ProcessState.ExitCode()
	return result
}

// Until waits for a condition that the command should bring about, and fails
// at once if the command ends first.
func (p *Process) Until(t testing.TB, what string, done func() bool) {
	t.Helper()
	Eventually(t, what, func() bool {
		t.Helper()
		running, reached := p.Running(), done()
		if !reached && !running {
			t.Fatalf("it ended before %s: %s", what, p.Wait(t))
		}
		return reached
	})
}

// Reaches waits until the command's work has hit the mark.
func (p *Process) Reaches(t testing.TB, m Mark) {
	t.Helper()
	p.Until(t, "the mark "+filepath.Base(string(m)), func() bool { return m.Count() > 0 })
}

// Interrupt is a terminal's Ctrl-C, which goes to the whole group.
func (p *Process) Interrupt() { _ = p.group.Signal(syscall.SIGINT) }

// Terminate sends SIGTERM to the command alone.
func (p *Process) Terminate() { _ = p.cmd.Process.Signal(syscall.SIGTERM) }

// Kill is kill -9 of the command alone. Its runners live on.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.ended
}

// KillGroup is kill -9 of the command and its runners.
func (p *Process) KillGroup() {
	_ = p.group.Kill()
	<-p.ended
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Group is the id of its process group, which its runners keep after it has died.
func (p *Process) Group() int { return p.group.ID() }
