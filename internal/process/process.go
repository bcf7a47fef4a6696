// Package process supervises a child program. The program runs in a process
// group of its own, out of a terminal's reach, and a guard stops it even if
// this process is killed.
package process

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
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
	guard, err := c.startGuard(stdout.reader, stderr.reader)
	if err != nil {
		return fmt.Errorf("starting a guard: %w", err)
	}
	defer guard.dismiss()

	cmd := exec.Command(c.Path, c.Args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = c.Dir, append([]string{}, c.Env...), stdout.writer, stderr.writer
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: guard.group()}
	if err := cmd.Start(); err != nil {
		return err
	}
	guard.watch(cmd.Process)
	out.start()
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()

	var overdue <-chan time.Time
	select {
	case err = <-exited:
		overdue = time.After(c.Grace)
	case <-ctx.Done():
		overdue = time.After(c.Grace)
		c.stop(guard, cmd.Process)
		select {
		case err = <-exited:
		case <-overdue:
			guard.signal(syscall.SIGKILL)
			// It may have left its group.
			_ = cmd.Process.Kill()
			err, overdue = <-exited, time.After(time.Second)
		}
		if c.Script {
			err = cmp.Or(err, ctx.Err())
		}
	}
	if c.Script {
		guard.signal(syscall.SIGKILL)
	}
	select {
	case <-out.done:
	case <-overdue:
		// A daemon may hold the output open for ever.
	}
	return err
}

func (c Command) stop(g *guard, program *os.Process) {
	if c.Script {
		g.signal(syscall.SIGTERM)
		return
	}
	// The group gets no interrupt, since a shim may pass its own on.
	g.noteInterrupt()
	_ = program.Signal(os.Interrupt)
}
