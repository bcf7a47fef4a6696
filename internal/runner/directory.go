package runner

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/stepform/stepform/internal/job"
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
			name = fmt.Sprintf("stack-%.8x", sha256.Sum256([]byte(r.Repository+"\x00"+r.Work.Stack.Name)))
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
