package embedded

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/stepform/stepform/internal/job"
)

// TestMain lets the test binary stand in for a runner's process.
func TestMain(m *testing.M) {
	if os.Getenv(job.EnvID) != "" {
		os.Exit(RunJob(os.Args[1:]))
	}
	os.Exit(m.Run())
}

// share takes a job's lock as its parent does.
func share(t *testing.T, dir, id string) *flock.Flock {
	must(t, os.MkdirAll(filepath.Join(dir, "jobs"), 0o700))
	lock := flock.New(lockPath(dir, id))
	must(t, lock.RLock())
	t.Cleanup(func() { must(t, lock.Close()) })
	return lock
}

func TestAnExpectedJobFindsARunnerThatTakesIt(t *testing.T) {
	t.Parallel()
	h := openHost(t, t.TempDir())
	var p *process
	for limit := time.Now().Add(time.Minute); p == nil; p = h.driver.runners.take() {
		if h.wired().service.ExpectJob(); time.Now().After(limit) {
			t.Fatal("no process was started")
		}
		time.Sleep(10 * time.Millisecond)
	}
	if share(t, h.dir, "unknown"); !p.handOff("unknown") {
		t.Fatalf("the process took no job: %v", p.end())
	}
	if p.answered() {
		t.Error("it said that it had done a job that does not exist")
	}
	if p.handOff("unknown") || p.end() == nil {
		t.Error("a runner that has failed took a job, or ended well")
	}
}

func TestAJobIsLockedAfterItsParentHasGone(t *testing.T) {
	dir := t.TempDir()
	parents, rival := share(t, dir, "one"), flock.New(lockPath(dir, "one"))
	defer rival.Close()
	handoffs, parent := io.Pipe()
	go func() { _, _ = io.WriteString(parent, "one\n") }()
	done := ""
	must(t, takeJobs(t.Context(), dir, handoffs, io.Discard, func(ctx context.Context, _, id string) error {
		must(t, errors.Join(parents.Close(), parent.Close()))
		<-ctx.Done()
		if free, err := rival.TryLock(); free || err != nil {
			t.Errorf("the job's lock is free: %v, %v", free, err)
		}
		done = id
		return nil
	}))
	if free, err := rival.TryLock(); done != "one" || !free || err != nil {
		t.Errorf("the runner did job %q, and its lock is free: %v, %v", done, free, err)
	}
}

func TestAJobIsNotTakenFromAParentThatHasGone(t *testing.T) {
	dir := t.TempDir()
	share(t, dir, "one")
	handoffs, parent := io.Pipe()
	defer parent.Close()
	go func() { _, _ = io.WriteString(parent, "one\n") }()
	gone, answers := io.Pipe()
	must(t, gone.Close())
	must(t, takeJobs(t.Context(), dir, handoffs, answers, func(context.Context, string, string) error { return errors.New("the job was run") }))
}
