package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/stepform/stepform/internal/job"
)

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

// rescue moves an apply's unsaved state out of dir, and returns its new path, if there was any.
func (r *runner) rescue(dir string) (string, error) {
	watch, _ := os.ReadFile(filepath.Join(dir, watchFile))
	run, errored, _ := strings.Cut(string(watch), "\n")
	if _, err := os.Lstat(errored); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	kept := rescued(dir, run)
	if err := errors.Join(os.MkdirAll(filepath.Dir(kept), 0o700), os.Rename(errored, kept)); err != nil {
		return "", fmt.Errorf("keeping unsaved state: %w", err)
	}
	fmt.Fprintf(r.Stderr, "State that run %s could not save is at %s\n", run, kept)
	return kept, nil
}

func rescued(dir, run string) string {
	return filepath.Join(filepath.Dir(dir), "errored", fmt.Sprintf("%s-%s.tfstate", filepath.Base(run), filepath.Base(dir)))
}

// Unsaved clears up after an apply whose runner was killed in a shared workDir.
// It waits for the engine, and returns the file with the state that the engine
// could not write, or "" if it left none.
func Unsaved(ctx context.Context, workDir, repository, stack, run string) (string, error) {
	r := &runner{Options: Options{WorkDir: workDir, Shared: true, Stderr: io.Discard}, log: newJobLog(&masker{})}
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
