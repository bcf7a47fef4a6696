package process

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// guardScript does nothing until its input ends, which is when this process has
// died. Its first line is the program's id, and a second says that the program
// has had its interrupt. The output is drained, since a broken pipe would kill.
const guardScript = `trap '' INT TERM HUP
read -r program && if read -r _; then read -r _; else kill -s INT "$program"; fi
(sleep "$1" && kill -s KILL 0) &
cat <&3 >/dev/null &
cat <&4 >/dev/null
wait $!
kill -s KILL 0`

// Group is a process group that does not outlive this process. A small shell, its
// guard, leads it. Until that is dismissed, nothing else can take the group's id.
type Group struct {
	guard *exec.Cmd
	input io.Writer
}

// NewGroup starts a group that is killed at once if this process dies. The caller must Dismiss it.
func NewGroup() (*Group, error) { return newGroup(0) }

// newGroup gives its program some seconds of grace. files are its stdout, its stderr and any that it holds.
func newGroup(seconds int, files ...*os.File) (*Group, error) {
	guard := exec.Command("/bin/sh", "-c", guardScript, "guard", strconv.Itoa(seconds))
	guard.Env, guard.SysProcAttr = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}, &syscall.SysProcAttr{Setpgid: true}
	guard.ExtraFiles = files
	input, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting a guard: %w", err)
	}
	return &Group{guard, input}, nil
}

// ID is the group's id.
func (g *Group) ID() int { return g.guard.Process.Pid }

// Add makes cmd start in the group.
func (g *Group) Add(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.ID()}
}

// Signal sends a signal to every process in the group.
func (g *Group) Signal(signal syscall.Signal) error { return syscall.Kill(-g.ID(), signal) }

// Kill ends every process in the group.
func (g *Group) Kill() error { return g.Signal(syscall.SIGKILL) }

// Dismiss ends the guard, and leaves the rest of the group alone.
func (g *Group) Dismiss() { _, _ = g.guard.Process.Kill(), g.guard.Wait() }

func (g *Group) watch(program *os.Process) { _, _ = fmt.Fprintln(g.input, program.Pid) }

func (g *Group) noteInterrupt() { _, _ = fmt.Fprintln(g.input, "interrupted") }
