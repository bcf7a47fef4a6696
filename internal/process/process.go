// Package process supervises a child program. The program runs in a process
// group of its own, out of a terminal's reach, and a guard stops it even if
// this process is killed.
package process

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// Command is a program to supervise.
type Command struct {
	Path string
	Args []string
	Dir  string
	// Env is the whole environment.
	Env []string
	// Stdout and Stderr are written a line at a time. Without Stderr, Stdout gets both.
	Stdout, Stderr io.Writer
	// Grace is the time that the program has to stop, before its group is killed.
	Grace time.Duration
	// Script has the whole group stopped, by SIGTERM, and killed when the program
	// ends. Any other program gets one interrupt, and stops its own children.
	Script bool
	// Hold is for a program with something to save: if this process is killed, it
	// still gets its interrupt and its Grace. The file stays open, with any lock on
	// it, until the program has ended. Without Hold, the program dies with this process.
	Hold *os.File
}

// Run stops the program when ctx ends, and returns once it has ended and its
// output is closed. A program that fails gives an *exec.ExitError. One that
// succeeds although it was interrupted gives nil, unless it is a Script.
func (c Command) Run(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	out := output{done: make(chan struct{})}
	defer out.close()
	stdout, err := out.pipe(c.Stdout)
	stderr := stdout
	if err == nil && c.Stderr != nil {
		stderr, err = out.pipe(c.Stderr)
	}
	if err != nil {
		return err
	}
	seconds := 0
	if c.Hold != nil {
		seconds = int(c.Grace.Seconds()) + 1
	}
	group, err := newGroup(seconds, stdout.reader, stderr.reader, c.Hold)
	if err != nil {
		return err
	}
	defer group.Dismiss()

	cmd := exec.Command(c.Path, c.Args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = c.Dir, append([]string{}, c.Env...), stdout.writer, stderr.writer
	group.Add(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	group.watch(cmd.Process)
	out.start()
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()

	var overdue <-chan time.Time
	select {
	case err = <-exited:
		overdue = time.After(c.Grace)
	case <-ctx.Done():
		overdue = time.After(c.Grace)
		c.stop(group, cmd.Process)
		select {
		case err = <-exited:
		case <-overdue:
			_ = group.Kill()
			// It may have left its group.
			_ = cmd.Process.Kill()
			err, overdue = <-exited, time.After(time.Second)
		}
		if c.Script {
			err = cmp.Or(err, ctx.Err())
		}
	}
	if c.Script {
		_ = group.Kill()
	}
	select {
	case <-out.done:
	case <-overdue:
		// A daemon may hold the output open for ever.
	}
	return err
}

func (c Command) stop(g *Group, program *os.Process) {
	if c.Script {
		_ = g.Signal(syscall.SIGTERM)
		return
	}
	// The group gets no interrupt, since a shim may pass its own on.
	g.noteInterrupt()
	_ = program.Signal(os.Interrupt)
}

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

func (g *Group) ID() int { return g.guard.Process.Pid }

// Add makes cmd start in the group.
func (g *Group) Add(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.ID()}
}

func (g *Group) Signal(signal syscall.Signal) error { return syscall.Kill(-g.ID(), signal) }

func (g *Group) Kill() error { return g.Signal(syscall.SIGKILL) }

// Dismiss ends the guard, and leaves the rest of the group alone.
func (g *Group) Dismiss() { _, _ = g.guard.Process.Kill(), g.guard.Wait() }

func (g *Group) watch(program *os.Process) { _, _ = fmt.Fprintln(g.input, program.Pid) }

func (g *Group) noteInterrupt() { _, _ = fmt.Fprintln(g.input, "interrupted") }

// longestLine is the most output that is held back for want of a line's end.
const longestLine = 1 << 20

// output copies a program's pipes to their writers, until it is closed.
type output struct {
	pipes []pipe
	// done is closed when every pipe has ended.
	done chan struct{}

	mu     sync.Mutex
	closed bool
}

type pipe struct {
	reader, writer *os.File
	to             io.Writer
}

func (o *output) pipe(to io.Writer) (pipe, error) {
	reader, writer, err := os.Pipe()
	if err == nil {
		o.pipes = append(o.pipes, pipe{reader, writer, to})
	}
	return pipe{reader, writer, to}, err
}

func (o *output) start() {
	var copying sync.WaitGroup
	for _, p := range o.pipes {
		_ = p.writer.Close()
		copying.Go(func() { o.copy(p) })
	}
	go func() {
		copying.Wait()
		close(o.done)
	}()
}

func (o *output) copy(p pipe) {
	lines := bufio.NewReaderSize(p.reader, longestLine)
	for ended := false; !ended; {
		line, err := lines.ReadSlice('\n')
		if ended = err != nil && !errors.Is(err, bufio.ErrBufferFull); ended && len(line) > 0 {
			line = append(line, '\n')
		}
		o.mu.Lock()
		if !o.closed && len(line) > 0 {
			_, _ = p.to.Write(line)
		}
		o.mu.Unlock()
	}
}

func (o *output) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	for _, p := range o.pipes {
		_, _ = p.reader.Close(), p.writer.Close()
	}
}
