package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/runner/providercache"
	"github.com/stepform/stepform/internal/text"
)

// Kept state, and the stand-in for a workspace that does not exist, are files of
// the engine's local backend. They lie outside the tree, where fileset and
// archive_file would find them. The engines take a backend only from a file beside
// the configuration, but they choose it before they read the state, and evaluate
// nothing before they have that. So the runner takes its files away in between.

const (
	// overrideFile is the name of the runner's override, or the end of it.
	overrideFile = "zz_stepform_override.tf"
	// backendRecord is where init notes the backend.
	backendRecord = dataDir + "/terraform.tfstate"
	// stateDir, in the job's directory, has a directory for the workspace, with the state in it.
	stateDir = "state"
	// The local backend's defaults.
	stateName, workspacesName = "terraform.tfstate", "terraform.tfstate.d"
)

// runnerFiles is a session as it puts its own files in the tree, and takes them out.
type runnerFiles struct{ *session }

// initOn runs init with a file that holds state in place of the stack's backend. Nothing stores that file.
func (s *session) initOn(ctx context.Context, state []byte) error {
	states := filepath.Join(s.dir, stateDir)
	s.stateFile = filepath.Join(states, cmp.Or(s.workspace(), "default"), stateName)
	// The engines normalize Unicode in a path, and a relative one has none.
	relative, err := filepath.Rel(s.stackDir, states)
	override := fmt.Appendf(nil, "terraform {\n  backend \"local\" {\n    path          = %q\n    workspace_dir = %q\n  }\n}\n",
		filepath.Join(relative, "default", stateName), relative)
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(s.stateFile), 0o700), os.WriteFile(s.stateFile, state, 0o600), runnerFiles{s}.putOverride(override)); err != nil {
		return fmt.Errorf("giving the engine its state: %w", err)
	}
	return s.withoutCommittedState(func() error { return s.init(ctx, s.workspace(), false) })
}

// putOverride writes the runner's override under a name that sorts after the
// stack's own. The last one wins, and another backend would take the state.
func (f runnerFiles) putOverride(content []byte) error {
	entries, err := os.ReadDir(f.stackDir)
	if err != nil {
		return err
	}
	f.override = overrideFile
	for _, entry := range entries {
		name := entry.Name()
		if stem, _ := tfconfig.Stem(name); strings.HasSuffix(stem, "override") && name > f.override && !strings.HasSuffix(name, overrideFile) {
			f.override = name + "_" + overrideFile
		}
	}
	return f.put(f.inStack(f.override), content)
}

// withoutCommittedState keeps from init the state files in the stack's directory,
// which it would want to migrate. The control plane has checked that they are old versions.
func (s *session) withoutCommittedState(init func() error) error {
	restore, err := runnerFiles{s}.setAside(stateName, workspacesName)
	if err == nil {
		err = init()
	}
	return errors.Join(err, restore())
}

// setAside moves those of the stack's files that exist out of the tree, until restore.
func (f runnerFiles) setAside(names ...string) (restore func() error, err error) {
	aside := func(name string) string { return filepath.Join(f.dir, "aside-"+filepath.Base(name)) }
	var moved []string
	restore = func() (err error) {
		for _, name := range moved {
			err = errors.Join(err, os.Rename(aside(name), filepath.Join(f.stackDir, name)))
		}
		return err
	}
	for _, name := range names {
		// The tree refuses a path that a link leads out of it.
		if _, err = f.tree.Lstat(f.inStack(name)); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err = cmp.Or(err, os.Rename(filepath.Join(f.stackDir, name), aside(name))); err != nil {
			return restore, fmt.Errorf("taking %s out of the tree: %w", name, err)
		}
		moved = append(moved, name)
	}
	return restore, nil
}

// planUnseen runs a plan with the runner's files out of the tree from when it reads
// the state. They are back afterwards, for scripts and further commands.
func (f runnerFiles) planUnseen(plan func() error) error {
	if f.stateFile == "" {
		return plan()
	}
	var hidden error
	restore := func() error { return nil }
	stop, err := interceptRead(f.stateFile, func() { restore, hidden = f.setAside(f.override, backendRecord) })
	if err != nil {
		return fmt.Errorf("giving the engine its state: %w", err)
	}
	failure := plan()
	read, err := stop()
	if failure == nil && !read {
		failure = errOtherBackend
	}
	return errors.Join(failure, err, hidden, restore())
}

// interceptRead makes a file a pipe, at which its first reader waits until before has run.
// stop reports whether anything read it.
func interceptRead(file string, before func()) (stop func() (bool, error), err error) {
	content, err := os.ReadFile(file)
	if err == nil {
		err = inOrder(func() error { return os.Rename(file, file+".next") }, func() error { return syscall.Mkfifo(file, 0o600) })
	}
	if err != nil {
		return nil, err
	}
	var stopped, read atomic.Bool
	answered := make(chan error, 1)
	go func() {
		pipe, err := os.OpenFile(file, os.O_WRONLY, 0)
		// A later reader finds the file itself.
		err = errors.Join(err, os.Rename(file+".next", file))
		if read.Store(!stopped.Load()); read.Load() {
			before()
			// A reader that has gone reports its own failure.
			_, _ = pipe.Write(content)
		}
		answered <- errors.Join(err, pipe.Close())
	}()
	return func() (bool, error) {
		stopped.Store(true)
		if reader, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
			defer reader.Close()
		}
		err := <-answered
		return read.Load(), err
	}, nil
}

// applyUnseen runs an apply with the runner's files out of the tree. The saved plan names the backend.
func (f runnerFiles) applyUnseen(apply func() error) error {
	if f.stateFile == "" {
		return apply()
	}
	unshadow, err := f.shadowEngine()
	if err != nil {
		return fmt.Errorf("letting provisioners read the state: %w", err)
	}
	defer unshadow()
	restore, err := f.setAside(f.override, backendRecord)
	if err == nil {
		err = apply()
	}
	if err := restore(); err != nil {
		// An apply's outcome is its own.
		f.log.Say("%v", err)
	}
	return err
}

// shadowScript stands for the engine on a provisioner's PATH. Its arguments are the
// real PATH, the stack's directory, the shadow and the engine.
const shadowScript = `#!/bin/sh
PATH=%s
case $1 in output | show | state) if [ . -ef %s ]; then cd %s || exit; fi ;; esac
exec %s "$@"
`

// shadowEngine lets a provisioner's own "terraform output" find kept state, where it
// would read none without a word. It runs in a directory with nothing but the
// backend, which is as deep as the stack's because the backend's path is relative.
func (f runnerFiles) shadowEngine() (restore func(), err error) {
	root := filepath.Join(f.dir, "shadow")
	shadow, bin := filepath.Join(root, treeDir, f.Work.Stack.Dir), filepath.Join(root, "bin")
	err = errors.Join(os.RemoveAll(root), os.MkdirAll(bin, 0o700), os.MkdirAll(filepath.Join(shadow, dataDir), 0o700))
	for _, name := range []string{f.override, backendRecord, workspaceFile} {
		// A script may have removed one.
		if content, missing := f.tree.ReadFile(f.inStack(name)); missing == nil {
			err = errors.Join(err, os.WriteFile(filepath.Join(shadow, name), content, 0o600))
		}
	}
	for _, name := range []string{providercache.LockFile, dataDir + "/providers"} {
		err = errors.Join(err, os.Symlink(filepath.Join(f.stackDir, name), filepath.Join(shadow, name)))
	}
	path, quote := cmp.Or(f.env["PATH"], defaultPath), text.ShellQuote
	script := fmt.Appendf(nil, shadowScript, quote(path), quote(f.stackDir), quote(shadow), quote(f.cli.Path))
	// A child forked while the file is open for writing would keep it from running.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := errors.Join(err, os.WriteFile(filepath.Join(bin, f.cli.Program()), script, 0o700)); err != nil {
		return nil, err
	}
	f.env["PATH"] = bin + ":" + path
	return func() { f.env["PATH"] = path }, nil
}
