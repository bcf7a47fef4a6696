// Package process supervises a child program. The program runs in a process
// group of its own, out of a terminal's reach, and a guard stops it even if
// this process is killed.
package process

import (
	"cmp"
	"context"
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
