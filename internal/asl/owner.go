package asl

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

// owners is a directory with one locked file for each call of Run. The system
// drops a lock when its process dies, and no child inherits one, since Go
// closes files on exec. A name is never used again, so death is final.
type owners string

func (o owners) path(owner string) string { return filepath.Join(string(o), owner) }

func (o owners) lock(owner string) *flock.Flock {
	return flock.New(o.path(owner), flock.SetFlag(os.O_RDONLY))
}

// join makes a new owner, which lives until leave is called.
func (o owners) join() (owner string, leave func(), err error) {
	if err := os.MkdirAll(string(o), 0o700); err != nil {
		return "", nil, err
	}
	o.sweep()
	// The file takes its name only once it is locked, or a sweep might remove it.
	owner = rand.Text()
	lock := flock.New(o.path("." + owner))
	if err := lock.Lock(); err != nil {
		return "", nil, err
	}
	if err := os.Rename(lock.Path(), o.path(owner)); err != nil {
		return "", nil, errors.Join(err, lock.Close())
	}
	return owner, func() {
		_ = os.Remove(o.path(owner))
		_ = lock.Close()
	}, nil
}

func (o owners) sweep() {
	entries, _ := os.ReadDir(string(o))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") && o.dead(entry.Name()) {
			_ = os.Remove(o.path(entry.Name()))
		}
	}
}

// dead is false when in doubt, since a live owner's tasks must not be taken.
func (o owners) dead(owner string) bool {
	lock := o.lock(owner)
	defer lock.Close()
	free, err := lock.TryRLock()
	return free || errors.Is(err, fs.ErrNotExist)
}

// watches holds the owners being waited for. Waiting for a lock takes a system
// thread and cannot be cancelled, so every engine in the process shares one wait.
var watches sync.Map

// watch returns a channel that is closed when the owner may have died.
func (o owners) watch(owner string) <-chan struct{} {
	gone := make(chan struct{})
	if shared, ok := watches.LoadOrStore(o.path(owner), gone); ok {
		return shared.(chan struct{})
	}
	go func() {
		lock := o.lock(owner)
		if err := lock.RLock(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			// The caller will ask again, and must not spin meanwhile.
			time.Sleep(retryDelay)
		}
		_ = lock.Close()
		watches.Delete(o.path(owner))
		close(gone)
	}()
	return gone
}
