package runner

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner/providercache"
	"github.com/stepform/stepform/internal/text"
)

// The engines take a backend only from a file beside the configuration, where
// fileset and archive_file would find it. But they choose the backend before they
// ask it for the state, and evaluate nothing before they have the state. So the
// runner, which answers that request, takes its files away first.

const (
	// overrideFile is the name of the runner's override, or the end of it.
	overrideFile = "zz_stepform_override.tf"
	// backendRecord is where init notes the backend.
	backendRecord = dataDir + "/terraform.tfstate"
	// standInDir, in the job's directory, has the empty workspaces of a stand-in backend.
	standInDir = "stand-in"
)

// putOverride writes the runner's override under a name that sorts after the
// stack's own. The last one wins, and another backend would take the state.
func (s *session) putOverride(content []byte) error {
	entries, err := os.ReadDir(s.stackDir)
	if err != nil {
		return err
	}
	s.override = overrideFile
	for _, entry := range entries {
		name := entry.Name()
		if stem, _ := tfconfig.Stem(name); strings.HasSuffix(stem, "override") && name > s.override && !strings.HasSuffix(name, overrideFile) {
			s.override = name + "_" + overrideFile
		}
	}
	return s.put(s.inStack(s.override), content)
}

// useStandIn replaces the stack's backend with a local one whose workspace is empty.
func (s *session) useStandIn() error {
	s.standIn = filepath.Join(s.dir, standInDir, s.workspace(), "terraform.tfstate")
	// The path is relative, so that it needs no quoting.
	workspaces, err := filepath.Rel(s.stackDir, filepath.Join(s.dir, standInDir))
	return errors.Join(err, os.MkdirAll(filepath.Dir(s.standIn), 0o700),
		s.putOverride(fmt.Appendf(nil, "terraform {\n  backend \"local\" {\n    workspace_dir = %q\n  }\n}\n", workspaces)))
}

// unseen runs a command that evaluates the configuration, with the runner's files
// out of the tree from its first request for the state. They are back afterwards,
// for scripts and further commands.
func (s *session) unseen(command func() error) error {
	if s.backend == nil && s.standIn == "" {
		return command()
	}
	taken := map[string][]byte{}
	hide := sync.OnceValue(func() error {
		for _, name := range []string{s.inStack(s.override), s.inStack(backendRecord)} {
			content, err := s.tree.ReadFile(name)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err = errors.Join(err, s.tree.Remove(name)); err != nil {
				return fmt.Errorf("taking the runner's files out of the tree: %w", err)
			}
			taken[name] = content
		}
		return nil
	})
	intercept := s.interceptStandIn
	if s.backend != nil {
		intercept = s.backend.Intercept
		restore, err := s.shadowEngine()
		if err != nil {
			return fmt.Errorf("letting provisioners read the state: %w", err)
		}
		defer restore()
	}
	stop, err := intercept(hide)
	if err != nil {
		return err
	}
	err = command()
	stop()
	// This also waits for a call that is under way.
	failure := hide()
	for name, content := range taken {
		failure = errors.Join(failure, s.put(name, content))
	}
	if failure != nil && s.Kind == job.Apply {
		// An apply's outcome is its own.
		s.log.Say("%v", failure)
		return err
	}
	return errors.Join(err, failure)
}

// shadowScript stands for the engine on a provisioner's PATH. Its arguments are the
// real PATH, the stack's directory, the shadow and the engine.
const shadowScript = `#!/bin/sh
PATH=%s
case $1 in output | show | state) if [ . -ef %s ]; then cd %s || exit; fi ;; esac
exec %s "$@"
`

// shadowEngine lets a provisioner's own "terraform output" find kept state, where it
// would read none without a word. It runs in a directory with nothing but the backend.
func (s *session) shadowEngine() (restore func(), err error) {
	shadow, bin := filepath.Join(s.dir, "shadow"), filepath.Join(s.dir, "shadow", "bin")
	err = errors.Join(os.RemoveAll(shadow), os.MkdirAll(bin, 0o700), os.Mkdir(filepath.Join(shadow, dataDir), 0o700))
	for _, name := range []string{s.override, backendRecord} {
		// A script may have removed one.
		if content, missing := s.tree.ReadFile(s.inStack(name)); missing == nil {
			err = errors.Join(err, os.WriteFile(filepath.Join(shadow, name), content, 0o600))
		}
	}
	for _, name := range []string{providercache.LockFile, dataDir + "/providers"} {
		err = errors.Join(err, os.Symlink(filepath.Join(s.stackDir, name), filepath.Join(shadow, name)))
	}
	path, quote := cmp.Or(s.env["PATH"], defaultPath), text.ShellQuote
	script := fmt.Appendf(nil, shadowScript, quote(path), quote(s.stackDir), quote(shadow), quote(s.cli.Path))
	// A child forked while the file is open for writing would keep it from running.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := errors.Join(err, os.WriteFile(filepath.Join(bin, s.cli.Program()), script, 0o700)); err != nil {
		return nil, err
	}
	s.env["PATH"] = bin + ":" + path
	return func() { s.env["PATH"] = path }, nil
}

// interceptStandIn makes the stand-in's state an empty pipe, at which the engine waits until before has run.
func (s *session) interceptStandIn(before func() error) (stop func(), err error) {
	if err := errors.Join(os.RemoveAll(s.standIn), syscall.Mkfifo(s.standIn, 0o600)); err != nil {
		return nil, fmt.Errorf("making the stand-in's state: %w", err)
	}
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		if writer, err := os.OpenFile(s.standIn, os.O_WRONLY, 0); err == nil {
			// A later read finds no file, which is an empty state too.
			_, _, _ = before(), os.Remove(s.standIn), writer.Close()
		}
	}()
	return func() {
		// The engine may have failed before it came to read.
		if reader, err := os.OpenFile(s.standIn, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
			defer reader.Close()
		}
		<-answered
	}, nil
}
