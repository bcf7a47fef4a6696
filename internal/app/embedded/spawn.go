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
	"github.com/stepform/stepform/internal/steps"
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

func (h *Host) lockPath(id string) string { return filepath.Join(h.dir, "jobs", id+".lock") }

func (h *Host) startJob(ctx context.Context, call asl.Call) (json.RawMessage, error) {
	h.driver.with(func() { h.driver.children++ })
	defer h.driver.with(func() { h.driver.children-- })
	defer h.watchDisk()()
	j, err := h.db.Job(ctx, jobID(call))
	if err != nil {
		return nil, fmt.Errorf("reading the job: %w", err)
	}
	if wanted, err := steps.Wanted(ctx, h.db, j); err != nil || !wanted {
		return noResult, err
	}

	// The lock is taken before the child exists, so that it is never alive and unlocked.
	lock, err := os.OpenFile(h.lockPath(j.ID), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	defer os.Remove(lock.Name())
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return nil, err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	if j.Kind == job.Checkout {
		defer context.AfterFunc(h.driver.checkouts, stop)()
	}
	err = h.driver.runners.run(running, h, j.ID, lock)
	return noResult, errors.Join(err, h.salvage(ctx, j.ID))
}

// awaitJob takes over a job whose parent has died. The runner may still be
// writing its state, so this waits for it, and never starts it again.
func (h *Host) awaitJob(ctx context.Context, call asl.Call) (json.RawMessage, error) {
	lock := flock.New(h.lockPath(jobID(call)))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, err
	}
	return noResult, errors.Join(h.salvage(ctx, jobID(call)), os.Remove(lock.Path()), lock.Unlock())
}
