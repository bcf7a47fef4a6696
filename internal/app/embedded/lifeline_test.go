package embedded

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/gofrs/flock"
)

func TestAHandoffCarriesItsLockAndIsTakenOnlyByAnAnswer(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	lock, err := os.Create(filepath.Join(t.TempDir(), "lock"))
	must(err)
	must(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	parent, child, err := newLifeline()
	must(err)
	must(child.Close())
	if (handoff{"one", lock}).send(parent) {
		t.Error("a runner that has died took a job")
	}
	must(parent.Close())

	parent, child, err = newLifeline()
	must(err)
	defer child.Close()
	orphaned, taken := make(chan struct{}), make(chan handoff, 1)
	handoffs := receiveHandoffs(child, func() { close(orphaned) })
	go func() {
		taken <- <-handoffs
		answer(child)
	}()
	if !(handoff{"two", lock}).send(parent) {
		t.Fatal("the job was not taken")
	}
	must(lock.Close())
	must(parent.Close())
	<-orphaned
	job, rival := <-taken, flock.New(lock.Name())
	defer rival.Close()
	defer job.lock.Close()
	if free, err := rival.TryLock(); job.id != "two" || free || err != nil {
		t.Errorf("the runner has job %q, and its lock is free: %v, %v", job.id, free, err)
	}
}
