package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/stepform/stepform/internal/asl"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner"
	"github.com/stepform/stepform/internal/steps"
	"github.com/stepform/stepform/internal/store"
)

var noResult = json.RawMessage(`{}`)

// jobID reads the id from the task's parameters, as CodeBuild would.
func jobID(call asl.Call) string {
	var build struct {
		EnvironmentVariablesOverride []struct{ Name, Value string }
	}
	_ = json.Unmarshal(call.Parameters, &build)
	for _, variable := range build.EnvironmentVariablesOverride {
		if variable.Name == job.EnvID {
			return variable.Value
		}
	}
	return ""
}

func lockPath(dir, id string) string { return filepath.Join(dir, "jobs", id+".lock") }

func (h *Host) startJob(ctx context.Context, call asl.Call) (json.RawMessage, error) {
	h.driver.children.Add(1)
	defer h.driver.children.Add(-1)
	defer h.watchDisk()()
	j, err := h.db.Job(ctx, jobID(call))
	if err != nil {
		return nil, fmt.Errorf("reading the job: %w", err)
	}
	if wanted, err := steps.Wanted(ctx, h.db, j); err != nil || !wanted {
		return noResult, err
	}

	lock := flock.New(lockPath(h.dir, j.ID))
	if err := lock.RLock(); err != nil {
		return nil, err
	}
	defer os.Remove(lock.Path())
	defer lock.Close()
	running, stop := context.WithCancel(ctx)
	defer stop()
	if j.Kind == job.Checkout {
		defer context.AfterFunc(h.driver.checkouts, stop)()
	}
	err = h.driver.runners.run(running, h, j.ID)
	return noResult, errors.Join(err, h.salvage(ctx, j.ID))
}

// awaitJob takes over a job whose parent has died. The runner may still be
// writing its state, so this waits for it, and never starts it again.
func (h *Host) awaitJob(ctx context.Context, call asl.Call) (json.RawMessage, error) {
	lock := flock.New(lockPath(h.dir, jobID(call)))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, err
	}
	return noResult, errors.Join(h.salvage(ctx, jobID(call)), os.Remove(lock.Path()), lock.Unlock())
}

func (d *data) workDir() string { return filepath.Join(d.dir, "work") }

// salvage follows a runner's end. If that was killed during an apply, its engine
// is still stopping, and has nowhere to write kept state but its directory.
func (d *data) salvage(ctx context.Context, id string) error {
	j, err := d.db.Job(ctx, id)
	if err != nil || j.Kind != job.Apply || !j.Claimed() || j.Result != nil {
		return err
	}
	s, err := d.db.Stack(ctx, j.Ref)
	if err != nil {
		return err
	}
	file, err := runner.Unsaved(ctx, d.workDir(), d.db.RepositoryID(s.Repository), s.Name(), s.Run)
	if err != nil || file == "" {
		return err
	}
	unsaved, err := os.ReadFile(file)
	if err == nil {
		err = d.states().Salvage(ctx, j, s, unsaved)
	}
	if err != nil {
		return fmt.Errorf("the state that the engine could not write is in %s: %w", file, err)
	}
	return os.Remove(file)
}

const (
	diskCheckEvery = 5 * time.Second
	// leastRoom is too little for a job to rely on.
	leastRoom = 1 << 20
)

// watchDisk says, until stop is called, when a job may be waiting for room.
// The job cannot say so itself, since its log is on that disk.
func (h *Host) watchDisk() (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for wasFull := false; ; {
			select {
			case <-stopped:
				return
			case <-time.After(diskCheckEvery):
			}
			var disk syscall.Statfs_t
			full := syscall.Statfs(h.dir, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < leastRoom
			if full && !wasFull {
				h.db.Logger().Error(store.NoRoom+", and the jobs that wait for it go on", "directory", h.dir)
			}
			wasFull = full
		}
	}()
	return func() { close(stopped) }
}
