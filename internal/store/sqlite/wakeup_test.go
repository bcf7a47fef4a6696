package sqlite

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
)

func TestEveryWaiterHearsEveryWakeup(t *testing.T) {
	watchers := map[string]func() (*fsnotify.Watcher, error){
		"watching": fsnotify.NewWatcher,
		"polling":  func() (*fsnotify.Watcher, error) { return nil, syscall.EMFILE },
	}
	for name, newWatcher := range watchers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(t.TempDir(), "wakeups")
			l, err := listen(dir, newWatcher)
			if err != nil {
				t.Fatal(err)
			}
			defer l.Close()
			select {
			case <-l.Wait():
				t.Fatal("woken with no wakeup")
			case <-time.After(pollInterval + 100*time.Millisecond):
			}
			hear := func(what string, wake func() error) {
				waiters := []<-chan struct{}{l.Wait(), l.Wait()}
				if err := wake(); err != nil {
					t.Fatal(err)
				}
				for _, waiter := range waiters {
					select {
					case <-waiter:
					case <-time.After(time.Minute):
						t.Fatalf("missed a wakeup %s", what)
					}
				}
			}
			here := func() error { Wake(dir); return nil }
			child := exec.Command(os.Args[0])
			child.Env = append(os.Environ(), "WAKEUP_CHILD="+dir)
			hear("from another process", child.Run)
			hear("from this process", here)
			if err := os.RemoveAll(dir); err != nil {
				t.Fatal(err)
			}
			hear("that made the directory again", here)
			hear("in the new directory", here)
		})
	}
}
