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

// guard is the small shell that leads a program's group. Until it is dismissed,
// nothing else can take the group's id.
type guard struct {
	shell *exec.Cmd
	input io.Writer
}

func (c Command) startGuard(stdout, stderr *os.File) (*guard, error) {
	seconds := 0
	if c.Hold != nil {
		seconds = int(c.Grace.Seconds()) + 1
	}
	shell := exec.Command("/bin/sh", "-c", guardScript, "guard", strconv.Itoa(seconds))
	shell.Env, shell.SysProcAttr = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}, &syscall.SysProcAttr{Setpgid: true}
	shell.ExtraFiles = []*os.File{stdout, stderr, c.Hold}
	input, err := shell.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &guard{shell, input}, shell.Start()
}

func (g *guard) group() int { return g.shell.Process.Pid }

func (g *guard) watch(program *os.Process) { _, _ = fmt.Fprintln(g.input, program.Pid) }

func (g *guard) noteInterrupt() { _, _ = fmt.Fprintln(g.input, "interrupted") }

func (g *guard) signal(signal syscall.Signal) { _ = syscall.Kill(-g.group(), signal) }

func (g *guard) dismiss() { _, _ = g.shell.Process.Kill(), g.shell.Wait() }
