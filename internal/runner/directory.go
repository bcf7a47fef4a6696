package runner

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text/mask"
)

const lockPoll = 50 * time.Millisecond

// takeDirectory locks the job's directory and empties it, as release does again.
func (r *runner) takeDirectory(ctx context.Context) (dir string, release func(), err error) {
	if err := os.MkdirAll(r.WorkDir, 0o700); err != nil {
		return "", nil, err
	}
	dir, lock, err := r.lockDirectory(ctx)
	if err != nil {
		return "", nil, err
	}
	release = func() {
		if err := r.empty(dir); err != nil {
			r.log.Say("the job's directory was not emptied: %v", err)
		}
		_ = lock.Close()
	}
	err = inOrder(
		func() error { return awaitEngine(ctx, dir) },
		func() error { return r.empty(dir) },
		func() error { return os.Mkdir(dir, 0o700) },
	)
	if err != nil {
		_ = lock.Close()
		return "", nil, err
	}
	return dir, release, nil
}

// lockDirectory picks the path. It is always the same for a stack's deploys and
// drift checks, because abspath would otherwise plan false changes. Previews and
// checkouts take the first one free, so that what a killed one left gets cleared.
func (r *runner) lockDirectory(ctx context.Context) (string, *flock.Flock, error) {
	for slot := 0; ; slot++ {
		name, fixed := "job", true
		switch {
		case !r.Shared:
		case r.Kind == job.Checkout || r.Kind == job.Preview:
			name, fixed = fmt.Sprintf("%s-%d", r.Kind, slot), false
		default:
			name = fmt.Sprintf("stack-%.8x", sha256.Sum256([]byte(cmp.Or(r.RepositoryID, r.Repository)+"\x00"+r.Work.Stack.Name)))
		}
		dir := filepath.Join(r.WorkDir, name)
		lock := flock.New(dir + ".lock")
		got, err := lock.TryLock()
		if err == nil && !got && fixed {
			r.log.Say("waiting for another job to leave %s", dir)
			got, err = lock.TryLockContext(ctx, lockPoll)
		}
		if got || err != nil {
			return dir, lock, err
		}
	}
}

// empty removes a job's directory, but never state that was saved nowhere else.
func (r *runner) empty(dir string) error {
	if kept, err := r.rescue(dir); err != nil {
		return err
	} else if kept != "" {
		r.log.Say("an earlier apply left state that it could not save, which is now at %s", kept)
	}
	if os.RemoveAll(dir) == nil {
		return nil
	}
	// Tools leave read-only directories, as Go does in its module cache.
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}

// watchFile, in a job's directory, has the run and the path at which its apply
// would leave state that it could not save. It is locked while that engine
// lives, which can be longer than its runner does.
const watchFile = "applying"

// watchFor writes and locks the watch file.
func (a applyJob) watchFor(errored string) (*os.File, error) {
	watch, err := os.OpenFile(filepath.Join(a.dir, watchFile), os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	_, err = io.WriteString(watch, a.Run+"\n"+errored)
	if err := errors.Join(err, os.RemoveAll(errored), syscall.Flock(int(watch.Fd()), syscall.LOCK_EX)); err != nil {
		return nil, errors.Join(err, watch.Close())
	}
	return watch, nil
}

// awaitEngine waits for an apply that has outlived its runner in dir.
func awaitEngine(ctx context.Context, dir string) error {
	watch := flock.New(filepath.Join(dir, watchFile), flock.SetFlag(os.O_RDONLY))
	if _, err := watch.TryLockContext(ctx, lockPoll); !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(err, watch.Close())
	}
	return nil
}

// unstoredLink, in a job's directory, leads to kept state while that may be ahead of what is stored.
const unstoredLink = "unstored"

// unsaved returns the run whose apply was in dir, and the file with the state that it could not save, if any.
func unsaved(dir string) (run, file string) {
	watch, _ := os.ReadFile(filepath.Join(dir, watchFile))
	run, errored, watched := strings.Cut(string(watch), "\n")
	if _, err := os.Lstat(errored); !errors.Is(err, fs.ErrNotExist) {
		return run, errored
	}
	// An engine that was killed with its runner may have left half a file, or none.
	kept, _ := os.Readlink(filepath.Join(dir, unstoredLink))
	if state, _ := os.ReadFile(kept); watched && json.Valid(state) {
		return run, kept
	}
	return run, ""
}

// rescue moves an apply's unsaved state out of dir, and returns its new path, if there was any.
func (j *claimedJob) rescue(dir string) (string, error) {
	run, errored := unsaved(dir)
	if errored == "" {
		return "", nil
	}
	kept := rescued(dir, run)
	if err := errors.Join(os.MkdirAll(filepath.Dir(kept), 0o700), os.Rename(errored, kept)); err != nil {
		return "", fmt.Errorf("keeping unsaved state: %w", err)
	}
	fmt.Fprintf(j.Stderr, "State that run %s could not save is at %s\n", run, kept)
	return kept, nil
}

func rescued(dir, run string) string {
	return filepath.Join(filepath.Dir(dir), "errored", fmt.Sprintf("%s-%s.tfstate", filepath.Base(run), filepath.Base(dir)))
}

// Unsaved clears up after an apply whose runner was killed in a shared workDir.
// It waits for the engine, and returns the file with the state that the engine
// could not write, or "" if it left none.
func Unsaved(ctx context.Context, workDir, repository, stack, run string) (string, error) {
	r := runner{&claimedJob{Options: Options{WorkDir: workDir, Shared: true, Stderr: io.Discard}, log: newJobLog(new(mask.Set))}}
	r.Kind, r.Repository, r.Work = job.Apply, repository, &job.Work{}
	r.Work.Stack.Name = stack
	dir, release, err := r.takeDirectory(ctx)
	if err != nil {
		return "", err
	}
	release()
	file := rescued(dir, run)
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return file, nil
}
